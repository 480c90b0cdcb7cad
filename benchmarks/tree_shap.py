"""TreeShap on Adult, beside Woodelf and shap in one run. Run it on an idle machine.

pip install woodelf-explainer
python benchmarks/tree_shap.py --data DIR [million] [boosted] [forest]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import xstab

N_CHECKED = 3
CHECKED_BACKGROUND = 20


def adult(data: Path) -> tuple[pd.DataFrame, pd.Series]:
    """With codes for the categories, which all three packages take."""
    table = pd.read_csv(data / "adult" / "train.csv.gz")
    y = table.pop("label").str.contains(">").astype(int)
    codes = {name: pd.factorize(table[name], sort=True)[0] for name in table.select_dtypes(exclude="number")}
    return table.assign(**codes).astype(float), y


def boosted_model(X: pd.DataFrame, y: pd.Series) -> XGBClassifier:
    return XGBClassifier(n_estimators=100, max_depth=6, random_state=0).fit(X, y)


def seconds(work: Callable[..., object], *arguments: object, clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work(*arguments)
    return clock() - start


def ours(model: object, rows: pd.DataFrame, background: pd.DataFrame) -> np.ndarray:
    """From the fitted model on, so that reading it and checking the scores are timed too."""
    return xstab.explain_all(model, rows, background=background, label=1, progress=False).values


def brute_force(output: Callable[[np.ndarray], np.ndarray], row: np.ndarray, background: np.ndarray) -> np.ndarray:
    d = len(row)
    masks = np.arange(2**d)
    kept = (masks[:, None] >> np.arange(d) & 1).astype(bool)
    values = np.mean([output(np.where(kept, row, other)) for other in background], axis=0, dtype=float)
    shares = np.array([1 / (d * comb(d - 1, size)) for size in range(d)] + [0])[kept.sum(axis=1)]
    return np.array([shares @ (values[masks | 1 << j] - values) for j in range(d)])


def boosted(X: pd.DataFrame, y: pd.Series) -> None:
    from woodelf import WoodelfExplainer

    def woodelf(model: object, rows: pd.DataFrame, background: pd.DataFrame) -> np.ndarray:
        return WoodelfExplainer(model, background).shap_values(rows, verbose=False)

    case = model, rows, background = boosted_model(X, y), X[:20_000], X[-10_000:]
    print(f"Largest difference from Woodelf: {np.abs(ours(*case) - woodelf(*case)).max():.1e}")
    theirs, mine = np.median([(seconds(woodelf, *case), seconds(ours, *case)) for _ in range(3)], axis=0)
    print(f"20,000 rows against 10,000: Woodelf {theirs:.2f} s, xstab {mine:.2f} s, {theirs / mine:.1f} times as fast")

    few = background[:CHECKED_BACKGROUND]
    margin = lambda mixes: model.predict(mixes, output_margin=True)  # noqa: E731
    truth = [brute_force(margin, row, few.to_numpy()) for row in rows[:N_CHECKED].to_numpy()]
    error = np.abs(ours(model, rows, few)[:N_CHECKED] - truth).max()
    print(f"Largest difference from brute force, {N_CHECKED} rows against {len(few)}: {error:.1e}")


def first_call(X: pd.DataFrame, y: pd.Series) -> None:
    print(f"First call in a process: {seconds(ours, boosted_model(X, y), X[:20_000], X[-10_000:]):.1f} s")


def forest(X: pd.DataFrame, y: pd.Series) -> None:
    import shap

    def by_shap(model: object, rows: pd.DataFrame, background: pd.DataFrame) -> np.ndarray:
        return shap.TreeExplainer(model, background).shap_values(rows, check_additivity=False)[..., 1]

    model = RandomForestClassifier(100, random_state=0, n_jobs=-1).fit(X, y)
    rows, background = X[:1000], X[-100:]
    depth = max(tree.get_depth() for tree in model.estimators_)
    print(f"{np.mean([tree.get_n_leaves() for tree in model.estimators_]):,.0f} leaves a tree, depth up to {depth}")
    difference = ours(model, rows[:20], background) - by_shap(model, rows[:20], background)
    print(f"Largest difference from shap: {np.abs(difference).max():.1e}")
    # shap takes one core, so processor time gives xstab nothing for the others.
    theirs, mine = (seconds(method, model, rows, background, clock=time.process_time) for method in (by_shap, ours))
    print(
        f"1,000 rows against 100, in processor time: shap {theirs:.1f} s, xstab {mine:.1f} s, {theirs / mine:.1f} times"
    )


def million(X: pd.DataFrame, y: pd.Series) -> None:
    model = boosted_model(X, y)
    background = X[-10_000:]
    ours(model, X[:100], background)
    for n_rows in (100_000, 1_000_000):
        rows = X.sample(n_rows, replace=True, random_state=0)
        taken = seconds(ours, model, rows, background)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(f"{n_rows:,} rows: {taken:.1f} s. The whole process has peaked at {peak:,.0f} MB")


def main() -> None:
    parts = {part.__name__: part for part in (boosted, forest, million, first_call)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("parts", nargs="*", default=["million", "boosted", "forest"], help=", ".join(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](*adult(arguments.data))
    if "boosted" in arguments.parts:
        with tempfile.TemporaryDirectory() as cache:
            for state in ("Compiling", "Compiled earlier"):
                print(state, end=". ", flush=True)
                command = [sys.executable, __file__, "--data", str(arguments.data), "first_call"]
                subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)


if __name__ == "__main__":
    main()
