"""On tables with known answers: certify's false claims and yield, and the coverage of standard errors."""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from games import count_words, load_games

import xstab

EXPLAINERS = (xstab.SurrogateShapley(), xstab.KernelShap(), xstab.SampleShapley(), xstab.Lime())


def as_model(game: np.ndarray) -> tuple[object, str]:
    """The table as a text model whose words are powers of two, so that a text's sum is its row."""
    model = xstab.as_predictor(lambda texts: game[[sum(map(int, text.split())) for text in texts]], batch_size=2**14)
    return model, " ".join(str(2**j) for j in range(count_words(game)))


def limit(game: np.ndarray, explainer: object) -> np.ndarray:
    """The scores that the explainer reaches with unlimited samples."""
    if isinstance(explainer, xstab.Lime):
        return xstab.Lime(10**9).exhaustive(count_words(game)).solve(game).values
    return xstab.explain(*as_model(game), xstab.ExactShapley(), label=1).values


def study(games: list[np.ndarray], n_seeds: int) -> pd.DataFrame:
    rows = []
    for explainer in EXPLAINERS:
        for g, game in enumerate(games):
            truth = limit(game, explainer)
            top = set(np.argsort(-truth)[:5].tolist())
            for seed in range(
                1000 * g, 1000 * g + n_seeds // (4 if isinstance(explainer, xstab.SurrogateShapley) else 1)
            ):
                result = xstab.certify(*as_model(game), explainer, k=5, max_queries=1000, label=1, rng=seed)
                certain, undecided = set(result.certain), set(result.undecided)
                row = {"explainer": type(explainer).__name__, "false claim": not certain <= top <= certain | undecided}
                row |= {"certified": len(certain), "queries": result.n_queries}
                for budget in (200, 1000):
                    run = xstab.explain(*as_model(game), replace(explainer, n_samples=budget), label=1, rng=seed)
                    row[f"coverage at {budget}"] = np.mean(np.abs(run.values - truth) <= 1.96 * run.stderr)
                rows.append(row)
    grouped = pd.DataFrame(rows).groupby("explainer", sort=False)
    return grouped.mean().assign(runs=grouped.size())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder with games/*.npz")
    parser.add_argument("--seeds", type=int, default=40, help="a game; SurrogateShapley gets a quarter")
    arguments = parser.parse_args()
    if not (tables := load_games(arguments.data)):
        parser.error(f"{arguments.data} has no games/*.npz")
    print(study(tables, arguments.seeds).round(3).to_string())
