"""The verdict: whether the change is within the tolerance, and if not, whose it is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xstab.audit.intervals import (
    excess_within,
    interval_of_product,
    interval_of_sum,
    ratio_interval,
    share_interval,
    sum_interval,
)
from xstab.audit.jumps import bounds_from_screen, screens_of
from xstab.audit.parts import Parts, Squares

BLAMES = ("model", "explainer", "both")
# Why a verdict is inconclusive. More draws can mend only the first two.
FEW_DRAWS = "few draws"
UNCLEAR_SHARE = "unclear share"
AT_TOLERANCE = "at the tolerance"
UNREACHED = "not reached by the noise"
MOSTLY_EDITED = "most features edited"
NO_SCORES = "no scores"
MOSTLY_FAILED = "most inputs failed"

FEWEST_DRAWS = 5
_AROUND_HALF = (0.2, 0.8)
# A change whose whole interval is within this factor of the tolerance is at it, whatever more draws might show.
_NEAR = 1.35
# Methods weigh features differently, so one is at fault only if it moves this many times as far as Shapley values.
_FAR_MORE = 2
# Previews that show less than this share of the explained change say too little about the rest.
_LEAST_SHOWN = 0.4
# Relative squared changes below this are round-off.
_ROUND_OFF = 1e-24


class Blame(NamedTuple):
    """`change` is the relative L2 change between a clean run and a perturbed one with a new seed."""

    verdict: str
    model_share: float = np.nan
    model_share_low: float = np.nan
    model_share_high: float = np.nan
    fixed_seed_share: float = np.nan
    fixed_seed_low: float = np.nan
    fixed_seed_high: float = np.nan
    change: float = np.nan
    reseed_change: float = np.nan
    change_low: float = np.nan
    change_high: float = np.nan
    #: The same with the seed held fixed, as the curves and `Audit.sources` have it.
    fixed_seed_change: float = np.nan
    #: That of the edited features' own scores, which is no part of `change`.
    edited_change: float = np.nan
    sampling_share: float = np.nan
    method_share: float = np.nan
    #: Why the verdict is inconclusive, or "".
    doubt: str = ""
    #: How many draws `change` rests on, if most of them were only previewed. Otherwise 0.
    previewed: int = 0

    @property
    def is_the_method(self) -> bool:
        """Whether the explainer's part comes from its method more than from its sampling."""
        return self.method_share > self.sampling_share


class Joint(NamedTuple):
    figures: Blame
    #: The explainers that the figures are about.
    deciding: list[int]


class Rule(NamedTuple):
    tolerance: float
    #: Whether a change above the tolerance is blamed even if its interval reaches below.
    blames_on_estimate: bool


class _Units(NamedTuple):
    """Squared changes, pooled over explainers, for each independent unit: a draw, or failing that a feature."""

    own: Squares
    #: The part of `own.lasting` that the model's own Shapley values show.
    model: np.ndarray
    dof: int
    by_draw: bool


def blame(inputs: Sequence[Parts], explainers: Sequence[int], rule: Rule) -> Blame:
    """Pool some inputs and explainers. Each explainer counts alike, whatever the scale of its scores."""
    if not inputs:
        return Blame("constant")
    tolerance = rule.tolerance
    units = _pool(inputs, explainers)
    own = units.own
    size = own.size.sum()
    squared = own.lasting + own.sampling
    method = own.lasting - units.model
    low, high = _interval(squared, units, len(inputs))
    least, most = bounds_from_screen(inputs, own, by_draw=units.by_draw)
    # A few draws give no interval worth acting on, so there the estimate decides.
    bounds = (low, high) if units.by_draw else (squared.sum(), squared.sum())
    total = max(squared.sum(), 0.0)
    figures = Blame(
        "inconclusive",
        *share_interval(units.model, own.sampling + method, units.dof),
        *share_interval(units.model, own.fixed_seed + method, units.dof),
        change=_relative(total, size),
        reseed_change=_relative(own.reseed.sum(), size),
        change_low=_relative(min(low, least), size),
        change_high=_relative(max(high, most), size),
        fixed_seed_change=_relative(own.lasting.sum() + own.fixed_seed.sum(), size),
        edited_change=_relative(own.edited.sum(), size),
    )
    method_share = min(max(method.sum() / total, 0.0), 1 - figures.model_share) if total else 0.0
    figures = figures._replace(method_share=method_share, sampling_share=1 - figures.model_share - method_share)
    if not size and not total:
        return figures._replace(doubt=NO_SCORES)
    if _relative(total if rule.blames_on_estimate else min(bounds[0], least), size) > tolerance:
        return _whose(figures, tolerance)
    if figures.change <= tolerance and not _is_reached(inputs, own):
        return figures._replace(doubt=UNREACHED)
    if figures.change <= tolerance and own.set_aside.sum() > size / 2:
        return figures._replace(doubt=MOSTLY_EDITED)
    previewed = _with_previews(figures, inputs, explainers, units)
    if previewed and max(previewed.change_high, figures.change) <= tolerance:
        return previewed._replace(verdict="stable")
    if _relative(max(bounds[1], most), size) <= tolerance:
        return figures._replace(verdict="stable")
    is_near = tolerance / _NEAR <= figures.change_low and figures.change_high <= tolerance * _NEAR
    return figures._replace(doubt=AT_TOLERANCE if is_near else FEW_DRAWS)


def joint_blame(inputs: Sequence[Parts], explainers: Sequence[int], rule: Rule) -> Joint:
    """One verdict for several explainers, in which those that hold still cannot hide those that do not."""
    each = {e: blame(inputs, [e], rule) for e in explainers}
    unsteady = [e for e in each if each[e].verdict != "stable"]
    blamed = [e for e in each if each[e].verdict in BLAMES]
    fragile = [e for e in each if e in blamed or each[e].doubt == UNCLEAR_SHARE]
    deciding = fragile or unsteady or list(each)
    first = each[deciding[0]]
    if len(deciding) == 1:
        return Joint(first, deciding)
    pooled = blame(inputs, deciding, rule)
    verdicts = {each[e].verdict for e in deciding}
    if len(verdicts) == 1:
        return Joint(pooled._replace(verdict=first.verdict, doubt=first.doubt), deciding)
    if deciding == blamed:
        return Joint(pooled._replace(verdict="both", doubt=""), deciding)
    if pooled.verdict not in BLAMES:
        pooled = pooled._replace(verdict="inconclusive", doubt=UNCLEAR_SHARE)
    return Joint(pooled, deciding)


def _interval(squared: np.ndarray, units: _Units, n_inputs: int) -> tuple[float, float]:
    """The verdict is about these very inputs, so only the draws' scatter counts, if there are enough to show it."""
    n = len(squared)
    if units.by_draw and n >= 2 * n_inputs and n % n_inputs == 0:
        return sum_interval(squared, excess_within(squared.reshape(n_inputs, -1)), n - n_inputs)
    sizes = units.own.size
    excess = (squared - sizes * squared.sum() / (sizes.sum() or 1)) * n / max(n - 1, 1)
    return sum_interval(squared, excess, units.dof)


def _whose(figures: Blame, tolerance: float) -> Blame:
    low = figures.model_share_low
    high = figures.model_share_high
    if low > 0.5:
        return figures._replace(verdict="model")
    # Another method is no cure where the model's own values move too far as well.
    model_change = figures.change * np.sqrt(figures.model_share)
    if figures.is_the_method and model_change > tolerance:
        return figures._replace(verdict="both")
    if high < 0.5:
        return figures._replace(verdict="explainer")
    if _AROUND_HALF[0] <= low and high <= _AROUND_HALF[1]:
        return figures._replace(verdict="both")
    return figures._replace(doubt=UNCLEAR_SHARE)


def _pool(inputs: Sequence[Parts], explainers: Sequence[int]) -> _Units:
    n_draws = sum(part.own.size.shape[1] for part in inputs)
    by_draw = n_draws >= FEWEST_DRAWS

    def as_units(squares: Sequence[Squares]) -> np.ndarray:
        """By (part, explainer, unit), each explainer's as shares of its size."""
        stacks = [np.array(own) for own in squares]
        flat = [own.sum(axis=3) if by_draw else own.reshape(*own.shape[:2], -1) for own in stacks]
        units = np.concatenate(flat, axis=2)
        sizes = Squares(*units).size.sum(axis=1, keepdims=True)
        return units / np.where(sizes, sizes, 1)

    units = as_units([part.own for part in inputs])
    model = Squares(*units).lasting.copy()
    references = [part.reference for part in inputs if part.reference]
    if len(references) == len(inputs):
        (shown,) = Squares(*as_units(references)).lasting
        beyond = ~np.array(inputs[0].follows_game) & (model.sum(axis=1) > _FAR_MORE**2 * shown.sum())
        model[beyond] = shown
    # Features of one draw are not quite independent, so they add only two degrees of freedom.
    dof = n_draws - 1 if by_draw else n_draws + 1
    chosen = list(explainers)
    return _Units(Squares(*units[:, chosen].sum(axis=1)), model[chosen].sum(axis=0), dof, by_draw)


def _with_previews(figures: Blame, inputs: Sequence[Parts], explainers: Sequence[int], units: _Units) -> Blame | None:
    """The change from all previewed draws, scaled by what the previews left out of those that were explained."""
    n_explained = inputs[0].own.size.shape[1]
    all_previews = [part.preview for part in inputs if part.preview is not None]
    if len(all_previews) < len(inputs) or not units.by_draw:
        return None
    chosen = list(explainers)
    sizes = np.sum([part.own.size[chosen].sum(axis=(1, 2)) for part in inputs], axis=0) / n_explained
    previews = (np.array(all_previews)[:, chosen] / np.where(sizes, sizes, np.nan)[:, None]).sum(axis=1)
    n_previewed = previews.shape[1]
    lasting = units.own.lasting.clip(min=0)
    shown = previews[:, :n_explained].ravel() / n_explained
    # NaN fails this too.
    if n_previewed <= n_explained or not shown.sum() > _LEAST_SHOWN * lasting.sum():
        return None
    each = previews.ravel() / n_previewed
    seen = (each.sum(), *sum_interval(each, excess_within(previews) / n_previewed, each.size - len(inputs)))
    sampling = (units.own.sampling.sum(), *_interval(units.own.sampling, units, len(inputs)))
    squares = interval_of_sum(interval_of_product(seen, ratio_interval(lasting, shown)), sampling)
    change, low, high = (_relative(squared, len(chosen)) for squared in squares)
    return figures._replace(change=change, change_low=low, change_high=high, previewed=previews.size)


def _is_reached(inputs: Sequence[Parts], own: Squares) -> bool:
    """Noise that moved no score tested nothing, unless the screen shows that the model too stood still."""
    moved = abs(own.lasting.sum()) + own.fixed_seed.sum() + own.edited.sum()
    if moved > _ROUND_OFF:
        return True
    screens = screens_of(inputs)
    model_stood_still = bool(screens) and not any(screen.explained.any() for screen in screens)
    return model_stood_still and any(part.perturbed for part in inputs)


def _relative(squared: float, size: float) -> float:
    if size:
        return float(np.sqrt(max(squared, 0) / size))
    return np.inf if squared > 0 else 0.0
