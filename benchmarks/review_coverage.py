"""How often the 95% intervals of the top features and of `Audit.importance` hold the truth under retraining.

It writes down the scores of a linear model whose weights vary between fits. verdicts.py audits real models.
"""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

import xstab
from xstab.audit.records import RETRAINING, Block, Case, Runs, Scores
from xstab.audit.settings import Settings, SourceNote
from xstab.display.views import View
from xstab.metrics.pooling import POOLED, compare

K = 3
# The first two tie, and the next two nearly do.
WEIGHTS = np.array([1.0, 1.0, 0.7, 0.65, 0.4, 0.2, 0.1, 0.05])
ROWS = {
    "normal": lambda rng, n: rng.normal(size=(n, len(WEIGHTS))),
    "skewed": lambda rng, n: rng.lognormal(size=(n, len(WEIGHTS))) - 1,
    "rare flags": lambda rng, n: (rng.random((n, len(WEIGHTS))) < 0.15) - 0.15 + rng.normal(0, 0.02, (n, len(WEIGHTS))),
}
SETTINGS = Settings(K, "value", True, 0.1, 0, explainers=("simulated",), enumerates=(False,), is_linear=(True,))


def block_of(clean, sources):
    """From `clean` scores by (input, seed, feature), and each source's by (input, draw, feature)."""
    n_inputs, _, n_features = clean.shape
    names = tuple(f"x{j}" for j in range(n_features))
    keys = [(i, c, draw) for c, scores in enumerate(sources.values(), 1) for i, draw in np.ndindex(scores.shape[:2])]
    inputs, conditions, draws = np.array(keys, int).reshape(-1, 3).T
    after = np.vstack([np.empty((0, n_features)), *(scores.reshape(-1, n_features) for scores in sources.values())])
    zeros, ones = np.zeros(len(keys), int), np.ones(len(keys))
    runs = Runs(inputs, conditions, draws, ones, zeros, ones, zeros, np.zeros(after.shape, bool), after[:, None])
    by_condition = np.zeros((n_inputs, 1 + len(sources)))
    return Block(
        features=names,
        cases=tuple(Case(i, 0, None, 0.5, View(names).to_plain()) for i in range(n_inputs)),
        scores=Scores(clean[:, None], runs),
        scales=(None,),
        costs=dict.fromkeys(("samples", "queries", "condition_number"), np.full((n_inputs, 1), np.nan)),
        rates={"flip_rate": by_condition, "accuracy": by_condition},
        moved=by_condition > 0,
        faithfulness={},
    )


def audit_of(clean, sources, settings=SETTINGS, edit=lambda block: block, omissions=()):
    """An audit of scores that are written down. `edit` may change their block."""
    notes = tuple(SourceNote(name, f"Mend {name}.", shares_draws=name == RETRAINING) for name in sources)
    return xstab.Audit(replace(settings, sources=notes), [edit(block_of(clean, sources))], omissions)


def part_of(report, places, edit=lambda block: block):
    """The audit of some of a table's rows."""
    (block,) = report._estimates.all_blocks
    return xstab.Audit(report.settings, [edit(block.take(sorted(places)))])


def holds(row, truth):
    return {name: row[f"{name}_low"] - 1e-12 <= truth[name] <= row[f"{name}_high"] + 1e-12 for name in POOLED}


def fits(rng, n):
    return WEIGHTS + rng.normal(0, 0.12, (n, len(WEIGHTS)))


def true_figures(everywhere):
    return {
        "change": np.sqrt(everywhere.squared_change.sum() / everywhere.squared_size.sum()),
        "top_k_overlap": everywhere.top_k_overlap.mean(),
        "top_k_changed": everywhere.top_k_changed.mean(),
    }


def coverage(rows, n_inputs, n_models, runs, seed=0):
    """The share of intervals that hold the truth. For ranks, it is that of the feature that is missed most."""
    rng = np.random.default_rng(seed)
    population = ROWS[rows](rng, 50_000)
    everywhere = compare(population * WEIGHTS, population * fits(rng, len(population)), K, "value")
    truth = true_figures(everywhere)
    held, ranks_held, widths = [], [], []
    for _ in range(runs):
        sample = ROWS[rows](rng, n_inputs)
        retrained = {RETRAINING: sample[:, None] * fits(rng, n_models)} if n_models else {}
        report = audit_of(np.repeat((sample * WEIGHTS)[:, None], 2, axis=1), retrained)
        if n_models:
            row = report.sources().set_index("source").loc[RETRAINING]
            held.append(holds(row, truth))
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
    found = {size: coverage(*size, runs) for size in product(ROWS, (15, 100), (8,))}
    print(pd.DataFrame(found).T.rename_axis(["rows", "inputs", "models"]).round(3).to_string())
