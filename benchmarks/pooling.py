"""How often the 95% intervals of pooled comparisons cover the truth: python benchmarks/pooling.py [--runs 400]."""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd

from xstab.metrics.pooling import POOLED, compare, pool

K = 3
N_FEATURES = 8


class World(NamedTuple):
    """How rows and models differ. The first three are standard deviations of logarithms."""

    row_size: float = 0.0
    row_fragility: float = 0.0
    model_fragility: float = 0.0
    #: The part of a model's shift that is the same for all rows.
    common: float = 0.3
    noise: float = 0.25
    #: The share of rows that move five times as far as the others.
    rare: float = 0.0


WORLDS = {
    "alike": World(),
    "skewed sizes": World(row_size=0.8),
    "skewed rows": World(row_size=0.5, row_fragility=0.5),
    "skewed models": World(model_fragility=0.4, common=0.9),
    "both skewed": World(0.5, 0.5, 0.3, 0.6),
    "nearly stable": World(0.5, 0.5, 0.2, noise=0.02),
    "a few fragile rows": World(0.3, noise=0.05, rare=0.25),
}


def scores(world: World, n_rows: int, n_models: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Scores before, by (row, 1, feature), and after, by (row, model, feature)."""
    size = rng.lognormal(0, world.row_size, (n_rows, 1, 1))
    fragility = rng.lognormal(0, world.row_fragility, size.shape) * np.where(rng.random(size.shape) < world.rare, 5, 1)
    of_model = rng.normal(size=(n_models, N_FEATURES))
    of_pair = rng.normal(size=(n_rows, n_models, N_FEATURES))
    shift = (world.common * of_model + np.sqrt(1 - world.common**2) * of_pair) * world.noise
    shift *= fragility * rng.lognormal(0, world.model_fragility, (n_models, 1))
    before = size * (rng.normal(size=(n_rows, 1, N_FEATURES)) + np.linspace(1, -1, N_FEATURES))
    return before, before + size * shift


def truth(world: World, rng: np.random.Generator) -> dict[str, float]:
    """The pooled values over very many rows and models, by their definitions."""
    samples = [scores(world, 400, 4, rng) for _ in range(250)]
    before, after = (np.concatenate(side) for side in zip(*samples, strict=True))
    tops = [side >= np.sort(side)[..., -K, None] for side in (before, after)]
    shared = (tops[0] & tops[1]).sum(axis=-1)
    change = np.sqrt(np.mean((after - before) ** 2) / np.mean(before**2))
    return dict(zip(POOLED, (change, shared.mean() / K, np.mean(shared < K)), strict=True))


def coverage(world: World, sizes: list[tuple[int, int]], runs: int, rng: np.random.Generator) -> pd.DataFrame:
    """By (rows, models): each interval's coverage and median width. Single models are each row's own."""
    true = truth(world, rng)
    table = {}
    for n_rows, n_models in sizes:
        results = []
        for _ in range(runs):
            before, after = scores(world, n_rows, n_models if n_models > 1 else n_rows, rng)
            if n_models == 1:
                after = after[np.arange(n_rows), np.arange(n_rows), None]
            results.append(pool(compare(before, after, K, "value"), K, shares_draws=n_models > 1))
        found = pd.DataFrame(results)
        row = table[n_rows, n_models] = {}
        for name in POOLED:
            row[name] = ((found[f"{name}_low"] <= true[name]) & (true[name] <= found[f"{name}_high"])).mean()
            row[f"{name} width"] = (found[f"{name}_high"] - found[f"{name}_low"]).median()
    return pd.DataFrame(table).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    sizes = [(10, 8), (10, 1), (40, 1), (100, 8)]
    results = {name: coverage(world, sizes, runs, np.random.default_rng(1)) for name, world in WORLDS.items()}
    print(pd.concat(results, names=["world", "rows", "models"]).round(3).to_string())
