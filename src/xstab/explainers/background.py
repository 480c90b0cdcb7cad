"""Shapley values against a whole table, from rows and masks that are sampled together.

A *draw* is one background row and two random masks, each with its complement. A pair's gap, weighted by the Shapley
kernel, is an unbiased estimate of all the row's scores. Control variates take out most of its variance.
"""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from xstab._utils.checks import whole_number
from xstab._utils.compiled import one_thread
from xstab._utils.seeds import as_seed, stream
from xstab.explainers.controls import Controls, Pairs
from xstab.explainers.design import (
    MAX_MASKS,
    ROUND_OFF,
    UNSEEN_JUMPS,
    ExactDesign,
    Sampler,
    check_budget,
    effective_count,
)
from xstab.explainers.protocol import Design, Estimate
from xstab.features import Features
from xstab.game import Game

#: The standard error that the default aims at, as a share of the scores. Another seed then moves them by about 4%.
RELATIVE_ERROR = 0.03
# The first round: enough to fit the controls, and to see a jump that one mask in a thousand makes.
_FIRST_QUERIES = 4096
_FIRST_QUERIES_A_FEATURE = 100
# From one round to the next. The controls improve with the sample, so a forecast is not trusted far.
_LEAST_GROWTH = 1.3
_MOST_GROWTH = 6
# Scores that all but cancel over the rows are held to this share of a single row's.
_LEAST_SIZE = 0.02
_MAX_MASK_BYTES = 4 * 10**8
_MIN_DRAWS = 4  # Fewer say next to nothing of their error.
_MASKS_A_DRAW = 4
_MIN_SLOTS = 500  # Enough to know the errors to a few percent.
_MAX_CELLS = 3 * 10**6  # Slots times features.
#: The model first predicts each background row, which shows the unusual ones, if these two allow it.
MAX_SCANNED_ROWS = 2**16
QUERIES_A_SCANNED_ROW = 5
_RARE_EVERY = 8  # Rare rows get one draw in this many.
_FAR_OUT = 5  # Standard deviations. By Chebyshev's inequality, at most 4% of the outputs lie so far out.
# A random model is asked for the whole input many times, since every score rests on that answer.
_QUERIES_A_WHOLE = 32
_MOST_WHOLES = 1000
# Walks put the features in one by one, and so show those that change nothing. They get a sixteenth of a small budget.
_WALKS = (3, 12)
_QUERIES_A_STEP = 16
_IGNORED_WITHIN = 4  # Standard errors. A feature that no walk saw move, but that scores further from 0, acts rarely.
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class BackgroundShapley(Sampler):
    """Shapley values against a background of any size, sampled until they are precise.

    Each background row gets random masks, each with its complement. Additive models of the output and of its log-odds
    are fitted to the answers. Their Shapley values cost no query, so only what they miss is left to the sample.

    The errors cover the choice of both rows and masks. It is the default for most tables, and for long texts under a
    cheap model, whose one background row is the empty text.

    Parameters
    ----------
    n_samples : int, optional
        The number of model queries. By default it samples until the standard error is 3% of the scores. Where the
        queries pay for every mask against every row, the values are exact.
    max_samples : int, optional
        Without `n_samples`: the most queries. The default is ``2 ** 21``, or 400 million over the number of features
        if that is less.

    Examples
    --------
    >>> import xstab
    >>> table = np.random.default_rng(0).random((10_000, 3))
    >>> model = xstab.as_predictor(lambda rows: rows @ [4, 2, 0], task="regression")
    >>> abs(xstab.explain(model, [1, 1, 1], BackgroundShapley(), background=table, rng=0).values).round()
    array([2., 1., 0.])
    """

    enumerates = False
    averages_background = False

    _: KW_ONLY
    max_samples: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_samples is not None:
            object.__setattr__(self, "max_samples", whole_number("max_samples", self.max_samples))

    @staticmethod
    def minimum(n_features: int) -> int:
        """The least `n_samples`."""
        return max(8 * n_features - 3, 1 + (_MASKS_A_DRAW + 1) * _MIN_DRAWS)

    @staticmethod
    def maximum(n_features: int) -> int:
        """The most `n_samples`, whose masks still fit in memory."""
        return min(MAX_MASKS, _MAX_MASK_BYTES // n_features)

    def budget(self, n_features: int) -> int:
        """The most queries."""
        return self.n_samples or min(self.max_samples or MAX_MASKS, self.maximum(n_features))

    def cost(self, features: Features) -> float:
        return min(self.budget(len(features.names)), _cost_of_all(features))

    def validate(self, n_features: int) -> None:
        check_budget(self, n_features, self.budget(n_features), self.minimum(n_features), self.maximum(n_features))

    def capped(self, n_samples: int) -> Self:
        return replace(self, max_samples=n_samples)

    def is_seedless(self, game: Game) -> bool:
        return self._enumerates_at(self._first_round(game.n_features), game.features)

    def design(self, n_features: int, rng: np.random.Generator) -> Design:
        raise TypeError(
            "BackgroundShapley samples a game's background, so its design comes from design_for(game, rng)."
        )

    def design_for(self, game: Game, rng: np.random.Generator) -> Design:
        """This queries the clean game, to find its rare rows and the size of the sample."""
        game.require_background()
        d = game.n_features
        self.validate(d)
        if self.is_seedless(game):
            return self.limit(game)
        sample = _Sample(game, self.budget(d), as_seed(rng))
        n_draws = sample.most_draws if self.n_samples else min(self._first_round(d) // _MASKS_A_DRAW, sample.most_draws)
        while True:
            design = sample.grown_to(n_draws)
            if n_draws == sample.most_draws or (excess := design.excess_variance()) <= 1:
                return design
            n_draws = min(int(n_draws * np.clip(1.1 * excess, _LEAST_GROWTH, _MOST_GROWTH)), sample.most_draws)
            if self._enumerates_at(_MASKS_A_DRAW * n_draws, game.features) and sample.can_afford_all():
                return self.limit(game)

    def limit(self, game: Game) -> Design:
        """Every mask against every row."""
        return EveryMaskDesign(game.features)

    def _first_round(self, n_features: int) -> int:
        return self.n_samples or max(_FIRST_QUERIES, _FIRST_QUERIES_A_FEATURE * n_features)

    def _enumerates_at(self, n_queries: int, features: Features) -> bool:
        """Exact values are worth twice the queries of a sample, and of the predictions before it."""
        n_queries += min(features.rows_per_mask, MAX_SCANNED_ROWS)
        return _cost_of_all(features) <= min(2 * n_queries, self.budget(len(features.names)))


def _cost_of_all(features: Features) -> int:
    return 2 ** len(features.names) * features.rows_per_mask


def _shares(features: Features) -> np.ndarray:
    weights = np.ones(features.rows_per_mask) if features.row_weights is None else features.row_weights
    return weights / weights.sum()


class EveryMaskDesign(Design):
    """Every mask against every row, each named, since a game's average stops at a sample of a large table."""

    def __init__(self, features: Features) -> None:
        self._exact = ExactDesign(len(features.names))
        self._shares = _shares(features)
        self.masks = np.repeat(self._exact.masks, features.rows_per_mask, axis=0)
        self.rows = np.tile(np.arange(features.rows_per_mask), len(self._exact.masks))

    def scores_only(self, values: np.ndarray, row_weights: np.ndarray | None = None) -> np.ndarray:
        shares = self._shares if row_weights is None else row_weights
        return self._exact.solve(values.reshape(-1, len(shares)) @ shares).values

    def solve(self, values: np.ndarray) -> Estimate:
        by_row = values.reshape(-1, len(self._shares))
        scores = self._exact.scores_by_game(by_row)
        return Estimate.exact(scores @ self._shares)._replace(
            baseline=float(by_row[0] @ self._shares),
            row_spread=scores.std(axis=1, ddof=1) if len(self._shares) > 1 else None,
        )


class _Opening(NamedTuple):
    """The masks before the draws: the whole input, then walks from nothing to everything."""

    masks: np.ndarray
    rows: np.ndarray
    n_wholes: int
    #: By (walk, feature): the step at which it is put in.
    turns: np.ndarray

    def moves(self, values: np.ndarray) -> np.ndarray:
        """For each feature, whether it changed the output by more than rounding. Without walks, any may have."""
        n_walks, d = self.turns.shape
        steps = np.diff(values[self.n_wholes : len(self.rows)].reshape(n_walks, d + 1))
        moved = np.abs(np.take_along_axis(steps, self.turns, axis=1)) > ROUND_OFF * np.abs(values).max()
        return moved.any(axis=0) | (n_walks == 0)


def _opening(d: int, n_wholes: int, walked_rows: np.ndarray, rng: np.random.Generator) -> _Opening:
    turns = rng.random((len(walked_rows), d)).argsort(axis=1)
    walks = turns[:, None] < np.arange(d + 1)[:, None]
    masks = np.concatenate([np.ones((n_wholes, d), bool), walks.reshape(-1, d)])
    return _Opening(masks, np.r_[np.zeros(n_wholes, int), np.repeat(walked_rows, d + 1)], n_wholes, turns)


class _Sample:
    """Draws that grow from round to round, with the clean game's values. For one seed, more draws extend fewer."""

    def __init__(self, game: Game, budget: int, seed: int) -> None:
        self._game = game
        self._budget = budget
        self._seed = seed
        d = game.n_features
        n_rows = game.features.rows_per_mask
        self._nothing_kept = np.full(n_rows, np.nan)
        is_scanned = n_rows <= min(budget // QUERIES_A_SCANNED_ROW, MAX_SCANNED_ROWS)
        if is_scanned:
            self._ask_rows(np.arange(n_rows))
        self._is_rare = _rare(game.features, self._nothing_kept if is_scanned else None)
        n_wholes = min(1 + budget // _QUERIES_A_WHOLE, _MOST_WHOLES) if game.predictor.is_random else 1
        n_walks = min(budget // (_QUERIES_A_STEP * (d + 1)), _WALKS[1])
        if n_walks < _WALKS[0] or game.predictor.is_random:
            n_walks = 0
        self._opening = _opening(d, n_wholes, _rows_in_turn(self._is_rare, n_walks, stream(seed, 0)), stream(seed, 4))
        spare = budget - len(self._opening.rows)
        self.most_draws = max((spare - n_rows) // _MASKS_A_DRAW, 0 if is_scanned else spare // (_MASKS_A_DRAW + 1))
        self._opening_values = game(self._opening.masks, self._opening.rows)
        self._values = np.empty(0)

    def can_afford_all(self) -> bool:
        spent = len(self._opening_values) + len(self._nothing_kept) + len(self._values)
        return spent + _cost_of_all(self._game.features) < self._budget

    def grown_to(self, n_draws: int) -> PairedDesign:
        design = PairedDesign(self._game.features, n_draws, self._opening, self._is_rare, self._seed)
        new = slice(design.first_pair + len(self._values), None)
        self._ask_rows(design.seen_rows)
        self._values = np.r_[self._values, self._game(design.masks[new], design.rows[new])]
        design.clean_values = np.r_[self._opening_values, self._nothing_kept[design.seen_rows], self._values]
        return design

    def _ask_rows(self, rows: np.ndarray) -> None:
        rows = rows[np.isnan(self._nothing_kept[rows])]
        self._nothing_kept[rows] = self._game(np.zeros((len(rows), self._game.n_features), bool), rows)


def _rare(features: Features, outputs: np.ndarray | None) -> np.ndarray:
    """The rows with a rare value or a far output, unless they are so many that a plain sample serves them as well."""
    is_rare = np.zeros(features.rows_per_mask, bool)
    if features.row_weights is not None or len(is_rare) <= _RARE_EVERY:
        return is_rare
    is_rare[features.rare_rows] = True
    if is_rare.mean() >= 1 / _RARE_EVERY:
        is_rare[:] = False
    if outputs is not None:
        is_rare |= np.abs(outputs - outputs.mean()) > _FAR_OUT * outputs.std()
    return is_rare


def _n_slots(is_rare: np.ndarray, d: int) -> int:
    """Enough for every row to have its turn equally often, if memory allows."""
    a_turn = math.ceil((~is_rare).sum() * _RARE_EVERY / (_RARE_EVERY - is_rare.any()))
    return min(a_turn * math.ceil(_MIN_SLOTS / a_turn), _MAX_CELLS // d)


def _rows_in_turn(is_rare: np.ndarray, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """No row comes twice before all of its stratum have come once."""
    shuffled = rng.permutation(len(is_rare))
    takes_rare = (np.arange(n_draws) % _RARE_EVERY == _RARE_EVERY - 1) & is_rare.any()
    rows = np.empty(n_draws, int)
    for stratum in (False, True):
        turns = takes_rare == stratum
        rows[turns] = np.resize(shuffled[is_rare[shuffled] == stratum], turns.sum())
    return rows


def _sizes(d: int, n_pairs: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread sizes of masks, and the Shapley kernel's weight on each over its chance.

    The chances lie between the kernel's, which suit a model of texts, and equal ones, which suit an additive model.
    """
    sizes = np.arange(1, max(d, 2))
    kernel = d / (sizes * np.maximum(d - sizes, 1))
    chances = np.sqrt(kernel) / np.sqrt(kernel).sum()
    drawn = np.searchsorted(chances.cumsum()[:-1], (rng.random() + _GOLDEN_RATIO * np.arange(n_pairs)) % 1)
    return sizes[drawn], (kernel / chances)[drawn]


def _without(is_ignored: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The ignored features score 0, and the others share what they had, so that the sum stays."""
    return np.where(is_ignored, 0, scores + scores[is_ignored].sum() / np.sum(~is_ignored))


class _ByRow(NamedTuple):
    """The scores against each row that was seen."""

    scores: np.ndarray
    #: Each feature's variance from row to row, less the part that the masks add.
    variance: np.ndarray


class PairedDesign(Design):
    """Rows of `masks`: the opening, nothing against each row seen, then each draw's two masks and their complements.

    A draw's first pair belongs to one fold and its second to the other. Draws are pooled in *slots*, each of one row,
    so that the arithmetic does not grow with their number. The two folds then give two independent estimates a slot.
    """

    rows: np.ndarray

    def __init__(self, features: Features, n_draws: int, opening: _Opening, is_rare: np.ndarray, seed: int) -> None:
        d = len(features.names)
        slot_rows = _rows_in_turn(is_rare, min(n_draws, _n_slots(is_rare, d)), stream(seed, 0))
        self.seen_rows, self._places, self._repeats = np.unique(slot_rows, return_inverse=True, return_counts=True)
        self._is_rare = is_rare & is_rare[slot_rows].any()
        self._shares = _shares(features)
        self._row_shares = self._shares_of_seen(self._shares)

        self._opening = opening
        self.first_pair = first_pair = len(opening.rows) + len(self.seen_rows)
        self.masks = np.zeros((first_pair + _MASKS_A_DRAW * n_draws, d), bool)
        self.masks[: len(opening.rows)] = opening.masks
        self.rows = np.r_[opening.rows, self.seen_rows, np.repeat(np.resize(slot_rows, n_draws), _MASKS_A_DRAW)]
        sizes, weights = _sizes(d, 2 * n_draws, stream(seed, 1))
        halves = self.masks[first_pair::2]
        np.less(np.arange(d), sizes[:, None], out=halves)
        stream(seed, 2).permuted(halves, axis=1, out=halves)
        np.logical_not(halves, out=self.masks[first_pair + 1 :: 2])
        pairs = Pairs(halves.reshape(n_draws, 2, d), sizes.reshape(-1, 2), weights.reshape(-1, 2), self._places)
        with one_thread():
            self._controls = Controls(pairs, features, self.seen_rows, stream(seed, 3))
        self._solved: tuple[np.ndarray, np.ndarray] | None = None

    def scores_only(self, values: np.ndarray, row_weights: np.ndarray | None = None) -> np.ndarray:
        by_fold = self._by_fold(values)
        scores = self._slot_shares @ by_fold.mean(axis=0)
        is_ignored = self._ignored(scores, by_fold, values)
        if row_weights is not None and row_weights[self.seen_rows].any():
            scores += self._shift(by_fold, row_weights)
        return _without(is_ignored, scores)

    def solve(self, values: np.ndarray) -> Estimate:
        by_fold = self._by_fold(values)
        d = self.masks.shape[1]
        scores = self._slot_shares @ by_fold.mean(axis=0)
        is_ignored = self._ignored(scores, by_fold, values)
        errors = self._errors(by_fold)
        dof = max(effective_count(np.einsum("ij,ij->i", errors, errors)) / 3, _MIN_DRAWS - 1)
        # An ignored feature's interval reaches the score that it would have had.
        parts = [errors.T, np.diag(np.hypot(self._unseen(values), is_ignored * scores / 2))]
        wholes = values[: self._opening.n_wholes]
        if len(wholes) > 1:  # A random model's noise at the two ends shifts all scores alike.
            noise = wholes.std(ddof=1) * np.sqrt(1 / len(wholes) + self._row_shares @ self._row_shares)
            parts.append(np.full((d, 1), noise / d))
        return Estimate(
            _without(is_ignored, scores),
            np.hstack(parts),
            dof,
            baseline=wholes.mean() - scores.sum(),
            row_spread=np.sqrt(self._by_row(by_fold).variance) * ~is_ignored if len(self._shares) > 1 else None,
        )

    def excess_variance(self) -> float:
        """How many times the variance of the clean game's scores is the one aimed at."""
        assert self.clean_values is not None
        by_fold = self._by_fold(self.clean_values)
        variance = np.square(self._errors(by_fold)).sum()
        size = np.square(self._slot_shares @ by_fold.mean(axis=0)).sum() - variance
        least_size = _LEAST_SIZE**2 * self._slot_shares @ np.square(by_fold[0]).sum(axis=1) / self.masks.shape[1]
        return variance / (RELATIVE_ERROR**2 * max(size, least_size)) if variance else 0.0

    def _unseen(self, values: np.ndarray) -> float:
        """A combination of values that no pair has met may still move the output as far as any that was seen."""
        return UNSEEN_JUMPS * np.ptp(values) / self._controls.pairs.sizes.size if len(self._shares) > 1 else 0.0

    def _ignored(self, scores: np.ndarray, by_fold: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The features that the model shows no sign of reading. Noise must not pass for their effect."""
        is_still = ~self._opening.moves(values)
        if not is_still.any():
            return is_still
        stderr = np.hypot(np.linalg.norm(self._errors(by_fold), axis=0), self._unseen(values))
        is_ignored = is_still & (np.abs(scores) <= _IGNORED_WITHIN * stderr)
        return is_ignored & ~is_ignored.all()

    def _shift(self, by_fold: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        """As large a move of the scores as other shares for the rows would cause."""
        by_row = self._by_row(by_fold)
        shift = (self._shares_of_seen(row_weights) - self._row_shares) @ by_row.scores
        # The masks' noise, and a sample of the rows, both move further than the whole table would.
        real_share = by_row.variance.sum() / (self._variance(by_row.scores, by_row.scores).sum() or 1)
        return shift * np.sqrt(min(real_share, 1) * len(self.seen_rows) / len(row_weights))

    @property
    def _slot_shares(self) -> np.ndarray:
        return (self._row_shares / self._repeats)[self._places]

    def _shares_of_seen(self, shares: np.ndarray) -> np.ndarray:
        """The rows seen stand for the rest of their stratum."""
        strata = self._is_rare[self.seen_rows].astype(int)
        seen = shares[self.seen_rows]
        scaled = seen * np.bincount(self._is_rare, shares)[strata] / np.bincount(strata, seen).clip(min=1e-300)[strata]
        return scaled / scaled.sum()

    def _by_fold(self, values: np.ndarray) -> np.ndarray:
        """Scores by (fold, slot, feature). The last ones are kept, since an audit weighs the same values many ways."""
        solved = self._solved
        if solved is None or not np.array_equal(solved[0], values):
            opening, nothing, pairs = np.split(values, [len(self._opening.rows), self.first_pair])
            whole = opening[: self._opening.n_wholes].mean()
            with one_thread():
                scores = self._controls.scores(whole, nothing, pairs.reshape(-1, 2, 2))
            solved = self._solved = values.copy(), scores
        return solved[1]

    def _errors(self, by_fold: np.ndarray) -> np.ndarray:
        """E, such that E'E is the covariance of the scores, by the formula for sampling in two stages."""
        shares = self._slot_shares[:, None]
        parts = []
        for stratum in np.unique(self._is_rare):
            slots = self._is_rare[self.seen_rows][self._places] == stratum
            seen_share = np.sum(self._is_rare[self.seen_rows] == stratum) / np.sum(self._is_rare == stratum)
            first, second = by_fold[:, slots]
            parts.append(np.sqrt(seen_share) * shares[slots] * (first - second) / 2)
            if seen_share < 1:
                means = (first + second) / 2
                deviations = means - means.mean(axis=0) if len(means) > 1 else means
                scale = np.sqrt((1 - seen_share) * len(means) / max(len(means) - 1, 1))
                parts.append(scale * shares[slots] * deviations)
        return np.concatenate(parts)

    def _by_row(self, by_fold: np.ndarray) -> _ByRow:
        order = np.argsort(self._places, kind="stable")
        sums = np.add.reduceat(by_fold[:, order], self._repeats.cumsum() - self._repeats, axis=1)
        first, second = sums / self._repeats[:, None]
        return _ByRow((first + second) / 2, self._variance(first, second).clip(min=0))

    def _variance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Each feature's covariance, over the rows seen, of two estimates."""
        shares = self._row_shares
        return shares @ ((first - shares @ first) * (second - shares @ second)) / (1 - shares @ shares or 1)
