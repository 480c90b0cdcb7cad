"""Where the time goes in a review of 1,000 rows with eight refits, and whether Dask gives the same results.

    python benchmarks/review.py --data DIR [--table german_credit] [--rows 1000] [--dask] [--profile] [--html FILE]

Without --data the table is generated. Times are processor seconds on one worker, after one explanation has loaded
everything, and leave out the refits themselves. TreeSHAP is the shap package, or xstab's own kernel where shap is not
exact, as for a large background.
"""

import argparse
import cProfile
import pstats
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import shap
from lightgbm import Booster, LGBMClassifier, LGBMRegressor
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

import xstab
from xstab.explainers.trees.leaves import LeafShap

# The target, the explained class and the segments.
TABLES = {
    "german_credit": ("label", "bad", "housing"),
    "telco": ("Churn", "Yes", "Contract"),
    "ames": ("SalePrice", None, "Bldg Type"),
}
# Where TreeSHAP and the model are entered.
INSIDE = {
    "TreeSHAP": [(shap.TreeExplainer, "__init__"), (shap.TreeExplainer, "shap_values"), (LeafShap, "__call__")],
    "model": [
        (Pipeline, "predict_proba"),
        (Pipeline, "predict"),
        (ColumnTransformer, "transform"),
        (LGBMClassifier, "predict_proba"),
        (LGBMRegressor, "predict"),
        (Booster, "predict"),
    ],
}


def generated() -> pd.DataFrame:
    values, y = make_classification(3000, 20, n_informative=8, random_state=0)
    table = pd.DataFrame(values).add_prefix("x")
    for name in table.columns[:10]:
        table[name] = pd.qcut(table[name], 4, labels=list("abcd")).astype(str)
    return table.rename(columns={"x0": "housing"}).assign(label=np.where(y, "bad", "good"))


def review(table: pd.DataFrame, name: str, n_rows: int) -> dict:
    """The arguments of `xstab.audit`. A small test set is filled up with training rows."""
    target, label, segment = TABLES[name]
    X_train, X_test, y_train, _ = train_test_split(table.drop(columns=target), table[target], random_state=0)
    encoder = OneHotEncoder(handle_unknown="ignore", max_categories=20, sparse_output=False)
    encode = make_column_transformer((encoder, make_column_selector(dtype_exclude="number")), remainder="passthrough")
    trees = (LGBMRegressor if label is None else LGBMClassifier)(n_jobs=1, verbose=-1, random_state=0)
    pipeline = make_pipeline(encode, trees).fit(X_train, y_train)
    rows = pd.concat([X_test, X_train])[:n_rows]
    return {
        "model": pipeline,
        "inputs": rows,
        "explainer": xstab.ShapAdapter("tree"),
        "background": X_train,
        "label": label,
        "k": 4,
        "retrained": xstab.noise.refit(pipeline, X_train, y_train, rng=0),
        "segments": rows[segment],
        "progress": False,
        "rng": 0,
    }


@contextmanager
def clocking() -> Iterator[Counter]:
    """Processor seconds inside each of `INSIDE`, counted at the outermost call."""
    seconds: Counter = Counter()
    entered = []

    def clocked(part, method):
        @wraps(method)
        def wrapper(*args, **kwargs):
            entered.append(time.process_time())
            try:
                return method(*args, **kwargs)
            finally:
                start = entered.pop()
                if not entered:
                    seconds[part] += time.process_time() - start

        return wrapper

    with ExitStack() as stack:
        for part, methods in INSIDE.items():
            for owner, name in methods:
                stack.enter_context(mock.patch.object(owner, name, clocked(part, getattr(owner, name))))
        yield seconds


def on_dask(arguments: dict) -> xstab.Audit:
    from dask.distributed import Client

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None), joblib.parallel_config("dask"):
        return xstab.audit(**arguments, n_jobs=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--table", choices=TABLES, default="german_credit")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--dask", action="store_true", help="run it again on two local workers, and compare")
    parser.add_argument("--profile", action="store_true", help="list xstab's costliest functions; this slows them")
    parser.add_argument("--html", type=Path, help="write the report here")
    options = parser.parse_args()
    if options.data:
        table = pd.read_csv(options.data / options.table / f"{options.table}.csv")
        arguments = review(table, options.table, options.rows)
    else:
        arguments = review(generated(), "german_credit", options.rows)

    start = time.process_time()
    xstab.explain(
        arguments["model"], arguments["inputs"][:1], arguments["explainer"], background=arguments["background"]
    )
    print(f"The first explanation, with loading and compiling: {time.process_time() - start:.1f} s\n")
    profile = cProfile.Profile() if options.profile else ExitStack()
    start = time.process_time()
    with clocking() as seconds, profile:
        report = xstab.audit(**arguments)
    total = time.process_time() - start
    print(report)
    print(
        f"\n{len(report.records):,} rows in {total:.1f} s: {seconds['TreeSHAP'] / total:.0%} in TreeSHAP and "
        f"{seconds['model'] / total:.0%} in the model, together {seconds.total() / total:.0%} (target: 50%)"
    )
    if options.profile:
        pstats.Stats(profile).sort_stats("cumulative").print_stats("xstab", 90)
    if options.html:
        report.to_html(options.html)
        report.save(options.html.with_suffix(".json"))
    if options.dask:
        spread = on_dask(arguments)
        is_equal = spread.sources("segment").equals(report.sources("segment"))
        is_equal &= spread.to_frame(by_input=True).equals(report.to_frame(by_input=True))
        print(f"Equal results on Dask: {is_equal}")


if __name__ == "__main__":
    main()
