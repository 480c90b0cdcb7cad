"""How often the 95% intervals of `Audit.sources` and `Audit.importance` hold the truth.

    python benchmarks/review_coverage.py [--runs 200]

The scores are simulated, so that the truth is known: those of a linear model, whose weights vary between fits.
"""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

import xstab
from xstab.metrics.pooling import POOLED, compare
from xstab.stability.audit.records import RETRAINING, Arm, Outcome, Record, Runs, Settings, SourceNote

K = 3
# The first two tie, and the next two nearly do.
WEIGHTS = np.array([1.0, 1.0, 0.7, 0.65, 0.4, 0.2, 0.1, 0.05])
ROWS = {
    "normal": lambda rng, n: rng.normal(size=(n, len(WEIGHTS))),
    "skewed": lambda rng, n: rng.lognormal(size=(n, len(WEIGHTS))) - 1,
    "rare flags": lambda rng, n: (rng.random((n, len(WEIGHTS))) < 0.15) - 0.15 + rng.normal(0, 0.02, (n, len(WEIGHTS))),
}
SETTINGS = Settings(("simulated",), (False,), "none", (0.0,), (), True, 2, K, "value", 0.1, 0, 0, ())


def audit_of(clean, sources, settings=SETTINGS):
    """An audit of `clean` scores by (input, seed, feature), and of each source's by (input, draw, feature)."""
    _, n_seeds, n_features = clean.shape

    def outcome(scores):
        n = len(scores)
        runs = Runs(scores[None], np.zeros(n, int), np.arange(n), np.ones(n), np.zeros((n, n_features), bool))
        return Outcome({}, runs=runs)

    untested = {Arm("reseed"): Outcome({}, 0.0), Arm("input"): Outcome({}, 0.0)}
    names = tuple(f"x{j}" for j in range(n_features))
    unknown = np.full(1, np.nan)
    records = []
    for i, own in enumerate(clean):
        outcomes = untested | {Arm(name): outcome(scores[i]) for name, scores in sources.items()}
        records.append(Record(i, names, None, None, 0, None, False, own[None], outcomes, unknown, unknown, 0, ()))
    notes = tuple(SourceNote(name, "", shares_draws=name == RETRAINING) for name in sources)
    return xstab.Audit(replace(settings, sources=notes, repeats=n_seeds), tuple(records), ())


def fits(rng, n):
    return WEIGHTS + rng.normal(0, 0.12, (n, len(WEIGHTS)))


def coverage(rows, n_inputs, n_models, runs, seed=0):
    """The share of intervals that hold the truth. For ranks, it is that of the feature that is missed most."""
    rng = np.random.default_rng(seed)
    population = ROWS[rows](rng, 50_000)
    everywhere = compare(population * WEIGHTS, population * fits(rng, len(population)), K, "value")
    truth = {
        "change": np.sqrt(everywhere.squared_change.sum() / everywhere.squared_size.sum()),
        "top_k_overlap": everywhere.top_k_overlap.mean(),
        "top_k_changed": everywhere.top_k_changed.mean(),
    }
    held, ranks_held, widths = [], [], []
    for _ in range(runs):
        sample = ROWS[rows](rng, n_inputs)
        retrained = {RETRAINING: sample[:, None] * fits(rng, n_models)} if n_models else {}
        report = audit_of(np.repeat((sample * WEIGHTS)[:, None], 2, axis=1), retrained)
        if n_models:
            row = report.sources().set_index("source").loc[RETRAINING]
            held.append({name: row[f"{name}_low"] <= truth[name] <= row[f"{name}_high"] for name in POOLED})
        # All columns have one distribution, so the weights give the true ranks: those of one more fit, if any.
        weights = np.abs(fits(rng, 1)[0]) if n_models else WEIGHTS
        ranks = pd.Series(weights).rank(method="first", ascending=False).to_numpy()
        found = report.importance().sort_values("feature")
        ranks_held.append((found.rank_low.to_numpy() <= ranks) & (ranks <= found.rank_high.to_numpy()))
        widths.append((found.rank_high - found.rank_low + 1).mean())
    return {**pd.DataFrame(held).mean(), "rank": np.mean(ranks_held, axis=0).min(), "ranks spanned": np.mean(widths)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    table = [
        {"rows": rows, "inputs": n_inputs, "models": n_models, **coverage(rows, n_inputs, n_models, runs)}
        for rows, n_inputs, n_models in product(ROWS, (15, 100), (8, 0))
    ]
    print(pd.DataFrame(table).round(3).to_string(index=False))
