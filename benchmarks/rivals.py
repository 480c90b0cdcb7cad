"""SurrogateShapley beside shapiq 1.8's ShaplEIG, OddSHAP and Regression MSR, on forests and boosting.

shapiq 1.8 needs Python 3.12, so give this script an environment of its own:

    python3.12 -m venv .venv-rivals
    .venv-rivals/bin/pip install . "shapiq[shapleig]==1.8.0" xgboost-cpu lightgbm
    OMP_NUM_THREADS=1 .venv-rivals/bin/python benchmarks/rivals.py

ShaplEIG takes most of the time, and up to 4 GB. On Linux it is twice as fast if MALLOC_MMAP_THRESHOLD_ and
MALLOC_TRIM_THRESHOLD_ are set to 2000000000. The rivals' results are kept in .cache/ for later runs.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import cache
from itertools import product
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import zoo

import xstab
from xstab.game import Game

remembered = joblib.Memory(Path(__file__).resolve().parents[1] / ".cache" / "rivals", verbose=0).cache
# Tuning used the models of seeds 0 and 1.
MODEL_SEEDS = (2, 3, 4, 5)
REFERENCE_MASKS = 60_000  # At 60 columns, its error is a few percent of the best estimate's.
RIVALS = ("ShaplEIG", "OddSHAP", "RegressionMSR")


@cache
def game_of(family: str, d: int, model_seed: int) -> Game:
    return zoo.cases(family, model_seed, d)[0].game(0)


@remembered
def truth(family: str, d: int, model_seed: int) -> np.ndarray:
    """Exact at 14 columns."""
    return xstab.KernelShap(REFERENCE_MASKS).explain(game_of(family, d, model_seed), np.random.default_rng(99)).values


def timed(work: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    start = time.process_time()
    return work(), time.process_time() - start


@remembered
def run_rival(
    name: str, family: str, d: int, model_seed: int, budget: int, seed: int, refit_every: int | None
) -> tuple[np.ndarray, float]:
    import shapiq.approximator

    options = {"ShaplEIG": {"warmstart": True, "show_progress": False}, "RegressionMSR": {"index": "SV"}}
    rival = getattr(shapiq.approximator, name)(d, random_state=seed, **options.get(name, {}))
    if refit_every:
        rival._refit_scheduled = lambda iteration: iteration % refit_every == 0
    game = game_of(family, d, model_seed)

    def approximate() -> np.ndarray:
        result = rival.approximate(budget, lambda masks: game(np.atleast_2d(masks).astype(bool)))
        return np.array([result[(j,)] for j in range(d)])

    return timed(approximate)


def run_ours(family: str, d: int, model_seed: int, budget: int, seed: int) -> tuple[np.ndarray, float]:
    game = game_of(family, d, model_seed)
    return timed(lambda: xstab.SurrogateShapley(budget).explain(game, np.random.default_rng(seed)).values)


def measure(
    method: str, family: str, d: int, model_seed: int, budget: int, n_seeds: int, refit_every: int
) -> dict[str, object]:
    case = (family, d, model_seed)
    runs = [
        run_rival(method, *case, budget, seed, refit_every if method == "ShaplEIG" else None)
        if method in RIVALS
        else run_ours(*case, budget, seed)
        for seed in range(1 if method == "ShaplEIG" else n_seeds)
    ]
    scores, seconds = zip(*runs, strict=True)
    error = np.square(scores - truth(*case)).sum(axis=1).mean() / np.square(truth(*case)).sum()
    return {"family": family, "d": d, "queries": budget, "method": method, "error": error, "seconds": np.mean(seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--families", nargs="+", default=["forest", "boosting"])
    parser.add_argument("--widths", nargs="+", type=int, default=[14, 60])
    parser.add_argument("--models", type=int, default=2, help="for each family and width, at most 4")
    parser.add_argument("--seeds", type=int, default=4, help="runs a case; ShaplEIG gets one")
    parser.add_argument(
        "--refit-every", type=int, default=25, help="queries between ShaplEIG's fits; its own 1 takes minutes a run"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # The rivals' fits warn of jitter and of small budgets.
    settings = product(("xstab", *RIVALS), options.families, options.widths, MODEL_SEEDS[: options.models], (100, 200))
    runs = pd.DataFrame([measure(*setting, options.seeds, options.refit_every) for setting in settings])
    means = runs.groupby(["family", "d", "queries", "method"], sort=False).agg(lambda x: np.exp(np.log(x).mean()))
    errors, seconds = means.error.unstack(), means.seconds.unstack()
    table = errors[list(RIVALS)].div(errors.xstab, axis=0).round(2)
    table.insert(0, "xstab", errors.xstab.map("{:.5f}".format))
    table["xstab seconds"] = seconds.xstab.round(2)
    table["ShaplEIG time"] = (seconds.ShaplEIG / seconds.xstab).round(1)
    print(table.to_string())
    print("\nxstab: relative squared error, a geometric mean over the models. The rivals are multiples of xstab.")


if __name__ == "__main__":
    main()
