"""Condition numbers of explainers' linear systems: section 3.4 of Tang, Chen and Ji."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of, whole_number
from xstab._utils.seeds import Rng, as_seed, stream
from xstab.display import plots
from xstab.explainers import Explanation, Lime, lime
from xstab.explainers.design import check_budget

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["WELL_CONDITIONED", "condition_number", "plot", "simulate"]

#: The κ up to which the paper, after Goldstein, calls a system well conditioned.
WELL_CONDITIONED = 30
_SINGULAR = 1e14  # Beyond this, double precision cannot tell κ from infinity.
_MOST_RUNS = 10**6  # Already minutes of work, and far more than a histogram can show.
_N_EDGES = 50
_WIDE_RANGE = 10  # κ that spans more than this factor gets a log axis.
_HATCHES = ("", "//", "..", "xx")

Sampler = Callable[[int, int, np.random.Generator], np.ndarray]
Weighting = Callable[[np.ndarray], np.ndarray]
_SAMPLERS: dict[str, Sampler] = {"coin": lambda d, n, rng: rng.random((n, d)) < 0.5, "lime": lime.draw_masks}
_WEIGHTINGS: dict[str, Weighting] = {
    "distance": lime.cosine_distance,
    "lime": lime.kernel,
    "none": lambda masks: np.ones(len(masks)),
}


def condition_number(explanation: Explanation) -> float:
    """κ of the system that an explanation really solved; infinite if it is singular.

    For `Lime` that is the centred masks, each scaled by the root of its weight, before the ridge.

    Parameters
    ----------
    explanation : Explanation
        From `Lime` or `KernelShap`.

    Returns
    -------
    float
        Up to `WELL_CONDITIONED`, small changes in the model's answers stay small in the scores.

    Examples
    --------
    >>> import xstab
    >>> model = lambda texts: [0.5 + 0.25 * ("good" in text) for text in texts]
    >>> condition_number(xstab.explain(model, "a good film", xstab.Lime(), rng=0)) < WELL_CONDITIONED
    True
    """
    if not isinstance(explanation, Explanation) or np.isnan(explanation.condition_number):
        raise ValueError(
            "This explanation has no linear system that xstab can see: it is exact, an average, or from another "
            "package. Explain with Lime or KernelShap, or use xstab.conditioning.simulate."
        )
    return explanation.condition_number


def simulate(
    lengths: int | Sequence[int] = (20, 30, 40),
    n_samples: int = 200,
    *,
    sampler: str | Sampler = "coin",
    weighting: str | Weighting = "distance",
    runs: int = 500,
    rng: Rng = None,
) -> pd.DataFrame:
    """κ of ``diag(weights) @ masks`` for random masks. The defaults are the paper's simulation.

    Parameters
    ----------
    lengths : int or sequence of int
        Numbers of words.
    n_samples : int
        Masks in each system.
    sampler : {"coin", "lime"} or callable
        Keep each word with a chance of one half, draw as lime does, or call ``sampler(length, n_samples, rng)``.
    weighting : {"distance", "lime", "none"} or callable
        The cosine distance from the whole text, lime's kernel of it, equal weights, or ``weighting(masks)``.
    runs : int
        Systems for each length, at most a million.
    rng : int or Generator, optional
        The seed of the masks.

    Returns
    -------
    DataFrame
        Columns ``length`` and ``kappa``, one row a run. κ is infinite for a singular system.

    Examples
    --------
    >>> round(simulate(20, runs=50, rng=0).kappa.median())
    6
    """
    draw = sampler if callable(sampler) else _SAMPLERS[one_of("sampler", sampler, _SAMPLERS)]
    weigh = weighting if callable(weighting) else _WEIGHTINGS[one_of("weighting", weighting, _WEIGHTINGS)]
    n_samples = whole_number("n_samples", n_samples)
    if whole_number("runs", runs) > _MOST_RUNS:
        raise ValueError(f"runs must be at most {_MOST_RUNS:,}; got {runs:,}. A few hundred show the distribution.")
    checked = [whole_number("lengths", length) for length in np.atleast_1d(lengths)]
    for length in checked:
        check_budget(Lime(), length, n_samples, 1)
    seed = as_seed(rng)
    rows = []
    for length in checked:
        generator = stream(seed, length)
        rows += [(length, _kappa(draw(length, n_samples, generator), weigh)) for _ in range(runs)]
    return pd.DataFrame(rows, columns=["length", "kappa"])


def _kappa(masks: np.ndarray, weigh: Weighting) -> float:
    n_samples, length = masks.shape
    if length > n_samples:
        return np.inf
    kappa = np.linalg.cond(weigh(masks)[:, None] * masks)
    return kappa if kappa < _SINGULAR else np.inf


def plot(simulation: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The distribution of κ for each length, like the paper's Fig. 3.

    Parameters
    ----------
    simulation : DataFrame
        A result of `simulate`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        One histogram for each length. Its legend gives the share of singular systems.

    Examples
    --------
    >>> plot(simulate([20, 40], runs=50, rng=0)).get_xlabel()
    'Condition number κ'
    """
    ax = plots.axes(ax)
    finite = simulation.kappa[np.isfinite(simulation.kappa)]
    low, high = (finite.min(), finite.max()) if len(finite) else (1, WELL_CONDITIONED)
    is_wide = high > _WIDE_RANGE * low
    spaced = np.geomspace if is_wide else np.linspace
    edges = spaced(0.99 * low, 1.01 * high, _N_EDGES).tolist()  # The margin gives equal values a bin.
    by_length = simulation.groupby("length").kappa
    for (length, kappas), colour, hatch in zip(by_length, cycle(plots.PALETTE), cycle(_HATCHES)):
        singular = np.isinf(kappas)
        label = f"{length} words ({singular.mean():.0%} singular)" if singular.any() else f"{length} words"
        ax.hist(kappas[~singular], edges, histtype="stepfilled", color=colour, hatch=hatch, alpha=0.6, label=label)
    if high > WELL_CONDITIONED:
        ax.axvline(WELL_CONDITIONED, color=plots.GREY, ls="--", label=f"limit of {WELL_CONDITIONED}")
    ax.set(xlabel="Condition number κ", ylabel="Runs", xscale="log" if is_wide else "linear")
    ax.legend(frameon=False)
    return ax
