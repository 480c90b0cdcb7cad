"""The audits behind the fixtures of version 2. Run this script with the source of xstab 0.2.0 to make them again."""

import json
import warnings
from pathlib import Path

import released_audits
from released_audits import LOANS, risk
from reviews import TEXTS, sentiment

import xstab

FOLDER = Path(__file__).parent / "fixtures" / "v2"
CALLS = {
    "text": {
        "model": xstab.as_predictor(sentiment, class_names=["negative", "positive"]),
        "inputs": [TEXTS[0], "...", TEXTS[1]],
        "explainer": [xstab.Lime(60), xstab.KernelShap(40)],
        "output_levels": [0.01],
        "repeats": 2,
        "k": 3,
        "rng": 1,
    },
    "review": {
        "model": risk,
        "inputs": LOANS[:4],
        "background": LOANS,
        "label": 1,
        "retrained": [lambda rows: risk(rows) ** 1.2, lambda rows: risk(rows.assign(months=24))],
        "segments": LOANS.purpose[:4],
        "output_levels": [],
        "repeats": 2,
        "k": 2,
        "rng": 2,
    },
}


def figures(report):
    """Those of version 1, and the ones that rest on what version 2 added. A later release may improve the intervals."""
    frames = {
        "sources": report.sources("segment") if report.settings.sources else report.sources(),
        "importance": report.importance(),
        "ranking": report.ranking(),
    }
    added = {
        f"{name}: {column}": frame[column].tolist()
        for name, frame in frames.items()
        for column in frame.filter(regex="^(?!.*_(low|high)$)")
    }
    return released_audits.figures(report) | added


if __name__ == "__main__":
    warnings.simplefilter("ignore", xstab.XstabWarning)
    FOLDER.mkdir(exist_ok=True)
    for name, arguments in CALLS.items():
        checkpoint = FOLDER / f"{name}.jsonl"
        checkpoint.unlink(missing_ok=True)
        report = xstab.audit(**arguments, checkpoint=checkpoint)
        checkpoint.with_suffix(".jsonl.lock").unlink(missing_ok=True)
        report.save(FOLDER / f"{name}.json")
        (FOLDER / f"{name}-figures.json").write_text(json.dumps(figures(report)) + "\n")
