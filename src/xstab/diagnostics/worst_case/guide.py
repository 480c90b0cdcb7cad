"""Which set of edits to explain next.

Each edit, and each pair of edits, is taken to add a shift to the scores. A Bayesian regression learns the shifts
from the sets that were explained, starting from cheap hints. The set with the greatest expected improvement comes next.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xstab._utils.seeds import stream
from xstab.diagnostics.faithfulness.curves import Removal
from xstab.diagnostics.worst_case.edits import Edits, EditSet, EditSpace
from xstab.game import Game

# A hint need only tell large effects from small ones.
_MOST_ROWS = 4
# Beyond this many edits, building their inputs takes longer than the hints are worth.
_MOST_EDITS = 2000
# An edit that did nothing under the few masks may still act under others.
_LEAST_ERROR = 0.2


class Hints(NamedTuple):
    """How each edit is expected to shift the scores, and the size of the error in that."""

    shifts: np.ndarray  # (edit, feature)
    errors: np.ndarray  # (edit,)


def hints_for(game: Game, edits: Edits, scores: np.ndarray, max_queries: int, seed: int) -> Hints:
    """Compare the edited game with the clean one, with the edited feature among all, none and half of the others."""
    owners = edits.space.owners
    shifts = np.zeros((len(owners), game.n_features))
    sizes = np.full(len(owners), np.nan)
    if edits.by_feature and game.features.can_remove:
        rng = stream(seed)
        half = rng.permutation(game.n_features) % 2 == 0
        contexts = np.array([np.ones_like(half), np.zeros_like(half), half, ~half])
        clean = Removal(game, _MOST_ROWS, rng)
        if len(contexts) * clean.queries_per_mask * (len(owners) + game.n_features) > max_queries:
            contexts = contexts[:2]  # Better a rough hint for every edit than none for some.
        affordable = min(max_queries // (len(contexts) * clean.queries_per_mask), _MOST_EDITS + game.n_features)
        clean_values: dict[int, np.ndarray] = {}
        for n_done, edit in enumerate(rng.permutation(len(owners)).tolist()):
            if n_done + len(clean_values) + 2 > affordable:
                break
            feature = owners[edit]
            masks = contexts | (np.arange(game.n_features) == feature)
            if feature not in clean_values:
                clean_values[feature] = clean(masks)
            edited = clean.of(replace(game, features=edits.apply(frozenset([edit]))))
            changes = edited(masks) - clean_values[feature]
            shifts[edit] = _shift(changes, feature, scores)
            sizes[edit] = np.sqrt(np.mean(changes**2))

    hinted = ~np.isnan(sizes)
    typical = sizes[hinted].mean() if hinted.any() else 0.0
    typical = typical or np.abs(scores).mean() or 1.0
    return Hints(shifts, np.where(hinted, sizes + _LEAST_ERROR * typical, typical))


def _shift(changes: np.ndarray, feature: int, scores: np.ndarray) -> np.ndarray:
    """The feature's score moves by the mean change. The others share what is left of the change in the output."""
    shares = np.abs(scores)
    shares[feature] = 0
    shift = (changes[0] - changes.mean()) * shares / (shares.sum() or 1)
    shift[feature] = changes.mean()
    return shift


# A space up to this size is weighed whole at each step. A larger one is climbed.
_WHOLE_SPACE = 2000
_CLIMBS = 3
_MOST_ADDITIONS = 128
_RANDOM_SETS = 32
# The expected improvement is a mean over draws, taken for the sets that look best on average.
_SHORTLIST = 96
_DRAWS = 16
_FEWEST_TO_TUNE = 12


class _Strength(NamedTuple):
    """The variance of what two edits do jointly, and of all that is left, as shares of that of single edits' shifts."""

    pairs: float
    rest: float


# From a tree's steps to a nearly additive model.
_STRENGTHS = [_Strength(pairs, rest) for pairs in (0.0, 0.02, 0.2) for rest in (0.3, 0.03, 0.003)]


class Guide:
    """`distance` takes scores, one row a candidate, and says how far each is from `clean`."""

    def __init__(
        self,
        space: EditSpace,
        clean: np.ndarray,
        hints: Hints,
        distance: Callable[[np.ndarray], np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self._space = space
        self._clean = np.nan_to_num(clean)
        self._hints = hints
        self._distance = distance
        self._rng = rng
        self._whole = list(space) if space.size <= _WHOLE_SPACE else None

    def suggest(self, explained: dict[EditSet, np.ndarray], refused: set[EditSet]) -> list[EditSet]:
        """Sets that are neither `explained` nor `refused`, the most promising first."""
        sets = list(explained)
        scores = np.nan_to_num(np.reshape(list(explained.values()), (len(sets), len(self._clean))))
        posterior = _Posterior(self._space.members(sets), scores - self._clean, self._hints)
        distances = self._distance(scores)
        leader = sets[int(distances.argmax())] if sets else frozenset()

        pool = self._whole or self._climb(leader, posterior)
        pool = [edits for edits in pool if edits not in explained and edits not in refused]
        if not pool:
            return []
        pool = [pool[i] for i in np.argsort(-self._expected(pool, posterior), kind="stable")]
        shortlist = pool[:_SHORTLIST]
        draws = self._clean + posterior.draw(self._space.members(shortlist), self._rng)
        outcomes = self._distance(draws.reshape(-1, len(self._clean))).reshape(_DRAWS, -1)
        gains = (outcomes - distances.max(initial=outcomes.min())).clip(min=0).mean(axis=0)
        return [shortlist[i] for i in np.lexsort((-outcomes.mean(axis=0), -gains))] + pool[_SHORTLIST:]

    def _expected(self, sets: list[EditSet], posterior: "_Posterior") -> np.ndarray:
        return self._distance(self._clean + posterior.mean(self._space.members(sets)))

    def _climb(self, start: EditSet, posterior: "_Posterior") -> list[EditSet]:
        """The sets met on the way up from the best so far, single edits, and random sets."""
        shifts = posterior.shifts
        sizes = np.linalg.norm(shifts, axis=1) * self._rng.exponential(size=len(shifts))  # Small ones get a chance too.
        additions = np.argsort(-sizes)[:_MOST_ADDITIONS].tolist()
        met = [frozenset([edit]) for edit in additions]
        met += [self._space.draw(self._rng) for _ in range(_RANDOM_SETS)]
        for _ in range(_CLIMBS):
            nearby = self._space.neighbours(start, additions, self._rng)
            start = nearby[int(self._expected(nearby, posterior).argmax())]
            met += nearby
        return list(dict.fromkeys(met))


class _Posterior:
    """The posterior of the changes, given the `changes` in the scores under the sets in `members`."""

    def __init__(self, members: np.ndarray, changes: np.ndarray, hints: Hints) -> None:
        self._members = members
        self._variances = hints.errors**2
        # The hints count as one more observation, of a scale of 1. Their scale need not be the explainer's.
        hinted = members @ hints.shifts
        weight = np.mean(np.sum(hints.shifts**2, axis=1)) or 1.0
        self._prior = hints.shifts * (np.sum(hinted * changes) + weight) / (np.sum(hinted**2) + weight)
        residuals = changes - members @ self._prior

        # The first few sets cannot tell how much the edits interact.
        strengths = _STRENGTHS if len(members) >= _FEWEST_TO_TUNE else _STRENGTHS[:1]
        self._strength = min(strengths, key=lambda strength: self._deviance(strength, residuals))
        self._inverse = np.linalg.inv(self._among_known(self._strength))
        self._weights = self._inverse @ residuals
        #: Each edit's shift, without what it does jointly with others.
        self.shifts = self._prior + (members * self._variances).T @ self._weights
        # How wrong the hints have been for each feature, again with one imagined observation.
        misfit = np.sum(residuals * self._weights, axis=0)
        self._scales = np.sqrt((misfit + 1 / changes.shape[1]) / (len(members) + 1))

    def mean(self, members: np.ndarray) -> np.ndarray:
        """The expected changes in the scores, by (set, feature)."""
        return members @ self._prior + self._covariance(members, self._strength) @ self._weights

    def draw(self, members: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Changes in the scores by (draw, set, feature). Each set's are right alone, not jointly with the others'."""
        shared = self._covariance(members, self._strength)
        prior = self._kernel(members @ self._variances, members @ self._variances**2, self._strength)
        variances = (prior - np.sum(shared @ self._inverse * shared, axis=1)).clip(min=0)
        variances += self._unlearnable(members, self._strength)
        noise = rng.standard_normal((_DRAWS, 1, len(self._scales))) * self._scales
        return self.mean(members) + np.sqrt(variances)[:, None] * noise

    def _deviance(self, strength: _Strength, residuals: np.ndarray) -> float:
        """Twice the negative log-likelihood, with each feature's scale fitted."""
        covariance = self._among_known(strength)
        misfits = np.sum(residuals * np.linalg.solve(covariance, residuals), axis=0)
        misfits = misfits[misfits > 0]
        return len(covariance) * np.log(misfits).sum() + len(misfits) * np.linalg.slogdet(covariance)[1]

    def _among_known(self, strength: _Strength) -> np.ndarray:
        return self._covariance(self._members, strength) + np.diag(self._unlearnable(self._members, strength))

    def _covariance(self, members: np.ndarray, strength: _Strength) -> np.ndarray:
        """Between each of `members` and each known set."""
        shared, squares = (members @ (self._members * self._variances**power).T for power in (1, 2))
        return self._kernel(shared, squares, strength)

    def _kernel(self, shared: np.ndarray, squares: np.ndarray, strength: _Strength) -> np.ndarray:
        """From the sums, over the edits that two sets share, of their variances and of the squares of those."""
        of_pairs = (shared**2 - squares) / (2 * self._variances.mean())
        return shared + strength.pairs * of_pairs

    def _unlearnable(self, members: np.ndarray, strength: _Strength) -> np.ndarray:
        """A single edit has no interaction. The floor keeps the regression well conditioned."""
        return np.where(members.sum(axis=1) > 1, strength.rest, 1e-6) * (members @ self._variances)
