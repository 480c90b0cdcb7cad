"""On the zoo, whose exact scores are known: certify's false claims and yield, and the coverage of standard errors.

The default explainer asks the real model. The others ask its table of values.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import zoo
from games import count_words, look_up

import xstab
from xstab.explainers import Explainer
from xstab.explainers.design import ExactDesign

EXPLAINERS = {
    "default": None,
    "SurrogateShapley": xstab.SurrogateShapley(),
    "KernelShap": xstab.KernelShap(),
    "SampleShapley": xstab.SampleShapley(),
    "Lime": xstab.Lime(),
}


class Plan(NamedTuple):
    k: int
    #: None leaves every budget at its default.
    queries: int | None
    n_runs: int
    n_certificates: int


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


def as_function(model: object) -> Callable[[np.ndarray], np.ndarray]:
    predictor = xstab.as_predictor(model)
    return lambda rows: predictor.afresh(rows)


def known_cases(family: str, data: Path | None) -> Iterator[tuple[dict[str, object], np.ndarray]]:
    """The real model's arguments and its table: for each game, or for two inputs of each of two models."""
    is_games = family.startswith("games")
    cases = zoo.cases(family, data=data) if is_games else [*zoo.cases(family, 2), *zoo.cases(family, 3)]
    for case in cases:
        for position in range(1 if is_games else 2):
            # Hidden in a function, trees are sampled like any model, on the scale of the table.
            model = case.model if case.background is None else as_function(case.model)
            real = {"model": model, "x": case.inputs[position], "background": case.background, "label": case.label}
            yield real, case.table(position)


def run(real: dict[str, object], table: np.ndarray, explainer: Explainer | None, plan: Plan, seed: int) -> dict:
    arguments = real if explainer is None else as_arguments(table)
    result = xstab.explain(explainer=explainer, max_queries=plan.queries, rng=seed, **arguments)
    budget = plan.queries or xstab.Lime().budget(count_words(table))
    row = {"coverage": np.mean(np.abs(result.values - limit(table, explainer, budget)) <= 1.96 * result.stderr + 1e-12)}
    if seed < plan.n_certificates:
        certificate = xstab.certify(explainer=explainer, k=plan.k, max_queries=plan.queries, rng=seed, **arguments)
        row |= {"false": is_false(certificate, limit(table, explainer)), "certified": len(certificate.certain)}
    return row


def study(family: str, data: Path | None, explainers: list[str], plan: Plan) -> Iterator[str]:
    cases = list(known_cases(family, data))
    for name in explainers if cases else ():
        runs = pd.DataFrame(
            run(*case, EXPLAINERS[name], plan, seed) for seed, case in enumerate(islice(cycle(cases), plan.n_runs))
        )
        false = f"{runs['false'].sum()}/{runs['false'].count()}"
        yield (
            f"{family:15} {name:17} false {false:7} certified {runs.certified.mean():.2f} "
            f"coverage {runs.coverage.mean():.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with games/*.npz; without it the games are skipped")
    parser.add_argument("--families", nargs="+", default=zoo.families(), choices=zoo.families())
    parser.add_argument("--explainers", nargs="+", default=list(EXPLAINERS), choices=list(EXPLAINERS))
    parser.add_argument("--k", type=int, default=5)
    parser.add_argument("--queries", type=int, help="a cap on each explanation and each certificate")
    parser.add_argument("--runs", type=int, default=20, help="explanations for each family and explainer")
    parser.add_argument("--certificates", type=int, help="certify in only this many of the runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore", xstab.XstabWarning)  # Some families give hard labels.
    plan = Plan(options.k, options.queries, options.runs, options.certificates or options.runs)
    for family in options.families:
        for line in study(family, options.data, options.explainers, plan):
            print(line, flush=True)


if __name__ == "__main__":
    main()
