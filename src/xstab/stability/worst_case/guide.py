"""Which set of edits to explain next.

Each edit is taken to add its own shift to the scores. A Bayesian linear regression learns the shifts from the sets
that were explained, starting from cheap hints, and the set with the greatest expected improvement comes next.
"""

from collections.abc import Callable

import numpy as np

from xstab.stability.worst_case.hints import Hints
from xstab.stability.worst_case.space import EditSet, EditSpace

# A space up to this size is weighed whole at each step. A larger one is climbed.
_WHOLE_SPACE = 2000
_CLIMBS = 3
_MOST_ADDITIONS = 128
_RANDOM_SETS = 32
# The expected improvement is a mean over draws, taken for the sets that look best on average.
_SHORTLIST = 96
_DRAWS = 16
# The variance of what edits do jointly, as a share of that of their own shifts.
_INTERACTION = 0.3


class Guide:
    """`damage` takes scores, one row a candidate, and says how far each is from `clean`."""

    def __init__(
        self,
        space: EditSpace,
        clean: np.ndarray,
        hints: Hints,
        damage: Callable[[np.ndarray], np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self._space = space
        self._clean = np.nan_to_num(clean)
        self._hints = hints
        self._damage = damage
        self._rng = rng
        self._whole = list(space) if space.size <= _WHOLE_SPACE else None

    def suggest(self, explained: dict[EditSet, np.ndarray], refused: set[EditSet]) -> list[EditSet]:
        """Sets that are neither `explained` nor `refused`, the most promising first."""
        sets = list(explained)
        scores = np.nan_to_num(np.reshape(list(explained.values()), (len(sets), len(self._clean))))
        belief = _Belief(self._space.members(sets), scores - self._clean, self._hints)
        damages = self._damage(scores)
        leader = sets[int(damages.argmax())] if sets else frozenset()

        pool = self._whole or self._climb(leader, belief.shifts)
        pool = [edits for edits in pool if edits not in explained and edits not in refused]
        if not pool:
            return []
        pool = [pool[i] for i in np.argsort(-self._expected(pool, belief.shifts), kind="stable")]
        shortlist = pool[:_SHORTLIST]
        draws = self._clean + belief.draw(self._space.members(shortlist), self._rng)
        outcomes = self._damage(draws.reshape(-1, len(self._clean))).reshape(_DRAWS, -1)
        gains = (outcomes - damages.max(initial=outcomes.min())).clip(min=0).mean(axis=0)
        return [shortlist[i] for i in np.lexsort((-outcomes.mean(axis=0), -gains))] + pool[_SHORTLIST:]

    def _expected(self, sets: list[EditSet], shifts: np.ndarray) -> np.ndarray:
        return self._damage(self._clean + self._space.members(sets) @ shifts)

    def _climb(self, start: EditSet, shifts: np.ndarray) -> list[EditSet]:
        """The sets met on the way up from the best so far, single edits, and random sets."""
        sizes = np.linalg.norm(shifts, axis=1) * self._rng.exponential(size=len(shifts))  # Small ones get a chance too.
        additions = np.argsort(-sizes)[:_MOST_ADDITIONS].tolist()
        met = [frozenset([edit]) for edit in additions]
        met += [self._space.draw(self._rng) for _ in range(_RANDOM_SETS)]
        for _ in range(_CLIMBS):
            nearby = self._space.neighbours(start, additions, self._rng)
            start = nearby[int(self._expected(nearby, shifts).argmax())]
            met += nearby
        return list(dict.fromkeys(met))


class _Belief:
    """The posterior of the shifts, given the `changes` in the scores under the sets in `members`."""

    def __init__(self, members: np.ndarray, changes: np.ndarray, hints: Hints) -> None:
        self._members = members
        self._variances = hints.doubts**2
        # The hints count as one more observation, of a scale of 1. Their scale need not be the explainer's.
        hinted = members @ hints.shifts
        weight = np.mean(np.sum(hints.shifts**2, axis=1)) or 1.0
        prior = hints.shifts * (np.sum(hinted * changes) + weight) / (np.sum(hinted**2) + weight)

        self._covariances = members * self._variances
        self._inverse = np.linalg.inv(self._covariances @ members.T + np.diag(self._joint_variances(members)))
        residuals = changes - members @ prior
        weights = self._inverse @ residuals
        self.shifts = prior + self._covariances.T @ weights
        # How wrong the hints have been for each feature, again with one imagined observation.
        self._scales = np.sqrt((np.sum(residuals * weights, axis=0) + 1 / changes.shape[1]) / (len(members) + 1))

    def draw(self, members: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Changes in the scores by (draw, set, feature). Each set's are right alone, not jointly with the others'."""
        shared = members @ self._covariances.T
        explained = np.sum(shared @ self._inverse * shared, axis=1)
        variances = (members @ self._variances - explained).clip(min=0) + self._joint_variances(members)
        noise = rng.standard_normal((_DRAWS, 1, len(self._scales))) * self._scales
        return members @ self.shifts + np.sqrt(variances)[:, None] * noise

    def _joint_variances(self, members: np.ndarray) -> np.ndarray:
        """A single edit has no interaction. The floor keeps the regression well conditioned."""
        return np.where(members.sum(axis=1) > 1, _INTERACTION, 1e-6) * (members @ self._variances)
