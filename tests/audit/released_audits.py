"""The audits behind the fixtures of version 1.

To make those files again, run this script with the source of xstab 0.1.0 on PYTHONPATH, under Python 3.11.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from reviews import TEXTS, drift, sentiment
from scipy.special import expit

import xstab

FOLDER = Path(__file__).parent / "fixtures" / "v1"
LOANS = pd.DataFrame(
    {
        "amount": [1.5, 3.25, 0.5, 4.0, 2.75, 5.5, 1.0, np.nan],
        "months": [12, 36, 6, 48, 24, 60, 18, 30],
        "housing": pd.Categorical(["own", "rent", "own", "free", "rent", "rent", "own", "free"]),
        "purpose": pd.Series(["car", "tv", "car", "tv", "tv", "car", "car", "tv"], dtype=object),
    }
)
MANY_ROWS = np.sin(np.arange(2200.0)).reshape(-1, 2)
SCALARS = ["verdict", "model_share", "fixed_seed_share", "level", "flip_rate", "condition_number", "n_queries"]
RECORD_ARRAYS = ["clean", "noisy", "measures", "flip_rates", "accuracies", "budgets", "condition_numbers"]


def risk(rows):
    odds = 0.5 * rows.amount.fillna(2) + 0.03 * rows.months + (rows.housing == "rent") - 0.4 * (rows.purpose == "car")
    return expit(odds.to_numpy(float) - 2)


def occlusion(predict_proba, x, label, rng):
    words = x.split()
    shortened = [" ".join(words[:i] + words[i + 1 :]) for i in range(len(words))]
    return predict_proba([x])[0, label] - predict_proba(shortened)[:, label]


CALLS = {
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


def path_of(name, suffix):
    return FOLDER / f"{name.replace(' ', '-')}{suffix}"


def figures(report):
    """Every number that a user could read from an audit, by name."""
    frames = {
        "by input": report.to_frame(by_input=True),
        "means": report.to_frame().filter(regex="^(?!.*_(low|high)$)"),
        "blame": report.blame(["explainer", "level"]),
        "movers": report.movers().sort_values(["explainer", "input", "position"]),
        "agreement": report.agreement(),
    }
    found = {name: getattr(report, name) for name in SCALARS}
    found |= {f"{name}: {column}": frame[column].tolist() for name, frame in frames.items() for column in frame}
    for record in report.records:
        found |= {f"input {record.position}: {name}": getattr(record, name).tolist() for name in RECORD_ARRAYS}
        found[f"input {record.position}"] = repr((record.features, record.text, record.label, record.label_name))
    return found


def assert_figures(found, path):
    for key, expected in json.loads(path.read_text()).items():
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(found[key], expected, rtol=1e-7, atol=1e-12, err_msg=key)
        else:
            assert found[key] == expected, key


if __name__ == "__main__":
    assert xstab.audit.storage.VERSION == 1
    warnings.simplefilter("ignore", xstab.XstabWarning)
    FOLDER.mkdir(exist_ok=True)
    for name, arguments in CALLS.items():
        path_of(name, ".jsonl").unlink(missing_ok=True)
        report = xstab.audit(**arguments, checkpoint=path_of(name, ".jsonl"))
        if name in ("text", "table"):
            report.save(path_of(name, ".json"))
            path_of(name, "-figures.json").write_text(json.dumps(figures(report)) + "\n")
