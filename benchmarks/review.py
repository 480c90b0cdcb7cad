"""A default audit of 10,000 rows of a boosted model with eight refits, beside shap explaining them once.

    python benchmarks/review.py [--data DIR] [--rows 10000] [--dask]

The model has 100 trees of depth 6, on Adult or without --data on a generated table. The audit's background is all
10,000 training rows, and shap's is 100 of them. Run it on an idle machine.
"""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import joblib
import pandas as pd
import shap
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification

import xstab

N_TRAINING = 10_000


def table(data: Path | None, n_rows: int) -> tuple[pd.DataFrame, pd.Series]:
    """Categories become their codes, since shap's interventional TreeSHAP takes only numbers."""
    if data is None:
        values, y = make_classification(N_TRAINING + n_rows, 14, n_informative=8, random_state=0)
        return pd.DataFrame(values).add_prefix("x"), pd.Series(y)
    adult = pd.read_csv(data / "adult" / "train.csv.gz")
    codes = {name: adult[name].astype("category").cat.codes for name in adult.select_dtypes(exclude="number")}
    adult = adult.assign(**codes).astype(float)
    return adult.iloc[:, :-1], adult.iloc[:, -1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--dask", action="store_true", help="run it again on two local workers, and compare")
    options = parser.parse_args()
    X, y = table(options.data, options.rows)
    X_train, y_train, rows = X[:N_TRAINING], y[:N_TRAINING], X[N_TRAINING:][: options.rows]
    trees = LGBMClassifier(max_depth=6, num_leaves=63, verbose=-1)
    retrained = xstab.noise.refit(trees, X_train, y_train, rng=0)
    model = trees.fit(X_train, y_train)
    arguments = {"background": X_train, "retrained": retrained, "progress": False, "rng": 0}
    xstab.explain(model, rows[:1], background=X_train)  # Loads and compiles.

    start = time.perf_counter()
    report = xstab.audit(model, rows, **arguments)
    print(report)
    by_audit = time.perf_counter() - start
    start = time.perf_counter()
    shap.TreeExplainer(model, X_train[:100]).shap_values(rows, check_additivity=False)
    by_shap = time.perf_counter() - start
    print(
        f"\n{len(rows):,} rows: the audit {by_audit:.1f} s, shap {by_shap:.1f} s, a ratio of {by_audit / by_shap:.2f}"
    )

    with tempfile.TemporaryDirectory() as folder:
        tracemalloc.start()
        report.save(path := Path(folder) / "audit.json")
        peak = tracemalloc.get_traced_memory()[1]
        print(f"Saved: {path.stat().st_size / len(rows):,.0f} bytes a row, with {peak / 1e6:.0f} MB of extra memory")
    if options.dask:
        from dask.distributed import Client

        with Client(n_workers=2, threads_per_worker=1, dashboard_address=None), joblib.parallel_config("dask"):
            spread = xstab.audit(model, rows, **arguments, n_jobs=-1)
        print(f"Equal results on Dask: {spread.sources().equals(report.sources())}")


if __name__ == "__main__":
    main()
