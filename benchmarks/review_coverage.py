"""How often the 95% intervals of `Audit.sources` and `Audit.importance` hold the truth.

    python benchmarks/review_coverage.py [--runs 200] [--part simulated|fitted|input|background]

"simulated" writes down the scores of a linear model whose weights vary between fits. The intervals were tuned on it.
"fitted" audits real models on many rows with many refits, takes that for the truth, and draws small audits from it.
"input" runs small audits, by default and with one draw at one level, and compares them with a large one. The allowance
for jumps was tuned on the forest and the deep tree.
"background" runs small audits, and compares them with brute-force Shapley values under independent backgrounds.
"""

import argparse
import warnings
from dataclasses import replace
from itertools import product
from math import comb

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier

import xstab
from xstab.audit.records import (
    BACKGROUND,
    INPUT,
    RETRAINING,
    Arm,
    Outcome,
    Record,
    Runs,
    Settings,
    SourceNote,
)
from xstab.metrics.pooling import POOLED, compare

K = 3
LEVEL = 0.02  # The default of GaussianNoise.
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


def families():
    """For each kind of model: the estimator, its table, its targets and an explainer."""
    cancer, diagnosis = load_breast_cancer(return_X_y=True)
    cancer = scale(cancer[:, [0, 1, 4, 7, 8, 21]])
    diabetes, progression = load_diabetes(return_X_y=True)
    diabetes = scale(diabetes[:, [0, 2, 3, 4, 6, 8]])
    trees = xstab.ShapAdapter("tree")
    return {
        "forest": (RandomForestClassifier(20, max_depth=5, random_state=0), cancer, diagnosis, trees),
        "one deep tree": (DecisionTreeClassifier(random_state=0), cancer, diagnosis, trees),
        "boosting": (GradientBoostingRegressor(n_estimators=30, random_state=0), diabetes, progression, trees),
        "logistic": (LogisticRegression(), cancer, diagnosis, xstab.SampleShapley(28)),
        "naive Bayes": (GaussianNB(), cancer, diagnosis, xstab.KernelShap(24)),
        "neighbours": (KNeighborsRegressor(10), diabetes, progression, xstab.KernelShap(24)),
    }


def small_audit(large, inputs, models):
    """Some of a large audit's inputs, and some of its retrained models."""

    def with_fewer_models(record):
        outcome = record.outcomes[Arm(RETRAINING)]
        own = outcome.runs
        runs = Runs(
            own.scores[:, models], own.seeds[models], np.arange(len(models)), own.weights[models], own.edited[models]
        )
        return replace(record, outcomes=record.outcomes | {Arm(RETRAINING): replace(outcome, runs=runs)})

    return xstab.Audit(large.settings, tuple(with_fewer_models(large.varying[i]) for i in inputs), ())


def holds(row, truth):
    return {name: row[f"{name}_low"] - 1e-12 <= truth[name] <= row[f"{name}_high"] + 1e-12 for name in POOLED}


def fitted_coverage(estimator, X, y, explainer, runs, n_rows=200, n_refits=40):
    """A row for each size of audit and each source, and one for the ranks."""
    rng = np.random.default_rng(0)
    model = estimator.fit(X[n_rows:], y[n_rows:])
    large = xstab.audit(
        model,
        X[:n_rows],
        explainer,
        background=X[-2:],  # Too few rows to be a source.
        label=1 if hasattr(model, "classes_") else None,
        retrained=xstab.noise.refit(model, X[n_rows:], y[n_rows:], n_refits, rng=0),
        input_levels=[0.05],
        output_levels=[],
        repeats=2,
        k=K,
        progress=False,
        rng=0,
    )
    truth = large.sources().set_index("source")
    # By (refit, feature). An interval should hold the rank under one more fit.
    sizes = np.mean([np.abs(record.outcomes[Arm(RETRAINING)].runs.scores[0]) for record in large.varying], axis=0)
    ranks = pd.DataFrame(sizes).rank(axis=1, ascending=False).to_numpy()
    for n_inputs in (15, 100):
        held = []
        ranks_held = []
        for _ in range(runs):
            report = small_audit(large, rng.integers(len(large.varying), size=n_inputs), rng.integers(n_refits, size=8))
            rows = report.sources().set_index("source")
            held += [{"of": source, **holds(row, truth.loc[source])} for source, row in rows.iterrows()]
            found = report.importance().sort_values("feature")
            ranks_held.append((found.rank_low.to_numpy() <= ranks) & (ranks <= found.rank_high.to_numpy()))
        for source, shares in pd.DataFrame(held).groupby("of").mean().iterrows():
            if truth.change[source]:
                yield {"inputs": n_inputs, "of": source, **shares}
        yield {"inputs": n_inputs, "of": "importance", "rank": np.mean(ranks_held, axis=(0, 1)).min()}


def input_coverage(estimator, X, y, explainer, runs, n_rows=200, n_inputs=15):
    rng = np.random.default_rng(0)
    model = estimator.fit(X[n_rows:], y[n_rows:])
    options = {
        "explainer": explainer,
        "background": X[-2:],
        "label": 1 if hasattr(model, "classes_") else None,
        "input_noise": xstab.noise.GaussianNoise(X),
        "output_levels": [],
        "k": K,
        "progress": False,
        "rng": rng,
    }

    def input_row(rows, **effort):
        return xstab.audit(model, rows, **options, **effort).sources().set_index("source").loc[INPUT]

    truth = input_row(X[:n_rows], input_levels=[LEVEL], repeats=100)
    for draws, effort in {"default": {}, "one": {"input_levels": [LEVEL], "repeats": 2}}.items():
        rows = pd.DataFrame([input_row(rng.choice(X[:n_rows], n_inputs), **effort) for _ in range(runs)])
        held = pd.DataFrame([holds(row, truth) for _, row in rows.iterrows()]).mean()
        yield {"draws": draws, **held, "truth": truth.change, "median limit": rows.change_high.median()}


def shapley_by_background_row(predict, inputs, background):
    """By (input, background row, feature), from every coalition."""
    d = inputs.shape[1]
    masks = np.array(list(product([False, True], repeat=d)))
    size = masks.sum(axis=1)
    weight = np.array([1 / (d * comb(d - 1, s)) for s in range(d)] + [0])
    signed_weights = np.where(masks, weight[size - 1, None], -weight[size, None])
    mixed = (np.where(masks, x, background[:, None]).reshape(-1, d) for x in inputs)
    return np.array([predict(rows).reshape(len(background), -1) @ signed_weights for rows in mixed])


def background_coverage(estimator, X, y, runs, n_inputs=15, n_background=20, n_pool=80):
    rng = np.random.default_rng(0)
    model = estimator.fit(X[2 * n_pool :], y[2 * n_pool :])
    inputs, background = X[:n_pool], X[n_pool : 2 * n_pool]
    has_classes = hasattr(model, "classes_")
    predict = (lambda rows: model.predict_proba(rows)[:, 1]) if has_classes else model.predict
    by_row = shapley_by_background_row(predict, inputs, background)
    weights = rng.multinomial(n_background, np.full(n_pool, 1 / n_pool), (2, 500)) / n_background
    everywhere = compare(*np.einsum("irf,spr->spif", by_row, weights), K, "value")
    truth = true_figures(everywhere)
    held = []
    for _ in range(runs):
        report = xstab.audit(
            model,
            rng.choice(inputs, n_inputs),
            xstab.ExactShapley(),
            background=rng.choice(background, n_background),
            label=1 if has_classes else None,
            input_levels=[0],
            output_levels=[],
            repeats=2,
            k=K,
            progress=False,
            rng=rng,
        )
        held.append(holds(report.sources().set_index("source").loc[BACKGROUND], truth))
    return dict(pd.DataFrame(held).mean())


def simulated_table(runs):
    for rows, n_inputs, n_models in product(ROWS, (15, 100), (8, 0)):
        yield {"rows": rows, "inputs": n_inputs, "models": n_models, **coverage(rows, n_inputs, n_models, runs)}


def fitted_table(runs):
    for name, family in families().items():
        yield from ({"model": name, **row} for row in fitted_coverage(*family, runs))


def input_table(runs):
    for name, family in families().items():
        yield from ({"model": name, **row} for row in input_coverage(*family, runs))


def background_table(runs):
    for name, (estimator, X, y, _) in families().items():
        yield {"model": name, **background_coverage(estimator, X, y, runs)}


if __name__ == "__main__":
    parts = {"simulated": simulated_table, "fitted": fitted_table, "input": input_table, "background": background_table}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--part", choices=parts)
    options = parser.parse_args()
    warnings.simplefilter("ignore", xstab.XstabWarning)
    for part in [options.part] if options.part else parts:
        print(
            pd.DataFrame(parts[part](options.runs)).round(3).to_string(index=False, na_rep=""), end="\n\n", flush=True
        )
