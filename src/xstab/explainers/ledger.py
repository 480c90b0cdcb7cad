"""A game that remembers its values, and what each part of the background added to them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from xstab.explainers.design import scores_of
from xstab.explainers.protocol import Design
from xstab.game import Game, mask_keys

# Up to this many background rows, each is a group of its own in the jackknife.
_MAX_GROUPS = 100
_MIN_GROUPS = 10
_MAX_CELLS = 10**7


class OverBudget(Exception):
    """The masks would cost more queries than are left. None of them was asked."""


class _Page:
    """Rows of numbers by key. The keys of the first entry are worked out only if they are needed."""

    def __init__(self) -> None:
        self.masks: np.ndarray | None = None
        self.numbers = np.empty((0, 0))

    def places(self, masks: np.ndarray) -> np.ndarray:
        """Where each mask is, or -1."""
        if self.masks is None:
            return np.full(len(masks), -1)
        if masks is self.masks:
            return np.arange(len(masks))
        known = mask_keys(self.masks)
        wanted = mask_keys(masks)
        order = np.argsort(known)
        places = order[np.searchsorted(known, wanted, sorter=order).clip(max=len(known) - 1)]
        return np.where(known[places] == wanted, places, -1)

    def unknown(self, masks: np.ndarray) -> np.ndarray:
        """The place of the first of each of these masks that is not here."""
        missing = np.flatnonzero(self.places(masks) < 0)
        return missing[np.sort(np.unique(mask_keys(masks[missing]), return_index=True)[1])]

    def add(self, masks: np.ndarray, numbers: np.ndarray) -> None:
        self.numbers = numbers if self.masks is None else np.concatenate([self.numbers, numbers])
        self.masks = masks if self.masks is None else np.concatenate([self.masks, masks])


@dataclass(frozen=True, eq=False)
class Ledger(Game):
    """No mask is asked twice, whatever the predictor's cache holds, and no more than `max_queries` are made."""

    n_groups: int = 1
    max_queries: float = np.inf
    _averaged: _Page = field(default_factory=_Page, init=False)
    _single: _Page = field(default_factory=_Page, init=False)

    @classmethod
    def of(cls, game: Game, n_masks: float, max_queries: float = np.inf) -> Ledger:
        """`n_masks` is about how many will be asked, or NaN."""
        affordable = max(_MIN_GROUPS, _MAX_CELLS // np.nan_to_num(n_masks, nan=1))
        n_groups = int(min(game.features.rows_per_mask, _MAX_GROUPS, affordable))
        return cls(game.predictor, game.features, game.label, game.shortcut, n_groups, max_queries)

    def __call__(self, masks: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        page, keyed = self._page(masks, rows)
        if page.masks is None and self.max_queries == np.inf:
            page.add(keyed, self._numbers(masks, rows))
        elif len(new := page.unknown(keyed)):
            if self.queries_with(masks, rows) > self.max_queries:
                raise OverBudget
            page.add(keyed[new], self._numbers(masks[new], None if rows is None else rows[new]))
        return page.numbers[page.places(keyed), 0]

    def queries_with(self, masks: np.ndarray, rows: np.ndarray | None = None) -> int:
        """The most queries that all masks so far, and these, cost."""
        page, keyed = self._page(masks, rows)
        each = self.features.rows_per_mask
        spent = each * len(self._averaged.numbers) + len(self._single.numbers)
        return spent + len(page.unknown(keyed)) * (each if rows is None else 1)

    def baseline(self) -> float:
        """The value with nothing kept, if that was asked."""
        if self._averaged.masks is None:
            return np.nan
        (empty,) = np.nonzero(~self._averaged.masks.any(axis=1))
        return float(self._averaged.numbers[empty[0], 0]) if len(empty) else np.nan

    def background_stderr(self, design: Design) -> np.ndarray:
        """The jackknife over the background's rows, from the values that `design` already has."""
        if self.n_groups < 2 or self.features.row_weights is not None or design.rows is not None:
            return np.full(self.n_features, np.nan)  # Centres of clusters are no sample.
        without_each = self._averaged.numbers[self._averaged.places(design.masks), 1:]
        scores = [scores_of(design, values) for values in without_each.T]
        return np.sqrt((self.n_groups - 1) * np.var(scores, axis=0))

    def _page(self, masks: np.ndarray, rows: np.ndarray | None) -> tuple[_Page, np.ndarray]:
        if rows is None:
            return self._averaged, masks
        row_bits = rows[:, None] >> np.arange(self.features.rows_per_mask.bit_length()) & 1
        return self._single, np.c_[masks, row_bits.astype(bool)]

    def _numbers(self, masks: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        """For each mask its value, and then its value without each group of rows."""
        plain = Game(self.predictor, self.features, self.label, self.shortcut)
        if rows is not None or self.n_groups < 2:
            return plain(masks, rows)[:, None]
        n_rows = self.features.rows_per_mask
        is_kept = np.arange(n_rows)[:, None] % self.n_groups != np.arange(self.n_groups)
        shares = is_kept / is_kept.sum(axis=0)
        weights = self.features.row_weights
        return plain.summarised(masks, lambda by_row: np.c_[np.average(by_row, 1, weights), by_row @ shares])
