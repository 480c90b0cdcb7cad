"""The designs of growing size that an explainer is certified on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xstab._seeds import stream
from xstab.explainers.design import fewest_masks_for_errors, largest_budget, solve
from xstab.explainers.ledger import Ledger, OverBudget
from xstab.explainers.protocol import Design, Estimate, Explainer, OffersDesign, Refinable
from xstab.features import Features

_DEFAULT_MASKS = 4000
_DEFAULT_ROWS = 100  # What each of those masks may cost, for an explainer that samples the background.
# A smaller round misses so many rules that it could not end the search.
_FIRST_MASKS = 256
_FIRST_MASKS_A_FEATURE = 10
_MIN_WALKS = 20  # With fewer, errors are estimated too poorly to test with.
_MIN_REPLICATES = 8
_MAX_ATTEMPTS = 8
_SPARE_SHARE = 0.02  # Of a round, that may stay unspent.


def default_cap(explainer: Explainer, features: Features) -> int:
    d = len(features.names)
    n_masks = max(_DEFAULT_MASKS, min(20 * d, largest_budget(d)))
    if not explainer.averages_background:
        return int(max(n_masks * min(features.rows_per_mask, _DEFAULT_ROWS), explainer.cost(features)))
    own = explainer.budget(d) if getattr(explainer, "n_samples", True) else 0
    return int(np.fmax(n_masks, own)) * max(features.rows_per_mask, 1)


def rounds_for(explainer: Explainer, ledger: Ledger, seed: int) -> Refining | Replicating:
    if isinstance(explainer, Refinable):
        return Refining(explainer, ledger, seed)
    assert isinstance(explainer, OffersDesign)
    return Replicating(explainer, ledger, seed)


class TooFewQueries(Exception):
    """Its argument is the least number of queries that would do."""


def _doubling(first: int, most: int) -> list[int]:
    sizes = []
    size = first
    while 1.5 * size < most:  # A last round that added little would waste its share of the risk.
        sizes.append(size)
        size *= 2
    return [*sizes, most]


class Refining:
    """Each round has a larger budget, and reuses the masks of the earlier ones."""

    def __init__(self, explainer: Refinable, ledger: Ledger, seed: int) -> None:
        self._explainer = explainer
        self._ledger = ledger
        self._seed = seed
        d = ledger.n_features
        n_rows = ledger.features.rows_per_mask
        averages_background = explainer.averages_background
        self._each = n_rows if averages_background else 1
        self._n_all = 2**d * n_rows // self._each
        least = min(self._n_all, fewest_masks_for_errors(d) if averages_background else _MIN_WALKS * 2 * d)
        most = int(min(ledger.max_queries // self._each, self._n_all, largest_budget(d)))
        if ledger.max_queries < least * self._each:
            raise TooFewQueries(least * self._each)
        first_masks = max(_FIRST_MASKS, _FIRST_MASKS_A_FEATURE * d)
        first = explainer.n_samples or first_masks * (1 if averages_background else min(n_rows, _DEFAULT_ROWS))
        self.sizes = _doubling(max(least, first), most)

    def design(self, size: int) -> Design:
        """About the largest design that keeps the distinct masks of all rounds within `size`.

        Repeated masks are free, so samplers that repeat get more samples.
        """
        d = self._ledger.n_features
        if size == self._n_all:
            return self._explainer.limit(self._ledger)
        best = None
        n_samples = size
        for attempt in range(size):
            try:
                design = self._explainer.refined(self._ledger, n_samples, stream(self._seed))
                spare = size - self._ledger.queries_with(design.masks, design.rows) // self._each
            except OverBudget:  # It chose masks by querying, and did not reuse the earlier ones.
                n_samples = int(0.75 * n_samples)
                continue
            best = design if spare >= 0 else best
            if best is not None and (spare <= max(_SPARE_SHARE * size, 2 * d) or attempt >= _MAX_ATTEMPTS):
                break
            n_samples = min(n_samples + spare, largest_budget(d))
        assert best is not None
        return best


class Replicating:
    """For an explainer whose budget is its own affair: each round averages more runs, with new seeds."""

    def __init__(self, explainer: OffersDesign, ledger: Ledger, seed: int) -> None:
        self._explainer = explainer
        self._ledger = ledger
        self._seed = seed
        try:
            self._runs = [explainer.design_for(ledger, stream(seed))]
        except OverBudget:
            raise TooFewQueries(int(ledger.max_queries) + 1) from None
        first = self._runs[0]
        cost = len(first.masks) * (ledger.features.rows_per_mask if first.rows is None else 1)
        if cost > ledger.max_queries:
            raise TooFewQueries(cost)
        most = int(ledger.max_queries // cost)
        self.sizes = [1] if most < _MIN_REPLICATES or self._repeats() else _doubling(_MIN_REPLICATES, most)

    def design(self, size: int) -> Design:
        for run in range(len(self._runs), size):
            self._runs.append(self._explainer.design_for(self._ledger, stream(self._seed, run)))
        return self._runs[0] if size == 1 else _Mean(self._runs[:size])

    def _repeats(self) -> bool:
        """Whether another seed asks the same, so that the spread of runs says nothing."""
        first = self._runs[0]
        self.design(2)
        second = self._runs[1]
        return np.array_equal(first.masks, second.masks) and np.array_equal(first.rows, second.rows)  # type: ignore[arg-type]


class _Mean(Design):
    """The mean of independent runs, with errors from their spread."""

    def __init__(self, runs: Sequence[Design]) -> None:
        self._runs = runs
        self.masks = np.concatenate([run.masks for run in runs])
        rows = [run.rows for run in runs if run.rows is not None]
        self.rows = np.concatenate(rows) if rows else None

    def solve(self, values: np.ndarray) -> Estimate:
        n = len(self._runs)
        parts = np.split(values, np.cumsum([len(run.masks) for run in self._runs])[:-1])
        scores = np.array([solve(run, part).values for run, part in zip(self._runs, parts, strict=True)])
        mean = scores.mean(axis=0)
        return Estimate(mean, (scores - mean).T / np.sqrt(n * (n - 1)), n - 1)
