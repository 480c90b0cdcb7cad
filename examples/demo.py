"""Audit LIME on a real sentiment model, and explain a prediction on a table by analogy."""

import argparse
from pathlib import Path

from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from transformers import pipeline

import xstab

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = [
    "The plot is thin, but the acting saves the film",
    "A slow and joyless sequel that nobody asked for",
    "Not as clever as it thinks, yet still good fun",
    "I wanted to love it and left the cinema bored",
    "Warm, funny and far better than its poster suggests",
]


def explain_by_analogy() -> None:
    wine = load_wine(as_frame=True)
    X, y = wine.data[["alcohol", "flavanoids", "color_intensity", "proline"]], wine.target_names[wine.target]
    model = RandomForestClassifier(random_state=0).fit(X, y)
    print("Why does a random forest give wine 70 its class?\n")
    print(xstab.find_analogies(X.iloc[70], X, model=model, pattern="contrast", k=2), end="\n\n")


def audit_sentences(folder: Path) -> None:
    print(f"Can LIME at 50 samples be trusted on {MODEL}?\n")
    model = pipeline("text-classification", MODEL)
    report = xstab.audit(model, SENTENCES, xstab.Lime(n_samples=50), repeats=6, rng=0)
    table = report.to_frame()[["source", "level", "kendall_tau", "top_k_overlap", "flip_rate"]]
    print(table.to_string(index=False, float_format="{:.3g}".format), end="\n\n")
    report.to_html(folder / "report.html")
    report.plot().savefig(folder / "curves.png", dpi=150)
    print(report)
    print(f"\nSaved {folder / 'curves.png'} and {folder / 'report.html'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/demo"), help="the folder for the plot and the report")
    folder = parser.parse_args().out
    explain_by_analogy()
    audit_sentences(folder)
