"""Condition numbers of explainers' linear systems: section 3.4 of Tang, Chen and Ji."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab._checks import one_of, whole_number
from xstab._seeds import Rng, as_seed, stream
from xstab.display import plots
from xstab.explainers import Explanation, Lime, lime
from xstab.explainers.design import check_budget

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The κ up to which the paper, after Goldstein, calls a system well conditioned.
WELL_CONDITIONED = 30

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
        Systems for each length.

    Returns
    -------
    DataFrame
        Columns ``length`` and ``kappa``, one row a run. κ is infinite for a singular system.
    """
    draw = sampler if callable(sampler) else _SAMPLERS[one_of("sampler", sampler, _SAMPLERS)]
    weigh = weighting if callable(weighting) else _WEIGHTINGS[one_of("weighting", weighting, _WEIGHTINGS)]
    n_samples, runs, seed = whole_number("n_samples", n_samples), whole_number("runs", runs), as_seed(rng)
    rows = []
    for length in [whole_number("lengths", length) for length in np.atleast_1d(lengths)]:
        check_budget(Lime(), length, n_samples, 1)
        generator = stream(seed, length)
        for _ in range(runs):
            masks = draw(length, n_samples, generator)
            kappa = np.linalg.cond(weigh(masks)[:, None] * masks) if length <= n_samples else np.inf
            rows.append((length, kappa if kappa < 1e14 else np.inf))
    return pd.DataFrame(rows, columns=["length", "kappa"])


def plot(simulation: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The distribution of κ for each length in a result of `simulate`, like the paper's Fig. 3."""
    ax = plots.axes(ax)
    finite = simulation.kappa[np.isfinite(simulation.kappa)]
    low, high = (finite.min(), finite.max()) if len(finite) else (1, WELL_CONDITIONED)
    wide = high > 10 * low
    bins = (np.geomspace if wide else np.linspace)(0.99 * low, 1.01 * high, 50).tolist()
    for i, (length, kappas) in enumerate(simulation.groupby("length").kappa):
        singular = np.isinf(kappas)
        label = f"{length} words" + f" ({singular.mean():.0%} singular)" * int(singular.any())
        colour, hatch = plots.PALETTE[i % len(plots.PALETTE)], ("", "//", "..", "xx")[i % 4]
        ax.hist(kappas[~singular], bins, histtype="stepfilled", color=colour, hatch=hatch, alpha=0.6, label=label)
    if high > WELL_CONDITIONED:
        ax.axvline(WELL_CONDITIONED, color=plots.GREY, ls="--", label=f"limit of {WELL_CONDITIONED}")
    ax.set(xlabel="Condition number κ", ylabel="Runs", xscale="log" if wide else "linear")
    ax.legend(frameon=False)
    return ax
