"""Control variates: additive models that mimic the real one, and whose Shapley values cost no query.

One model is of the output, and one of its log-odds. In both, a feature's effect depends on the background row's value.
Each fold of the sample is compared with models fitted to the other, so a poor fit saves little and biases nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.linalg import lsqr

from xstab._utils.tables import Cells, columns_of
from xstab.features import Features

_MIN_DRAWS = 40  # With fewer, the controls' weights would fit the noise.
_DRAWS_A_TERM = 16  # The fit's noise then adds about a sixteenth to the variance.
_MAX_TERMS_A_COLUMN = 10
# With so many draws a feature, a row is best fitted by itself. Past the second, more would save next to nothing.
_LEAST_DRAWS_AN_EFFECT = 3
_MOST_DRAWS_AN_EFFECT = 30
_RIDGE = 1e-6
# Draws times terms. Between these, the fit gets about as much arithmetic as the masks take.
_FITTED_CELLS = (5 * 10**5, 4 * 10**7)
# The terms are all but orthogonal, so each step cuts the distance to the least-squares fit about threefold.
_N_STEPS = 5
# A steep model needs some thousand orders of the features for a few percent. They cost no query, so a small sample gets
# more of them than it has draws, up to these cells. Beyond, an order says as much as many masks, and few keep up.
_EARLY_ORDERS_A_DRAW = 1.3
_EARLY_CELLS = 2 * 10**5
_DRAWS_AN_ORDER = 8
_LEAST_CHANCE = 1e-15  # Keeps the log-odds of 0 and 1 finite.


@dataclass(frozen=True, eq=False)
class Pairs:
    """One mask of each complementary pair, by (draw, fold)."""

    halves: np.ndarray
    sizes: np.ndarray
    #: The Shapley kernel's weight on the size, over its chance.
    weights: np.ndarray
    #: For each slot, its row's place among the rows seen. Draw i falls in slot ``i % len(slot_rows)``.
    slot_rows: np.ndarray

    @property
    def n_draws(self) -> int:
        return len(self.halves)

    @cached_property
    def kept(self) -> np.ndarray:
        """The share of the features that each mask keeps."""
        return self.sizes / self.halves.shape[2]

    @cached_property
    def rows(self) -> np.ndarray:
        return np.resize(self.slot_rows, self.n_draws)

    def centred(self, draws: slice | np.ndarray, fold: int) -> np.ndarray:
        return self.halves[draws, fold] - self.kept[draws, fold, None].astype(np.float32)

    def blocks(self) -> Iterator[tuple[slice, slice]]:
        """Some draws at a time, and the slots that they fall in."""
        n_slots = len(self.slot_rows)
        for start in range(0, self.n_draws, n_slots):
            yield slice(start, start + n_slots), slice(min(n_slots, self.n_draws - start))

    def gaps(self, whole: float, nothing: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Half of each pair's gap, less what equal scores would explain. `nothing` is by row seen."""
        return (values[..., 0] - values[..., 1]) / 2 - (self.kept - 0.5) * (whole - nothing[self.rows, None])


class _Control(NamedTuple):
    """Several games with known scores, which differ only by a factor that depends on the mask's size."""

    #: By (draw, fold, game).
    gaps: np.ndarray
    #: By (fold, slot, feature): the scores less their mean, for a factor of 1.
    scores: np.ndarray
    #: For each game, its factor's mean over the sizes.
    factors: np.ndarray


class Controls:
    """From the values of `pairs` to scores. The models are fitted anew to each game, so they follow a perturbed one."""

    def __init__(self, pairs: Pairs, features: Features, seen_rows: np.ndarray, rng: np.random.Generator) -> None:
        self.pairs = pairs
        d = pairs.halves.shape[2]
        self._regression = _regression_for(pairs, features, seen_rows)
        n_slots = len(pairs.slot_rows)
        n_early = min(_EARLY_ORDERS_A_DRAW * pairs.n_draws, _EARLY_CELLS / d)
        n_orders = math.ceil((n_early + pairs.n_draws / _DRAWS_AN_ORDER) / n_slots)
        places = np.arange(2 * n_slots * d, dtype=np.int32).reshape(2, n_slots, d)
        #: Orders of the features for each fold and slot, along which the model of the log-odds is evaluated.
        self._orders = [rng.permuted(places, axis=2) for _ in range(n_orders)]

    def scores(self, whole: float, nothing: np.ndarray, values: np.ndarray) -> np.ndarray:
        """By (fold, slot, feature), from the `values` by (draw, fold, side)."""
        pairs = self.pairs
        d = pairs.halves.shape[2]
        gaps = pairs.gaps(whole, nothing, values)
        scores = np.empty((2, len(pairs.slot_rows), d))
        scores[:] = (whole - nothing[pairs.slot_rows, None]) / d
        if self._regression is not None and gaps.any():
            controls = [self._by_size(whole - nothing), self._linear(gaps)]
            outputs = np.r_[whole, nothing, values.ravel()]
            if outputs.min() >= 0 and outputs.max() <= 1:
                controls.append(self._logistic(_log_odds(whole), _log_odds(nothing), _log_odds(values)))
            for control, weights in zip(controls, _weights(controls, gaps, pairs), strict=True):
                gaps -= control.gaps @ weights
                scores += control.scores * (control.factors @ weights)
        return scores + self._sampled(gaps)

    def _sampled(self, gaps: np.ndarray) -> np.ndarray:
        """Each slot's plain estimate from its gaps."""
        pairs = self.pairs
        sums = np.zeros(self._orders[0].shape, np.float32)
        counts = np.zeros((len(pairs.slot_rows), 1))
        unit = np.abs(gaps).max() or 1.0
        weighted = (gaps / unit * pairs.weights).astype(np.float32)
        for draws, slots in pairs.blocks():
            counts[slots] += 1
            sums[:, slots] += (pairs.halves[draws] * weighted[draws, :, None]).swapaxes(0, 1)
        return _centred(sums * (unit / counts))

    def _by_size(self, totals: np.ndarray) -> _Control:
        """Games that only count the features kept, and so score them all alike."""
        kept = np.linspace(0, 1, self.pairs.halves.shape[2] + 1)
        bends = np.c_[np.sqrt(kept) - np.sqrt(1 - kept), kept - 0.5, (kept - 0.5) ** 3][self.pairs.sizes]
        gaps = np.concatenate([bends, bends * totals[self.pairs.rows, None, None]], axis=2)
        return _Control(gaps, np.zeros(1), np.zeros(gaps.shape[2]))

    def _linear(self, gaps: np.ndarray) -> _Control:
        """An additive model whose slope may change with the mask's size, as it does where a text is normalised."""
        effects, fitted = self._fit(gaps)
        d = effects.shape[2]
        factors = _size_factors(np.arange(1, d) / d)
        return _Control(fitted[..., None] * factors[self.pairs.sizes - 1], effects, factors.mean(axis=0))

    def _logistic(self, whole: np.ndarray, nothing: np.ndarray, values: np.ndarray) -> _Control:
        """An additive model of the log-odds, which all three arguments are."""
        pairs = self.pairs
        effects, fitted = self._fit(pairs.gaps(float(whole), nothing, values))
        middle = (whole + nothing[pairs.rows, None]) / 2
        reach = fitted + (pairs.kept - 0.5) * (whole - nothing[pairs.rows, None])
        mimicked = special.expit(np.stack([middle + reach, middle - reach], axis=2))
        gaps = pairs.gaps(special.expit(whole), special.expit(nothing), mimicked)
        starts = nothing[pairs.slot_rows, None]
        effects = (effects + (whole - starts) / effects.shape[2]).astype(np.float32)
        steps = sum(_steps(effects, starts.astype(np.float32), places) for places in self._orders)
        return _Control(gaps[..., None], _centred(np.asarray(steps / np.float64(len(self._orders)))), np.ones(1))

    def _fit(self, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Effects by (fold, slot, feature) that sum to 0, each fold's from the other, and the gaps that they give."""
        assert self._regression is not None
        pairs = self.pairs
        unit = np.abs(gaps).max() or 1.0  # The fit is in single precision, whose range is narrow.
        by_row = np.stack([self._regression.effects(gaps / unit, 1 - fold) for fold in (0, 1)], dtype=float)
        effects = _centred(unit * by_row).take(pairs.slot_rows, axis=1)
        fitted = np.empty_like(gaps)
        for draws, slots in pairs.blocks():
            fitted[draws] = np.einsum("ifj,fij->if", pairs.halves[draws], effects[:, slots])
        return effects, fitted


def _log_odds(chances: float | np.ndarray) -> np.ndarray:
    return special.logit(np.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE))


def _size_factors(kept: np.ndarray) -> np.ndarray:
    balance = 4 * kept * (1 - kept)
    return np.stack([np.ones_like(kept), balance, 1 / np.sqrt(balance)], axis=1)


def _centred(scores: np.ndarray) -> np.ndarray:
    d = scores.shape[-1]
    return scores - (scores @ np.full(d, 1 / d))[..., None]


def _steps(effects: np.ndarray, starts: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each feature's step in probability as the `effects` are added to the log-odds, in an order and in its reverse."""
    sums = np.zeros((*places.shape[:2], places.shape[2] + 1), effects.dtype)
    np.cumsum(effects.take(places) / 2, axis=2, out=sums[..., 1:])
    # The logistic function is (1 + tanh(x / 2)) / 2, and NumPy's tanh is several times as fast.
    both_ways = np.tanh(starts / 2 + sums) - np.tanh(starts / 2 + sums[..., -1:] - sums)
    steps = np.empty_like(effects)
    steps.put(places, np.diff(both_ways) / 4)
    return steps


def _weights(controls: list[_Control], gaps: np.ndarray, pairs: Pairs) -> list[np.ndarray]:
    """For each control, the weights of its games that leave the scores the least variance."""
    exposure = (pairs.weights * np.sqrt(pairs.kept * (1 - pairs.kept))).ravel()
    columns = np.concatenate([control.gaps for control in controls], axis=2).reshape(len(exposure), -1)
    columns *= exposure[:, None]
    gram = columns.T @ columns
    norms = np.sqrt(gram.diagonal()) + np.finfo(float).tiny ** 0.5
    moments = columns.T @ (gaps.ravel() * exposure) / norms
    weights = np.linalg.lstsq(gram / norms / norms[:, None], moments, rcond=1e-9)[0] / norms
    return np.split(weights, np.cumsum([len(control.factors) for control in controls[:-1]]))


def _regression_for(pairs: Pairs, features: Features, seen_rows: np.ndarray) -> _ByRow | _ByValue | None:
    d = pairs.halves.shape[2]
    if pairs.n_draws < _MIN_DRAWS or d == 1:
        return None
    a_row = min(np.bincount(pairs.rows).min(), _FITTED_CELLS[1] // (d * len(seen_rows)), _MOST_DRAWS_AN_EFFECT * d)
    return _ByRow(pairs, a_row) if a_row >= _LEAST_DRAWS_AN_EFFECT * d else _ByValue(pairs, features, seen_rows)


class _ByRow:
    """A regression of the gaps for each background row by itself, on the first `n_draws` of its draws."""

    def __init__(self, pairs: Pairs, n_draws: int) -> None:
        counts = np.bincount(pairs.rows)
        self._draws = np.argsort(pairs.rows, kind="stable")[(counts.cumsum() - counts)[:, None] + np.arange(n_draws)]
        self._scales = np.sqrt(pairs.weights[self._draws], dtype=np.float32)
        self._matrices = [pairs.centred(self._draws, fold) * self._scales[..., [fold]] for fold in (0, 1)]
        d = pairs.halves.shape[2]
        # Centred masks say nothing of the effects' sum, so the first term fixes it. The second bounds a poor draw.
        fixed = n_draws * (1 / d + _RIDGE * np.eye(d))
        self._inverses = [np.linalg.inv(matrix.swapaxes(1, 2) @ matrix + fixed) for matrix in self._matrices]

    def effects(self, gaps: np.ndarray, fold: int) -> np.ndarray:
        """By (row seen, feature), from one fold's gaps."""
        targets = (gaps[self._draws, fold] * self._scales[..., fold]).astype(np.float32)
        return (targets[:, None] @ self._matrices[fold] @ self._inverses[fold])[:, 0]


class _ByValue:
    """One regression of the gaps for all rows, on basis functions of each feature's values in the background."""

    def __init__(self, pairs: Pairs, features: Features, seen_rows: np.ndarray) -> None:
        d = pairs.halves.shape[2]
        columns = _columns(features, seen_rows) or [[] for _ in range(d)]
        n_cells = int(np.clip(2 * pairs.n_draws * d, *_FITTED_CELLS))
        affordable = min(pairs.n_draws / _DRAWS_A_TERM, np.sqrt(n_cells / _DRAWS_A_TERM))
        n_a_column = int(np.clip(affordable / max(sum(map(len, columns)), 1), 2, _MAX_TERMS_A_COLUMN))
        shares = np.bincount(pairs.slot_rows) / len(pairs.slot_rows)
        bases = [_orthonormal([_basis(column, n_a_column) for column in group], shares) for group in columns]
        counts = np.array([basis.shape[1] for basis in bases])
        basis = np.hstack(bases, dtype=np.float32)
        self._basis = np.ascontiguousarray(basis.T)
        self._bounds = np.r_[0, counts.cumsum()]
        self._fitted = slice(n_cells // counts.sum())
        self._scales = np.sqrt(pairs.weights[self._fitted], dtype=np.float32)
        self._matrices = [
            np.repeat(pairs.centred(self._fitted, fold) * self._scales[:, [fold]], counts, axis=1) for fold in (0, 1)
        ]
        for matrix in self._matrices:
            matrix *= basis[pairs.rows[self._fitted]]

    def effects(self, gaps: np.ndarray, fold: int) -> np.ndarray:
        """By (row seen, feature), from one fold's gaps."""
        targets = (gaps[self._fitted, fold] * self._scales[:, fold]).astype(np.float32)
        fit = lsqr(self._matrices[fold], targets, atol=0, btol=0, iter_lim=_N_STEPS)[0]
        by_feature = sparse.csr_array((fit.astype(np.float32), np.arange(len(fit)), self._bounds))
        return (by_feature @ self._basis).T


def _columns(features: Features, rows: np.ndarray) -> list[list[np.ndarray]] | None:
    """For each feature of a table row, its columns of the background. Labels are coded by their rank in frequency."""
    if features.columns_of is None or features.background is None or len(rows) == 1:
        return None
    table = pd.DataFrame(features.background.take(rows, axis=0)).infer_objects()
    columns = dict(zip(table.columns, map(_as_numbers, columns_of(table)), strict=True))
    return [[columns[label] for label in labels] for labels in features.columns_of]


def _as_numbers(cells: Cells) -> np.ndarray:
    if cells.dtype.kind in "biuf":
        return cells.astype(float) if isinstance(cells, np.ndarray) else cells.to_numpy(float, na_value=np.nan)
    codes, _ = pd.factorize(pd.Series(cells).astype(str), use_na_sentinel=False)
    return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]


def _basis(column: np.ndarray, n_terms: int) -> np.ndarray:
    """For numbers, ramps between quantiles and a flag for a gap. For labels, a flag for each of the most frequent."""
    if column.dtype.kind == "i":
        return column[:, None] == np.arange(min(2 * n_terms, column.max()))
    is_known = np.isfinite(column)
    known = np.sort(column[is_known]) if is_known.any() else np.zeros(1)
    knots = np.unique(known[np.linspace(0, len(known) - 1, n_terms).astype(int)])
    ramps = ((np.where(is_known, column, knots[0])[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    return np.column_stack([ramps, ~is_known])


def _orthonormal(parts: list[np.ndarray], shares: np.ndarray) -> np.ndarray:
    """A basis of these functions and the constant, orthonormal over the rows as they are drawn."""
    functions = np.column_stack([np.ones(len(shares)), *parts])
    variances, axes = np.linalg.eigh((functions.T * shares) @ functions)
    is_real = variances > 1e-10 * variances[-1]
    return functions @ (axes[:, is_real] / np.sqrt(variances[is_real]))
