"""Audit a model's reasons, train a version whose reasons last, and give those reasons."""

import argparse
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xstab


def show(question: str, answer: object) -> None:
    print(f"== {question}\n\n{answer}\n", flush=True)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    X, y = X.filter(like="mean"), y.map({0: "malignant", 1: "benign"})
    X_old, X_new, y_old, y_new = train_test_split(X[20:], y[20:], test_size=0.5, random_state=0)
    cases = X[:20]
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X_old, y_old)

    refits = xstab.noise.refit(model, X_old, y_old, rng=0)
    report = xstab.audit(model, cases, background=X, retrained=refits, rng=0)
    report.to_html(folder / "audit.html")
    show("Can this model's reasons be trusted?", report)

    better = xstab.stabilize(model, X_new, y_new, previous=model, group=False, rng=0)
    show("How can the next version keep them?", better)

    new_refits = xstab.noise.refit(better.model, X_new, y_new, rng=0)
    cured = xstab.audit(better.model, cases, background=X, retrained=new_refits, rng=0)
    show("Do its reasons survive retraining?", cured)

    comparison = xstab.compare(model, better.model, cases, background=X, retrained=refits, rng=0)
    comparison.to_html(folder / "version.html")
    show("May it go live?", comparison)

    codes = xstab.reason_codes(better.model, cases, k=3, background=X, retrained=new_refits, rng=0)
    show("Which reasons does it give?", codes)

    reasons = xstab.explain_by_analogy(cases.iloc[13], X_new, y_new, model=better.model, noun="tumour")
    show("And in words for one case?", reasons[0].sentence)
    print(f"The pages are in {folder}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/demo"), help="the folder for the pages")
    main(parser.parse_args().out)
