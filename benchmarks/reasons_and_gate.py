"""Reason codes, the version gate and drift, against real retraining on other rows.

    python benchmarks/reasons_and_gate.py --data DIR [--champions 3] [--cache DIR]
    python benchmarks/reasons_and_gate.py --data DIR --speed

A champion is fitted on part of a table, and `refit` makes its eight refits. A real retraining keeps half of its rows
and takes as many new ones from the rest of the table. The methods were tuned on boosting and the linear model, on Telco
and Adult. A figure for all is the mean over the lines.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Memory
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler

import xstab
from xstab.lifecycle.compare import limits
from xstab.lifecycle.reason_codes import FIRM, reason_codes, survival
from xstab.lifecycle.scoring import NO_REASON, Scorer, is_reason, top_reasons
from xstab.metrics import drift
from xstab.metrics.changes import FALSE_ALARMS

K = 4
N_RETRAININGS = 40
UNITS = (12, 1 / 12)  # Each champion meets each fault twice: a unit changes once in each direction.
N_EXPLAINED = 100
N_BACKGROUND = 100
# At most half of a table, so that two retrainings do not share most of their new rows.
TRAINING_ROWS = {"telco": 3400, "adult": 6000, "german_credit": 450, "ames": 1400}
TRAINING_ROWS |= {"digits": 800, "breast_cancer": 230}
KINDS = ("boosting", "linear", "forest", "scorecard")
FAULTS = ("leak", "unit", "top", "third")


class Table(NamedTuple):
    X: np.ndarray  # Categories are numbered.
    y: np.ndarray
    categorical: list[int]
    numeric: list[int]


def read(data: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    if name == "digits":
        frame, digits = load_digits(return_X_y=True, as_frame=True)
        return frame, (digits >= 5).to_numpy()
    if name == "breast_cancer":
        frame, is_benign = load_breast_cancer(return_X_y=True, as_frame=True)
        return frame, (is_benign == 0).to_numpy()
    if name == "telco":
        frame = pd.read_csv(data / "telco/telco.csv", na_values=" ").drop(columns="customerID")
        return frame.drop(columns="Churn"), (frame["Churn"] == "Yes").to_numpy()
    if name == "adult":
        frame = pd.read_csv(data / "adult/train.csv.gz", skipinitialspace=True)
        return frame.drop(columns="label"), frame["label"].str.startswith(">").to_numpy()
    if name == "german_credit":
        frame = pd.read_csv(data / "german_credit/german_credit.csv")
        return frame.drop(columns="label"), (frame["label"] == "bad").to_numpy()
    frame = pd.read_csv(data / "ames/ames.csv").filter(regex="^(?!Order$|PID$|Unnamed)")
    return frame.drop(columns="SalePrice"), np.log(frame["SalePrice"].to_numpy())


def load(data: Path, name: str) -> Table:
    frame, y = read(data, name)
    is_numeric = np.array([dtype.kind in "if" for dtype in frame.dtypes])
    columns = [
        cells.fillna(0) if is_number else pd.factorize(cells, use_na_sentinel=False)[0]
        for (_, cells), is_number in zip(frame.items(), is_numeric, strict=True)
    ]
    places = np.arange(len(columns))
    return Table(np.column_stack(columns).astype(float), y, places[~is_numeric].tolist(), places[is_numeric].tolist())


def estimator(kind: str, categorical: list, numeric: list, has_classes: bool):
    if kind == "boosting":
        return (LGBMClassifier if has_classes else LGBMRegressor)(n_jobs=1, verbose=-1, force_col_wise=True)
    if kind == "forest":
        forest = RandomForestClassifier if has_classes else RandomForestRegressor
        return forest(50, min_samples_leaf=10, max_features="sqrt")
    amounts = StandardScaler() if kind == "linear" else KBinsDiscretizer(5, strategy="quantile")
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), categorical), (amounts, numeric), sparse_threshold=0
    )
    return make_pipeline(encode, LogisticRegression(solver="newton-cholesky") if has_classes else Ridge(10))


def with_fault(table: Table, fault: str, column: int, unit: float, rng: np.random.Generator) -> np.ndarray:
    """The training data of a challenger whose pipeline has gone wrong in one column."""
    X = table.X.copy()
    if fault == "leak":
        X[:, column] += X[:, column].std() * (table.y - table.y.mean()) / table.y.std()
    elif fault == "unit":
        X[:, column] *= unit
    else:
        X[:, column] = rng.permutation(X[:, column])
    return X


def trial(data: Path, name: str, kind: str, seed: int) -> dict[str, np.ndarray]:
    """The scores of one champion, its refits, its real retrainings and its faulty challengers."""
    table = load(data, name)
    rng = np.random.default_rng(seed)
    size = TRAINING_ROWS[name]
    explained, training, others = np.split(rng.permutation(len(table.y)), [N_EXPLAINED, N_EXPLAINED + size])
    recipe = estimator(kind, table.categorical, table.numeric, table.y.dtype == bool)
    scorer = Scorer(table.X[explained], table.X[training[:N_BACKGROUND]], None, seed)

    def scores(models: list) -> np.ndarray:
        return scorer.score(models[:1], models[1:], label=int(table.y.dtype == bool)).values

    def fitted(X: np.ndarray, rows: np.ndarray):
        seeds = {"random_state": int(rng.integers(2**31))} if "random_state" in recipe.get_params() else {}
        return clone(recipe).set_params(**seeds).fit(X[rows], table.y[rows])

    def retrained(X: np.ndarray):
        return fitted(X, np.concatenate([rng.choice(rows, size // 2, replace=False) for rows in (training, others)]))

    refits = xstab.noise.refit(recipe, table.X[training], table.y[training], rng=seed)
    found = {"fits": scores([fitted(table.X, training), *refits])}
    found["real"] = scores([retrained(table.X) for _ in range(N_RETRAININGS)])
    ranking = np.argsort(-np.abs(found["fits"][0]).mean(axis=0))
    amounts = [j for j in ranking if j in table.numeric and len(np.unique(table.X[explained, j])) > 10]
    # The leak is in the amount that the champion uses least, and the unit changes in the one that it uses most.
    found["columns"] = np.array([amounts[-1], amounts[0], ranking[0], ranking[2]])
    for fault, column in zip(FAULTS, found["columns"], strict=True):
        found[fault] = scores([retrained(with_fault(table, fault, column, unit, rng)) for unit in UNITS])
    return found


def survival_figures(trials: list[dict[str, np.ndarray]]) -> dict[str, float]:
    promised, true = [], []
    for one in trials:
        places = top_reasons(one["fits"][0], K)
        promised.append(survival(one["fits"], places, K)[places != NO_REASON])
        true.append(np.take_along_axis(is_reason(one["real"], K).mean(axis=0), places, axis=1)[places != NO_REASON])
    promised, true = np.concatenate(promised), np.concatenate(true)
    firm = promised >= FIRM
    tenths = np.minimum((10 * promised).astype(int), 9)
    return {
        "firm": firm.mean(),
        "firm survive": true[firm].mean(),
        "calibration error": np.abs(np.bincount(tenths, promised - true)).sum() / len(true),
        "sure ones firm": firm[true >= 0.95].mean(),
    }


def gate_figures(trials: list[dict[str, np.ndarray]]) -> dict[str, float]:
    def alarms(one: dict[str, np.ndarray], key: str) -> np.ndarray:
        old, refits = one["fits"][0], one["fits"][1:]
        changes = np.sqrt(np.mean((one[key] - old) ** 2, axis=1))
        return changes > [limits(old, new, refits, FALSE_ALARMS) for new in one[key]]

    figures = {"false alarm": np.mean([alarms(one, "real").any(axis=1) for one in trials])}
    for i, fault in enumerate(FAULTS):
        figures[fault] = np.mean([alarms(one, fault)[:, one["columns"][i]] for one in trials])
    return figures


def drift_figures(data: Path, name: str, kind: str, n_trials: int) -> dict[str, float]:
    """Two periods of 2,000 rows, drawn from one table. In the shifted one, the leading amount has risen."""
    table = load(data, name)
    table = table._replace(X=table.X[:7000], y=table.y[:7000])
    rng = np.random.default_rng(0)
    model = estimator(kind, table.categorical, table.numeric, table.y.dtype == bool).fit(table.X, table.y)

    def scores(X: np.ndarray) -> np.ndarray:
        return Scorer(X, table.X[:N_BACKGROUND], None, 0).score([model], label=int(table.y.dtype == bool)).values[0]

    def period(values: np.ndarray) -> np.ndarray:
        return values[rng.integers(len(values), size=2000)]

    usual = scores(table.X)
    column = max(table.numeric, key=lambda j: np.abs(usual[:, j]).mean())
    shifted = scores(table.X + (np.arange(table.X.shape[1]) == column) * table.X.std(axis=0) / 2)
    alarms = [bool(drift(period(usual), period(usual), rng=rng).changed) for _ in range(n_trials)]
    found = [f"x{column}" in drift(period(usual), period(shifted), rng=rng).changed for _ in range(n_trials // 5)]
    return {"false alarm": np.mean(alarms), "shift found": np.mean(found)}


def speed(data: Path) -> None:
    """Seconds for 100,000 rows of Adult, as it is read, behind a one-hot encoder."""
    frame, y = read(data, "adult")
    categorical = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "if"]
    linear = estimator("linear", categorical, frame.columns.drop(categorical).tolist(), True)
    boosted = make_pipeline(clone(linear[0]), LGBMClassifier(max_depth=6, verbose=-1))
    training, rows = frame[:10_000], frame.sample(100_000, replace=True, random_state=0, ignore_index=True)
    # No two rows are alike, so that nothing is saved on repeats.
    rows["fnlwgt"] += np.arange(len(rows))
    shared = {"background": training, "label": 1}

    def seconds(call, *arguments, **options) -> float:
        start = time.perf_counter()
        call(*arguments, **options)
        return time.perf_counter() - start

    for model in (boosted, linear):
        model.fit(training, y[:10_000])
    xstab.explain_all(boosted, rows[:100], **shared)  # It compiles.
    once = seconds(xstab.explain_all, boosted, rows, **shared)
    print(f"explain_all, boosted: {once:.1f} s")
    for name, model in (("boosted", boosted), ("logistic", linear)):
        refits = xstab.noise.refit(clone(model), training, y[:10_000], rng=0)
        taken = seconds(reason_codes, model, rows, retrained=refits, **shared)
        print(f"reason_codes with 8 refits, {name}: {taken:.1f} s, or {taken / once:.1f} times that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--champions", type=int, default=3, help="for each table and kind of model")
    parser.add_argument("--drifts", type=int, default=30, help="pairs of periods for each kind of model, on two tables")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the scores between runs")
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")  # Of bins that are merged.
    if options.speed:
        return speed(options.data)

    cached = Memory(options.cache, verbose=0).cache(trial)
    figures = {}
    for name in TRAINING_ROWS:
        for kind in KINDS:
            trials = [cached(options.data, name, kind, seed) for seed in range(options.champions)]
            figures[name, kind] = survival_figures(trials) | gate_figures(trials)
    report(figures)
    if options.drifts:
        cases = [(name, kind) for name in ("telco", "adult") for kind in KINDS]
        report({case: drift_figures(options.data, *case, options.drifts) for case in cases})


def report(figures: dict[tuple[str, str], dict[str, float]]) -> None:
    table = pd.DataFrame(figures).T
    table.loc[("all", "mean"), :] = table.mean()
    print(table.round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
