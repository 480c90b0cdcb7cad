"""The global ranking of the features, with an interval for each rank.

An interval holds two others. In the first, a feature's best rank is one more than the number of features that surely
matter more over all inputs, and its worst likewise (as in Mogstad and others, 2024). Unlike resampled ranks, that
holds when features nearly tie. The second holds the ranks that it would take under one more fit and background.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from xstab._utils.seeds import stream
from xstab.audit.estimate import Estimates
from xstab.audit.ranking import Mean
from xstab.audit.records import mean_of_known

_TAIL = 0.025
# Enough that a limit seldom moves by a rank with the seed.
_SIMULATIONS = 1000
_STREAM = 0x4A4B
# Features compared with all others at once. A vocabulary has too many for a square matrix.
_BLOCK = 256
# Smaller differences, relative to the largest importance, are round-off.
_ROUND_OFF = 1e-12
# One or two other models are a comparison rather than a sample, and their t would leave every rank open.
_FEWEST_DOF = 3
_COLUMNS = ["explainer", "feature", "importance", "rank", "rank_low", "rank_high", "n_inputs"]
# A word in fewer texts says more about those texts than about the model.
_FEWEST_TEXTS = 3


def importance(estimates: Estimates) -> pd.DataFrame:
    if not estimates.cases:
        return pd.DataFrame(columns=_COLUMNS)
    rank = _ranked_columns if has_common_features(estimates) or len(estimates.cases) == 1 else _ranked_words
    frames = [
        pd.DataFrame(dict(zip(_COLUMNS, (name, *rank(estimates, e)), strict=True))).sort_values("rank", kind="stable")
        for e, name in enumerate(estimates.settings.explainers)
    ]
    return pd.concat(frames, ignore_index=True)


def has_common_features(estimates: Estimates) -> bool:
    """Whether the inputs have features of the same meaning, as columns are, so that one ranking sums them up."""
    if not estimates.cases or not estimates.cases[0].is_row:
        return False
    return all(block.features == estimates.blocks[0].features for block in estimates.blocks)


def _ranked_columns(estimates: Estimates, e: int) -> tuple[object, ...]:
    sizes = np.concatenate([_size(mean_of_known(block.scores.clean[:, e], axis=1)) for block in estimates.blocks])
    means = sizes.mean(axis=0)
    ranks = _ranks(means)
    limits = [(ranks, ranks), _limits_over_inputs(sizes)]
    if shifts := list(_shifts(estimates, e)):
        limits.append(_limits_over_draws(sizes, shifts, stream(estimates.settings.seed, _STREAM)))
    lows, highs = zip(*limits, strict=True)
    return list(estimates.blocks[0].features), means, ranks, np.min(lows, axis=0), np.max(highs, axis=0), len(sizes)


def _ranked_words(estimates: Estimates, e: int) -> tuple[object, ...]:
    """The features that recur, each over the inputs that hold it. A rank is open as far as the intervals overlap."""
    if estimates.cases[0].drawing.has_picture:
        raise ValueError("Segments of different images have nothing in common to rank. Use movers(), or explain().")
    scores: dict[str, list[float]] = defaultdict(list)
    for block in estimates.blocks:
        names = pd.Index([name.casefold() for name in block.features])
        for sizes in _size(mean_of_known(block.scores.clean[:, e], axis=1)):
            for name, size in pd.Series(sizes, names).groupby(level=0, sort=False).sum().items():
                scores[str(name)].append(size)
    recurring = {name: sizes for name, sizes in scores.items() if len(sizes) >= _FEWEST_TEXTS}
    if not recurring:
        raise ValueError(
            f"No feature occurs in {_FEWEST_TEXTS} of these inputs, so there is no ranking over them. Audit more "
            "inputs, or read each one's scores in movers()."
        )
    means, lows, highs = np.transpose([Mean.of(np.array(sizes)) for sizes in recurring.values()])
    best = 1 + len(means) - np.searchsorted(np.sort(lows), highs, side="right")
    worst = len(means) - np.searchsorted(np.sort(highs), lows, side="left")
    return list(recurring), means, _ranks(means), best, worst, [len(sizes) for sizes in recurring.values()]


def _ranks(means: np.ndarray) -> np.ndarray:
    return pd.Series(means).rank(method="min", ascending=False).to_numpy(int)


def _limits_over_inputs(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best and the worst rank of each column's mean, by paired t tests with Bonferroni's correction."""
    n_inputs, n_features = sizes.shape
    means = sizes.mean(axis=0)
    errors = _errors(sizes)
    variances = np.sum(errors**2, axis=0)
    t = special.stdtrit(max(n_inputs - 1, 1), 1 - _TAIL / max(n_features - 1, 1))
    above = []
    below = []
    for start in range(0, n_features, _BLOCK):
        block = slice(start, start + _BLOCK)
        leads = means - means[block, None]
        of_leads = variances[block, None] + variances - 2 * errors[:, block].T @ errors
        margins = t * np.sqrt(of_leads.clip(min=0)) + _ROUND_OFF * means.max()
        above.append((leads > margins).sum(axis=1))
        below.append((leads < -margins).sum(axis=1))
    return 1 + np.concatenate(above), n_features - np.concatenate(below)


def _limits_over_draws(
    sizes: np.ndarray, shifts: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The ranks under one more draw of each source, since the model in use is one such draw.

    Each of `shifts` is by (draw, feature): how far a draw that all inputs share moves the means.
    """

    def simulated(terms: np.ndarray, dof: int) -> np.ndarray:
        """From a t distribution whose scale matrix is the product of `terms` with itself."""
        normal = rng.standard_normal((_SIMULATIONS, len(terms))) @ terms
        return normal / np.sqrt(rng.chisquare(dof, (_SIMULATIONS, 1)) / dof)

    means = sizes.mean(axis=0)
    # Larger importances vary more, and their roots about equally. The order is the same.
    roots = np.sqrt((means + simulated(_errors(sizes), max(len(sizes) - 1, 1))).clip(min=0))
    for shift in shifts:
        drawn = (means + shift).clip(min=0)
        totals = drawn.sum(axis=1, keepdims=True)
        drawn *= means.sum() / np.where(totals > 0, totals, 1)  # Growth of all scores alike changes no rank.
        roots += simulated((np.sqrt(drawn) - np.sqrt(means)) / np.sqrt(len(shift)), max(len(shift), _FEWEST_DOF))
    ranks = 1 + np.argsort(-roots, axis=1).argsort(axis=1)
    return np.quantile(ranks, _TAIL, axis=0, method="lower"), np.quantile(ranks, 1 - _TAIL, axis=0, method="higher")


def _errors(sizes: np.ndarray) -> np.ndarray:
    """Terms whose products give the covariance of the means. One input is the subject, not a sample, and has none."""
    n_inputs = len(sizes)
    return (sizes - sizes.mean(axis=0)) / np.sqrt(n_inputs * max(n_inputs - 1, 1))


def _shifts(estimates: Estimates, e: int) -> Iterator[np.ndarray]:
    """For each source whose draws all inputs share, the change in importance by (draw, feature)."""
    for condition in estimates.tried:
        if not estimates.settings.note(condition.source).shares_draws:
            continue
        frames = []
        for _, scores, runs in estimates.runs(condition):
            before, after = scores.before_and_after(runs)
            reached = ~np.isnan(after[:, e]).all(axis=1)
            frames.append(pd.DataFrame(_size(after[:, e]) - _size(before[:, e]), runs.draws)[reached])
        if len(growth := pd.concat(frames)):
            yield growth.groupby(level=0).mean().to_numpy()


def _size(scores: np.ndarray) -> np.ndarray:
    return np.abs(np.nan_to_num(scores))
