"""The searches for one query's class, and for the best analogy of every other class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xstab._utils.types import Label
from xstab.analogy.cases.classes import Classes, Pattern
from xstab.analogy.explanations.results import CONVINCING_LEAD

if TYPE_CHECKING:
    from xstab.analogy.search.scan import Match, Search


class Claim(NamedTuple):
    """The strongest analogies that would put the query in the class `code`."""

    code: int
    matches: list[Match]
    exact: bool

    @property
    def degree(self) -> float:
        return self.matches[0].degree if self.matches else -np.inf


class Contest(NamedTuple):
    """The claim of the class explained, those of its rivals, and how many of its analogies beat all of theirs."""

    own: Claim
    rivals: list[Claim]
    lead: int


@dataclass(frozen=True)
class ClassSearch:
    """The class explained gets half of the work that `budget` allows, and its rivals share the rest."""

    search: Search
    classes: Classes
    budget: float

    def contest(self, code: int | None, k: int, pattern: Pattern, versus: Label, diverse: bool) -> Contest:
        """Explain the class `code`, or if that is None, the class with the strongest analogy."""
        classes = self.classes
        every = list(range(len(classes.names)))
        is_specific = versus is not None or not isinstance(pattern, str)
        rivals = None
        if code is None:
            if is_specific:
                raise ValueError("versus, and a pattern of classes, need the query's own class. Pass label.")
            strongest, *rivals = self._best_of(every, pattern, self.budget / 2)
            code = strongest.code
        partner = classes.partners(code, pattern, None if versus is None else classes.code(versus, "versus"))
        found = self.search.select(partner, k, diverse, self.budget / 2, at_least=CONVINCING_LEAD)
        if rivals is None:
            if is_specific:  # Rivals are held to the same kind of pattern, but not to the same classes.
                pattern = "same" if versus is None and pattern[2] == classes.names[code] else "contrast"
            rivals = self._best_of([other for other in every if other != code], pattern, self.budget)
        bar = rivals[0].degree if rivals and rivals[0].matches else np.inf
        lead = sum(degree > bar for degree in found.distinct)
        return Contest(Claim(code, found.matches, found.exact), rivals, lead)

    def _best_of(self, codes: list[int], pattern: Pattern, deadline: float) -> list[Claim]:
        """Each class's best analogy, the strongest first. Work that one class leaves goes to the next."""
        claims = []
        for done, code in enumerate(codes):
            share = (deadline - self.search.work) / (len(codes) - done)
            found = self.search.strongest(self.classes.partners(code, pattern), 1, share)
            claims.append(Claim(code, found.matches, found.exact))
        return sorted(claims, key=lambda claim: -claim.degree)
