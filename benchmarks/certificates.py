"""On the zoo, whose exact scores are known: certify's false claims and yield, and the coverage of standard errors.

Every explainer runs at its default budget. The certificates on DistilBERT's games get 1,000 queries.
"""

import argparse
import warnings
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import zoo
from games import count_words, look_up

import xstab
from xstab.explainers import Explainer
from xstab.explainers.enumeration import ExactDesign

K = 5
GAME_QUERIES = 1000
EXPLAINERS = {
    "default": None,
    "SurrogateShapley": xstab.SurrogateShapley(),
    "KernelShap": xstab.KernelShap(),
    "SampleShapley": xstab.SampleShapley(),
    "Lime": xstab.Lime(),
}


def as_arguments(table: np.ndarray) -> dict[str, object]:
    """A table of values as a model of a row of ones against a row of zeros, which is far quicker than the real one."""
    d = count_words(table)
    return {"model": lambda rows: look_up(table, rows), "x": np.ones(d), "background": np.zeros((1, d)), "label": 1}


def limit(table: np.ndarray, explainer: Explainer | None, n_samples: int = 10**9) -> np.ndarray:
    """The scores that the explainer's runs scatter around. Only `Lime`'s depend on `n_samples`, through its ridge."""
    d = count_words(table)
    design = xstab.Lime(n_samples).exhaustive(d) if isinstance(explainer, xstab.Lime) else ExactDesign(d)
    return design.solve(table).values


def is_false(certificate: xstab.Certificate, truth: np.ndarray) -> bool:
    """Whether a feature below the top was called certain, or one in it was ruled out. Ties may go either way."""
    ordered = np.sort(truth)[::-1]
    slack = 1e-6 * np.abs(truth).max()
    ruled_out = np.delete(truth, [*certificate.certain, *certificate.undecided])
    is_too_low = truth[list(certificate.certain)] < ordered[certificate.k - 1] - slack
    return bool(is_too_low.any() or (ruled_out > ordered[certificate.k] + slack).any())


def known_cases(family: str, data: Path | None) -> Iterator[tuple[dict[str, object], np.ndarray]]:
    """The real model's arguments and its table: for each game, or for two inputs of each of two models."""
    is_games = family.startswith("games")
    cases = zoo.cases(family, data=data) if is_games else [*zoo.cases(family, 2), *zoo.cases(family, 3)]
    for case in cases:
        for position in range(1 if is_games else 2):
            real = {"model": case.model, "x": case.inputs[position], "background": case.background, "label": case.label}
            yield real, case.table(position)


def run(real: dict[str, object], table: np.ndarray, explainer: Explainer | None, cap: int | None, seed: int) -> dict:
    arguments = real if explainer is None else as_arguments(table)
    certificate = xstab.certify(explainer=explainer, k=K, max_queries=cap, rng=seed, **arguments)
    result = xstab.explain(explainer=explainer, rng=seed, **arguments)
    centre = limit(table, explainer, xstab.Lime().budget(count_words(table)))
    return {
        "false": is_false(certificate, limit(table, explainer)),
        "certified": len(certificate.certain),
        "coverage": np.mean(np.abs(result.values - centre) <= 1.96 * result.stderr + 1e-12),
    }


def study(family: str, data: Path | None, n_runs: dict[str, int]) -> Iterator[dict[str, object]]:
    cases = list(known_cases(family, data))
    is_games = family.startswith("games")
    for name, count in n_runs.items() if cases else ():
        if is_games and name == "SurrogateShapley":
            continue  # It is the default there.
        runs = pd.DataFrame(
            run(*case, EXPLAINERS[name], GAME_QUERIES if is_games else None, seed)
            for seed, case in enumerate(islice(cycle(cases), count))
        )
        yield {
            "family": family,
            "explainer": name,
            "false": f"{runs['false'].sum()}/{count}",
            "certified": round(runs.certified.mean(), 2),
            "coverage": f"{runs.coverage.mean():.1%}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with games/*.npz; without it the games are skipped")
    parser.add_argument("--families", nargs="+", default=zoo.families(), choices=zoo.families())
    parser.add_argument("--explainers", nargs="+", default=list(EXPLAINERS), choices=list(EXPLAINERS))
    parser.add_argument("--runs", type=int, default=20, help="for each family and explainer")
    options = parser.parse_args()
    warnings.simplefilter("ignore", xstab.XstabWarning)  # Some families give hard labels.
    for family in options.families:
        for row in study(family, options.data, dict.fromkeys(options.explainers, options.runs)):
            print(
                "{family:15} {explainer:17} false {false:7} certified {certified:<5} coverage {coverage}".format(**row),
                flush=True,
            )


if __name__ == "__main__":
    main()
