"""One row of a survey with 25 text columns: the time to explain and to audit it, and the part outside the model.

python benchmarks/text_columns.py [--dtype str]
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import xstab

ANSWERS = ["strongly disagree", "disagree", "neither agree nor disagree", "agree", "strongly agree", None]
N_ROWS = 2000
N_COLUMNS = 25


class Timed:
    """A model as a plain function, which keeps the time that it took."""

    def __init__(self, model):
        self.model = model
        self.seconds = 0.0

    def __call__(self, rows):
        start = time.perf_counter()
        probabilities = self.model.predict_proba(rows)
        self.seconds += time.perf_counter() - start
        return probabilities


def survey(dtype):
    rng = np.random.default_rng(0)
    codes = rng.integers(len(ANSWERS), size=(N_ROWS, N_COLUMNS))
    table = pd.DataFrame(np.array(ANSWERS, object)[codes], columns=[f"q{j}" for j in range(N_COLUMNS)], dtype=object)
    y = (codes - codes.mean()) @ rng.normal(size=N_COLUMNS) + 3 * rng.normal(size=N_ROWS) > 0
    return table.astype(dtype), y


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="str", choices=["str", "object", "category"])
    table, y = survey(parser.parse_args().dtype)
    pipeline = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(table, y)
    results = []
    for name, call in (("explain", xstab.explain), ("audit", partial(xstab.audit, progress=False))):
        model = Timed(pipeline)
        start = time.perf_counter()
        found = call(model, table[:1], background=table, rng=0)
        seconds = time.perf_counter() - start
        results.append((name, found.n_queries, seconds, seconds - model.seconds))
    columns = ["call", "queries", "seconds", "outside the model"]
    print(pd.DataFrame(results, columns=columns).to_string(index=False, float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
