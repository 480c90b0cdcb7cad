"""How often default audits are right, and how often each source's interval covers the truth.

Every audit gets other inputs, another background and other refits, since its intervals are meant to cover those. The
truth comes from a plain loop over many inputs and unforced draws, not from an audit, and is kept in --cache.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import zoo
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier

import xstab
from xstab.explainers.choice import default_explainer
from xstab.explainers.design import scores_of
from xstab.features import feature_space
from xstab.game import Game

TOLERANCE = 0.1
LEVEL = 0.02
N_TRAINING = 1000
N_BACKGROUND = 2000
N_POPULATION = 20_000
N_REFITS = 4
N_ALL_REFITS = 16
N_BACKGROUND_PAIRS = 100
TUNING: dict[str, Callable[[], object]] = {
    "linear": LogisticRegression,
    "forest": lambda: RandomForestClassifier(20, min_samples_leaf=5, random_state=0),
    "shallow tree": lambda: DecisionTreeClassifier(max_depth=5, random_state=0),
}
HELD_OUT: dict[str, Callable[[], object]] = {
    "full-depth tree": lambda: DecisionTreeClassifier(random_state=0),
    "extra trees": lambda: ExtraTreesClassifier(20, max_depth=6, random_state=0),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=30, max_features="sqrt", random_state=0),
    "isotonic": lambda: CalibratedClassifierCV(LogisticRegression(), method="isotonic", ensemble=False),
    "network": lambda: MLPClassifier((8,), alpha=3, learning_rate_init=0.02, max_iter=40, random_state=0),
    "quadratic": lambda: QuadraticDiscriminantAnalysis(reg_param=0.5),
    "texts": lambda: make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=10)),
}


class World(NamedTuple):
    """A model, other fits of it, and the inputs that audits sample from."""

    model: object
    refits: list
    inputs: np.ndarray

    @property
    def is_table(self) -> bool:
        return self.inputs.ndim == 2

    def some(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.inputs[rng.choice(len(self.inputs), n, replace=False)]


def world_of(family: str, width: int) -> World:
    n = N_TRAINING + N_POPULATION
    if family == "texts":
        texts, y = zoo.reviews(0, width, n)
        X = np.array(texts, object)
    else:
        X, y = make_classification(n, width, n_informative=min(2 * width // 3, 15), n_redundant=1, random_state=width)
        X = scale(X)
    make = (TUNING | HELD_OUT)[family]
    refits = xstab.noise.refit(make(), X[:N_TRAINING], y[:N_TRAINING], N_ALL_REFITS, rng=0)
    return World(make().fit(X[:N_TRAINING], y[:N_TRAINING]), refits, X[N_TRAINING:])


def true_changes(world: World, n_inputs: int) -> dict[str, float]:
    rng = np.random.default_rng(12345)
    background = world.some(N_BACKGROUND, rng) if world.is_table else None
    predictor = xstab.as_predictor(world.model)
    space = feature_space(model=predictor, background=background)
    explainer = default_explainer(predictor, space.of(world.inputs[0]))
    if isinstance(explainer, xstab.TreeShap):
        return _of_trees(world, background, rng)
    noise = xstab.noise.GaussianNoise(background) if world.is_table else xstab.noise.Typos()
    refits = [xstab.as_predictor(refit) for refit in world.refits]
    sums: dict[str, float] = {}
    for i, x in enumerate(world.some(n_inputs, rng)):
        features = space.of(x)
        game = Game(predictor, features, int(predictor.targets(features.original())[0]))
        design = explainer.design_for(game, rng)

        def scores(model, features, game=game, design=design):
            return scores_of(design, Game(model, features, game.label)(design.masks, design.rows))

        clean = scores(predictor, features)
        squares = {"size": clean, "retraining": scores(refits[i % len(refits)], features) - clean}
        squares["reseed"] = explainer.explain(game, rng).values - clean
        noisy = features.like(noise(predictor, x, LEVEL, rng)[1])
        # A word with a typo is not judged.
        squares["input"] = (scores(predictor, noisy) - clean) * (np.array(noisy.names) == np.array(features.names))
        if world.is_table:  # Scores are means over the background, so two of n rows differ 1/√n as far as two rows do.
            pair = [xstab.explain(predictor, x, background=world.some(1, rng), label=game.label, rng=i) for _ in "ab"]
            squares["background"] = (pair[0].values - pair[1].values) / np.sqrt(N_BACKGROUND)
        sums = {name: sums.get(name, 0) + values @ values for name, values in squares.items()}
    size = sums.pop("size")
    return {name: float(np.sqrt(total / size)) for name, total in sums.items()}


def _of_trees(world: World, background: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    """Exact scores are cheap here, and the change comes from rare rows, so every row is used."""
    X = world.inputs
    labels = world.model.predict(X)

    def scores(model, rows, part=slice(None), against=background):
        return xstab.explain_all(model, rows[part], background=against, label=labels[part], progress=False).values

    clean = scores(world.model, X)
    parts = [slice(i, 2000, N_ALL_REFITS) for i in range(N_ALL_REFITS)]
    after = {
        "input": [scores(world.model, X + LEVEL * rng.standard_normal(X.shape)) - clean],
        "retraining": [scores(refit, X, part) - clean[part] for refit, part in zip(world.refits, parts, strict=True)],
        # All rows move alike under one background, so it takes many pairs of them.
        "background": [
            np.subtract(*(scores(world.model, X, slice(i, None, 500), world.some(20, rng)) for _ in "ab"))
            * np.sqrt(20 / N_BACKGROUND)
            for i in range(N_BACKGROUND_PAIRS)
        ],
    }
    size = np.mean(clean**2)
    return {"reseed": 0.0} | {name: float(np.sqrt(np.mean(np.vstack(d) ** 2) / size)) for name, d in after.items()}


def audited(world: World, truth: dict[str, float], seed: int, n_inputs: int) -> list[dict]:
    """A row for each source, and one for the verdict. Odd seeds leave retraining out, which would decide them all."""
    rng = np.random.default_rng(seed)
    refits = [world.refits[i] for i in rng.choice(N_ALL_REFITS, N_REFITS, replace=False)]
    report = xstab.audit(
        world.model,
        world.some(n_inputs, rng) if world.is_table else list(world.some(n_inputs, rng)),
        background=world.some(N_BACKGROUND, rng) if world.is_table else None,
        retrained=None if seed % 2 else refits,
        input_levels=[LEVEL],  # Curves cost time, and have no part in the verdict.
        output_levels=[],
        progress=False,
        rng=seed,
    )
    table = report.sources().set_index("source")
    rows = [
        {
            "what": source,
            "audits": 1,
            "too high": row.change_low > true + 1e-9,
            "too low": row.change_high < true - 1e-9,
        }
        for source, row in table.iterrows()
        for true in [truth[source]]
    ]
    largest = max(truth[source] for source in table.index)
    if TOLERANCE / 2 < largest < 2 * TOLERANCE:
        return rows
    named = {"model": "input", "both": "input", "explainer": "reseed"}.get(report.verdict, report.verdict)
    is_right = named == "stable" if largest < TOLERANCE else truth.get(named, 0) > TOLERANCE
    is_open = named == "inconclusive"
    return [*rows, {"what": "clear verdicts", "audits": 1, "wrong": not is_right and not is_open, "open": is_open}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="*", default=list(HELD_OUT), choices=[*TUNING, *HELD_OUT])
    parser.add_argument("--widths", nargs="*", type=int, default=[8, 30, 100, 300], help="columns, or words")
    parser.add_argument("--audits", type=int, default=40)
    parser.add_argument("--inputs", type=int, default=20, help="of each audit")
    parser.add_argument("--truth", type=int, default=1000, help="inputs behind each true change, except for trees")
    parser.add_argument("--cache", type=Path, default=Path("build/true_changes.json"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    truths = json.loads(options.cache.read_text()) if options.cache.exists() else {}
    options.cache.parent.mkdir(parents=True, exist_ok=True)
    for family in options.families:
        for width in options.widths:
            start = time.process_time()
            world = world_of(family, width)
            if (key := f"{family}, {width}, {options.truth}") not in truths:
                truths[key] = true_changes(world, options.truth)
                options.cache.write_text(json.dumps(truths, indent=1))
            rows = [row for seed in range(options.audits) for row in audited(world, truths[key], seed, options.inputs)]
            counts = pd.DataFrame(rows).set_index("what").astype(float).groupby("what", sort=False).sum().astype(int)
            counts.insert(0, "truth", pd.Series(truths[key]).round(3))
            print(f"\n{family}, width {width} ({time.process_time() - start:.0f} s)\n{counts.to_string()}", flush=True)


if __name__ == "__main__":
    main()
