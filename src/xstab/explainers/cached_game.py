"""A game that remembers its values, and what each part of the background added to them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from xstab._utils.compiled import one_thread
from xstab._utils.seeds import scramble
from xstab.explainers.design import UNSEEN_JUMPS, scores_by_game, solve
from xstab.explainers.protocol import Design, Estimate
from xstab.game import Game, queries_per_mask

# Up to this many background rows, each is a group of its own in the jackknife. Many masks get fewer groups.
_MAX_GROUPS = 100
_MIN_GROUPS = 10
_MAX_CELLS = 10**7


class OverBudget(Exception):
    """The masks would cost more queries than are left. None of them was asked."""


class Jackknife:
    """How a game's scores depend on the background rows that it averages over, found at no query.

    `n_masks` is about how many masks will be asked, or NaN.
    """

    def __init__(self, game: Game, n_masks: float) -> None:
        self._n_rows = queries_per_mask(game.features)
        self._weights = game.averaged.row_weights
        self._unseen_share = 1 - self._n_rows / max(game.features.rows_per_mask, 1)
        affordable = max(_MIN_GROUPS, _MAX_CELLS // np.nan_to_num(n_masks, nan=1))
        self._n_groups = int(min(self._n_rows, _MAX_GROUPS, affordable))
        is_kept = np.arange(self._n_rows)[:, None] % self._n_groups != np.arange(self._n_groups)
        self._shares = is_kept if self._weights is None else is_kept * self._weights[:, None]
        self._shares = self._shares / self._shares.sum(axis=0).clip(min=np.finfo(float).tiny)

    @one_thread()
    def summary(self, by_row: np.ndarray) -> np.ndarray:
        """For each mask: its value, its outputs' range if they are a sample, and its value without each group."""
        reach = np.ptp(by_row, axis=1) if self._unseen_share else np.zeros(len(by_row))
        return np.column_stack([np.average(by_row, 1, self._weights), reach, by_row @ self._shares])

    def estimate(self, design: Design, summary: np.ndarray, *, with_spread: bool = True) -> Estimate:
        """If the game averages over a sample of a large background, the errors cover that sample too."""
        values, reach, without_each = summary[:, 0], summary[:, 1], summary[:, 2:]
        estimate = solve(design, values)
        empty = np.argmin(design.masks.any(axis=1)) if design.masks[0].any() else 0
        if np.isnan(estimate.baseline) and not design.masks[empty].any():
            estimate = estimate._replace(baseline=float(values[empty]))
        if self._n_groups < 2 or not (with_spread or self._unseen_share):
            return estimate
        scores = scores_by_game(design, without_each)
        deviations = (scores - scores.mean(axis=1, keepdims=True)) * np.sqrt(1 - 1 / self._n_groups)
        estimate = estimate._replace(row_spread=np.linalg.norm(deviations, axis=1) * np.sqrt(self._n_rows))
        if not self._unseen_share:
            return estimate
        unseen = UNSEEN_JUMPS * reach.max() / self._n_rows * np.eye(len(scores))
        factor = np.hstack([estimate.factor, np.sqrt(self._unseen_share) * np.hstack([deviations, unseen])])
        return estimate._replace(factor=factor, dof=min(estimate.dof, self._n_groups - 1))


def never_exact_if_random(game: Game, estimate: Estimate) -> Estimate:
    """All the masks of a random model give one draw of its scores, whose error is unknown."""
    return estimate.with_unknown_errors() if game.predictor.is_random and not estimate.factor.any() else estimate


class _Store:
    """Rows of numbers, by key."""

    def __init__(self) -> None:
        self.keys = np.empty(0, np.uint64)
        self.numbers = np.empty((0, 0))

    def unknown(self, keys: np.ndarray) -> np.ndarray:
        """The place of the first of each of these keys that is not here."""
        distinct, first = np.unique(keys, return_index=True)
        return np.sort(first[~np.isin(distinct, self.keys, assume_unique=True)])

    def add(self, keys: np.ndarray, numbers: np.ndarray) -> None:
        keys = np.concatenate([self.keys, keys])
        order = np.argsort(keys)
        self.numbers = np.concatenate([self.numbers.reshape(-1, numbers.shape[1]), numbers])[order]
        self.keys = keys[order]

    def __getitem__(self, keys: np.ndarray) -> np.ndarray:
        return self.numbers[np.searchsorted(self.keys, keys)]


def _keys(masks: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    """A 64-bit digest of each mask and its row, which sorts far faster than the mask."""
    packed = np.packbits(masks, axis=1)
    words = np.ascontiguousarray(np.pad(packed, [(0, 0), (0, -packed.shape[1] % 8)])).view(np.uint64)
    keys = scramble(np.zeros(len(masks), np.uint64) if rows is None else rows.astype(np.uint64))
    for column in words.T:
        keys = scramble(keys ^ column) + np.uint64(1)
    return keys


@dataclass(frozen=True, eq=False, kw_only=True)
class CachedGame(Game):
    """No mask is asked twice, whatever the predictor's cache holds, and no more than `max_queries` are made."""

    jackknife: Jackknife
    max_queries: float
    _averages: _Store = field(default_factory=_Store, init=False)
    _singles: _Store = field(default_factory=_Store, init=False)

    @classmethod
    def of(cls, game: Game, n_masks: float, max_queries: float = np.inf) -> CachedGame:
        jackknife = Jackknife(game, n_masks)
        return cls(
            game.predictor, game.features, game.label, game.shortcut, jackknife=jackknife, max_queries=max_queries
        )

    def __call__(self, masks: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        return self._numbers(masks, rows)[:, 0] if len(masks) else np.empty(0)

    def estimate(self, design: Design, *, with_spread: bool = True) -> Estimate:
        numbers = self._numbers(design.masks, design.rows)
        if design.rows is not None:
            return never_exact_if_random(self, solve(design, numbers[:, 0]))
        return never_exact_if_random(self, self.jackknife.estimate(design, numbers, with_spread=with_spread))

    def queries_with(self, masks: np.ndarray, rows: np.ndarray | None = None) -> int:
        """The most queries that all masks so far, and these, cost."""
        return self._cost(len(self._store(rows).unknown(_keys(masks, rows))), rows)

    def _store(self, rows: np.ndarray | None) -> _Store:
        return self._averages if rows is None else self._singles

    def _cost(self, n_new: int, rows: np.ndarray | None) -> int:
        each = queries_per_mask(self.features)
        return each * len(self._averages.keys) + len(self._singles.keys) + n_new * (each if rows is None else 1)

    def _numbers(self, masks: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        store = self._store(rows)
        keys = _keys(masks, rows)
        if self.predictor.is_random and not len(store.keys) and self.max_queries == np.inf:
            numbers = self._asked(masks, rows)  # A mask that comes twice in a design gets two answers.
            first = store.unknown(keys)
            store.add(keys[first], numbers[first])
            return numbers
        if len(new := store.unknown(keys)):
            if self._cost(len(new), rows) > self.max_queries:
                raise OverBudget
            store.add(keys[new], self._asked(masks[new], None if rows is None else rows[new]))
        return store[keys]

    def _asked(self, masks: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        if rows is None:
            return self.summarised(masks, self.jackknife.summary)
        return super().__call__(masks, rows)[:, None]
