"""Split the change in an explanation into the model's part and the explainer's.

Let f_s and g_s be the scores of the clean and the perturbed model under seed s, and d_s = g_s - f_s. For
s ≠ t, d_s · d_t estimates without bias the squared change that is left when sampling error is averaged
away: the model's part. The rest of |g_t - f_s|² is the variance of f plus that of g: the explainer's part.
With the seed held fixed, the rest of |d_s|² is the variance of d.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from xstab.stability.audit.records import Record, Settings

MODEL, EXPLAINER, FIXED_SEED, SIZE, RESEED = range(5)
_FEWEST_DRAWS = 5
_AROUND_HALF = (0.2, 0.8)
# A recommended budget aims at half the tolerated squared change, so that most pairs of runs stay within it.
_MARGIN = 2


class Blame(NamedTuple):
    """`change` is the relative L2 change between a clean run and a perturbed one with a new seed."""

    verdict: str
    model_share: float
    model_share_low: float
    model_share_high: float
    fixed_seed_share: float
    fixed_seed_low: float
    fixed_seed_high: float
    change: float
    reseed_change: float


CONSTANT = Blame("constant", *[np.nan] * 8)


def parts(record: Record, settings: Settings, level: int) -> np.ndarray:
    """Squared changes by (part, explainer, draw, feature). A feature left out has no weight in the fit."""
    clean, noisy = np.nan_to_num(record.clean), np.nan_to_num(record.noisy[:, level])
    draws = []
    for seeds in settings.draws:
        f, g = clean[:, seeds], noisy[:, seeds]
        var_f, var_g, var_d = (_variance(runs) for runs in (f, g, g - f))
        model = (g - f).mean(axis=1) ** 2 - var_d / len(seeds)
        draws.append([model, var_f + var_g, var_d, (f**2).mean(axis=1), 2 * var_f])
    return np.moveaxis(np.array(draws), 0, 2)


def _variance(runs: np.ndarray) -> np.ndarray:
    return (runs - runs[:, :1]).var(axis=1, ddof=1)  # The shift makes equal runs give exactly 0.


def blame(inputs: Sequence[np.ndarray], tolerance: float) -> Blame:
    """Pool the `parts` of some inputs. Each explainer counts alike, whatever the scale of its scores."""
    if not inputs:
        return CONSTANT
    sizes = sum(part[SIZE].sum(axis=(1, 2)) for part in inputs)
    weights = 1 / np.where(sizes, sizes, 1)
    pooled = [np.einsum("pedf,e->pdf", part, weights) for part in inputs]
    # Draws are independent. Where there are too few to vary, each feature of each draw stands in for one.
    # Those are not quite independent, so they add only two degrees of freedom.
    n_draws = sum(part.shape[1] for part in pooled)
    by_draw = n_draws >= _FEWEST_DRAWS
    dof = n_draws - 1 if by_draw else n_draws + 1
    units = np.hstack([part.sum(axis=2) if by_draw else part.reshape(len(part), -1) for part in pooled])
    total = units.sum(axis=1)
    share, low, high = _share(units[MODEL], units[EXPLAINER], dof)
    change, reseed_change = (
        _relative(squared, total[SIZE]) for squared in (total[MODEL] + total[EXPLAINER], total[RESEED])
    )
    if not total[SIZE] and not change:
        verdict = "inconclusive"  # The explainer says nothing about a model that is not constant.
    elif change <= tolerance:
        # Noise that moved no score tested nothing, and rare large moves can hide between a few draws.
        reached = total[MODEL] or total[FIXED_SEED]
        settled = not by_draw or _most_change(units, dof) <= tolerance
        verdict = "stable" if reached and settled else "inconclusive"
    elif low > 0.5 or high < 0.5:
        verdict = "model" if low > 0.5 else "explainer"
    else:
        verdict = "both" if _AROUND_HALF[0] <= low and high <= _AROUND_HALF[1] else "inconclusive"
    return Blame(verdict, share, low, high, *_share(units[MODEL], units[FIXED_SEED], dof), change, reseed_change)


def _relative(squared: float, size: float) -> float:
    return float(np.sqrt(max(squared, 0) / size)) if size else np.inf if squared > 0 else 0.0


def _most_change(units: np.ndarray, dof: int) -> float:
    """A one-sided 95% bound on the relative change, by the delta method."""
    squared, size = units[MODEL] + units[EXPLAINER], units[SIZE]
    residuals = squared - size * squared.sum() / size.sum()
    return _relative(squared.sum() + special.stdtrit(dof, 0.95) * residuals.std(ddof=1) * len(size) ** 0.5, size.sum())


def _share(model: np.ndarray, rest: np.ndarray, dof: int) -> tuple[float, float, float]:
    """The model's share of the sum, and a 95% jackknife interval."""
    m, r, n = model.sum(), rest.sum(), len(model)
    if m + r <= 0:
        return 0.0, 0.0, 1.0
    share = float(m / (m + r))
    if r == 0:
        return 1.0, 1.0, 1.0
    m_left, r_left = m - model, r - rest
    if (m_left + r_left <= 1e-12 * (m + r)).any():
        return max(share, 0.0), 0.0, 1.0
    reach = special.stdtrit(dof, 0.975) * np.sqrt(n - 1)
    ends = share + np.array([-1, 1]) * reach * np.std(m_left / (m_left + r_left))
    if (m_left > 0).all() and (r_left > 0).all():
        # Squared changes are skewed, which the log odds follow better. Take whichever end reaches further.
        odds = special.expit(np.log(m / r) + np.array([-1, 1]) * reach * np.std(np.log(m_left / r_left)))
        ends = np.append(ends, odds)
    return max(share, 0.0), float(ends.min().clip(0, 1)), float(ends.max().clip(0, 1))


def budget_factor(inputs: Sequence[np.ndarray], costs: Sequence[float], tolerance: float) -> float:
    """The cost at which one explainer's sampling error, which falls as 1 / cost, is within the tolerance."""
    sums = np.array([part.sum(axis=(1, 2, 3)) for part in inputs]).T
    noise = max(sums[EXPLAINER] @ costs, sums[RESEED] @ costs)
    # Sampling error inflates the size of the scores. The floor keeps pure noise from asking for infinity.
    signal = max(sums[SIZE].sum() - sums[RESEED].sum() / 2, 0.05 * sums[SIZE].sum())
    return float(_MARGIN * noise / (tolerance**2 * signal)) if signal else np.nan
