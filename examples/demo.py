"""Review a booster's reason codes, audit a real sentiment model, and explain a prediction by analogy."""

import argparse
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import train_test_split
from transformers import pipeline

import xstab

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = [
    "The plot is thin, but the acting saves the film",
    "A slow and joyless sequel that nobody asked for",
    "Not as clever as it thinks, yet still good fun",
]


def show(question: str, report: xstab.Audit, page: Path) -> None:
    report.to_html(page)
    print(f"== {question}\n\n{report}\n\nThe full report is in {page}.\n", flush=True)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tumours = load_breast_cancer(as_frame=True)
    X, y = tumours.data.filter(like="mean"), tumours.target_names[tumours.target]
    X_train, X_test, y_train, _ = train_test_split(X, y, test_size=100, random_state=0)
    booster = GradientBoostingClassifier(random_state=0).fit(X_train, y_train)

    review = xstab.audit(
        booster,
        X_test,
        xstab.ShapAdapter("tree"),
        background=X_train,
        label="malignant",
        k=3,
        retrained=xstab.noise.refit(booster, X_train, y_train, rng=0),
        rng=0,
    )
    show("Do a booster's reason codes survive retraining?", review, folder / "table.html")

    sentiment = xstab.audit(pipeline("text-classification", DISTILBERT), SENTENCES, rng=0)
    show("Can the explanations of DistilBERT be trusted?", sentiment, folder / "distilbert.html")

    reasons = xstab.explain_by_analogy(X_test.iloc[0], X_train, y_train, model=booster, noun="tumour")
    print(f"== Why does the booster give this tumour its class?\n\n{reasons}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/demo"), help="the folder for the reports")
    main(parser.parse_args().out)
