"""The calls behind the files in fixtures/, which releases 0.1, 0.2 and 0.3 wrote in formats 1, 2 and 3.

Run with a format's number, this script writes that format's files with the xstab that is installed.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from reviews import TEXTS, drift, sentiment
from scipy.special import expit

import xstab

LOANS = pd.DataFrame(
    {
        "amount": [1.5, 3.25, 0.5, 4.0, 2.75, 5.5, 1.0, np.nan],
        "months": [12, 36, 6, 48, 24, 60, 18, 30],
        "housing": pd.Categorical(["own", "rent", "own", "free", "rent", "rent", "own", "free"]),
        "purpose": pd.Series(["car", "tv", "car", "tv", "tv", "car", "car", "tv"], dtype=object),
    }
)
MANY_ROWS = np.sin(np.arange(2200.0)).reshape(-1, 2)


def risk(rows):
    odds = 0.5 * rows.amount.fillna(2) + 0.03 * rows.months + (rows.housing == "rent") - 0.4 * (rows.purpose == "car")
    return expit(odds.to_numpy(float) - 2)


def occlusion(predict_proba, x, label, rng):
    words = x.split()
    shortened = [" ".join(words[:i] + words[i + 1 :]) for i in range(len(words))]
    return predict_proba([x])[0, label] - predict_proba(shortened)[:, label]


FIRST_CALLS = {
    "text": {
        "model": xstab.as_predictor(sentiment, class_names=["negative", "positive"]),
        "inputs": [TEXTS[0], "...", TEXTS[1], TEXTS[3]],
        "explainer": [xstab.Lime(60), xstab.KernelShap(40)],
        "y": ["positive", "positive", "positive", "negative"],
        "input_noise": xstab.noise.Typos(),
        "input_levels": [0, 0.2, 0.5],
        "output_levels": [0.001, 0.01],
        "mask": "UNK",
        "repeats": 5,
        "k": 3,
        "by": "magnitude",
        "rng": 1,
    },
    "table": {
        "model": risk,
        "inputs": LOANS[:3],
        "explainer": [xstab.SampleShapley(12), xstab.ExactShapley()],
        "background": LOANS[3:],
        "y": [0, 1, 1],
        "repeats": 2,
        "k": 2,
        "rng": 2,
    },
    "default text": {"model": sentiment, "inputs": ["good fun film", "a dull bad plot", "warm but slow"] * 4},
    "default table": {"model": risk, "inputs": pd.concat([LOANS, LOANS[:2]]), "background": LOANS},
    "functions": {
        "model": sentiment,
        "inputs": TEXTS[:3],
        "explainer": occlusion,
        "input_noise": drift,
        "input_levels": [0.1],
        "output_levels": [],
        "split": str.split,
        "repeats": 2,
        "rng": 3,
    },
    "equal output levels": {
        "model": lambda rows: 0.2 + 0.6 * (rows[:, 0] > 0.5) + 0.1 * (rows[:, 1] > 0.5),
        "inputs": MANY_ROWS[:2],
        "explainer": xstab.ExactShapley(),
        "background": MANY_ROWS[:5],
        "input_levels": [0.001, 0.002],
        "repeats": 2,
        "rng": 5,
    },
    "large background": {
        "model": lambda rows: expit(rows @ [1.0, 2.0]),
        "inputs": MANY_ROWS[:2],
        "explainer": xstab.ExactShapley(),
        "background": MANY_ROWS,
        "input_levels": [0.01],
        "output_levels": [],
        "repeats": 2,
        "rng": 4,
    },
}
LATER_CALLS = {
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
CALLS = {1: FIRST_CALLS, 2: LATER_CALLS, 3: {"review": LATER_CALLS["review"] | {"repeats": None}}}


def path_of(version, name, suffix):
    return Path(__file__).parent / "fixtures" / f"v{version}" / f"{name.replace(' ', '-')}{suffix}"


if __name__ == "__main__":
    version = int(sys.argv[1])
    for name, arguments in CALLS[version].items():
        report = xstab.audit(**arguments, checkpoint=path_of(version, name, ".jsonl"))
        path_of(version, name, ".jsonl.lock").unlink()
        report.save(path_of(version, name, ".json"))
