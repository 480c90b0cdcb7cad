"""The search of a table for the strongest analogies over all columns, as the paper defines them."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of, warn, whole_number
from xstab._utils.seeds import Rng, as_seed
from xstab._utils.types import Input, Label, Model, TableLike
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.outcomes import Classes, Classifier, Ordering, Pattern, one_per_row
from xstab.analogy.cases.relevance import weights_of_model, weights_of_outcomes
from xstab.analogy.options import MAX_WORK, as_k, as_threads, as_work
from xstab.analogy.proportions import Weights
from xstab.analogy.search.index import Index
from xstab.analogy.strongest.comparison import Comparison
from xstab.analogy.strongest.results import CONVINCING_COUNT, Analogies, Analogy, Evidence
from xstab.analogy.strongest.similarity import MAX_TRIPLETS, Curves, Neighbors, measure_curves, nearest
from xstab.display.words import count

if TYPE_CHECKING:
    from xstab.analogy.search.scan import Match, Search


class ClassMatches(NamedTuple):
    """The strongest analogies that would put the query in the class `code`."""

    code: int
    matches: list[Match]
    exact: bool

    @property
    def degree(self) -> float:
        return self.matches[0].degree if self.matches else -np.inf


class ClassResults(NamedTuple):
    """The matches of the class explained, those of its rivals, and how many of its analogies beat all of theirs."""

    explained: ClassMatches
    rivals: list[ClassMatches]
    n_stronger: int


@dataclass(frozen=True)
class ClassSearch:
    """The class explained gets half of the work that `budget` allows, and its rivals share the rest."""

    search: Search
    classes: Classes
    budget: float

    def compare(self, code: int | None, k: int, pattern: Pattern, versus: Label, diverse: bool) -> ClassResults:
        """Explain the class `code`, or if that is None, the class with the strongest analogy."""
        classes = self.classes
        every = list(range(len(classes.names)))
        is_specific = versus is not None or not isinstance(pattern, str)
        rivals = None
        if code is None:
            if is_specific:
                raise ValueError("versus, and a pattern of classes, need the query's class. Pass label.")
            strongest, *rivals = self._best_of(every, pattern, self.budget / 2)
            code = strongest.code
        partner = classes.partners(code, pattern, None if versus is None else classes.code(versus, "versus"))
        found = self.search.select(partner, k, diverse, self.budget / 2, at_least=CONVINCING_COUNT)
        if rivals is None:
            if is_specific:  # Rivals are held to the same kind of pattern, but not to the same classes.
                pattern = "same" if versus is None and pattern[2] == classes.names[code] else "contrast"
            rivals = self._best_of([other for other in every if other != code], pattern, self.budget)
        bar = rivals[0].degree if rivals and rivals[0].matches else np.inf
        n_stronger = sum(degree > bar for degree in found.distinct)
        return ClassResults(ClassMatches(code, found.matches, found.exact), rivals, n_stronger)

    def _best_of(self, codes: list[int], pattern: Pattern, deadline: float) -> list[ClassMatches]:
        """Each class's best analogy, the strongest first. Work that one class leaves goes to the next."""
        results = []
        for done, code in enumerate(codes):
            share = (deadline - self.search.work) / (len(codes) - done)
            found = self.search.strongest(self.classes.partners(code, pattern), 1, share)
            results.append(ClassMatches(code, found.matches, found.exact))
        return sorted(results, key=lambda result: -result.degree)


class AnalogyTable:
    """A table prepared once for many queries. It keeps a copy of the rows and their classes, and it pickles.

    Parameters
    ----------
    X : table
        The known cases.
    y : array-like, optional
        Their classes.
    model : object, optional
        A classifier. It labels each query, and the rows too if `y` is left out.
    ordered, kind, scale, weights, categorical : optional
        As in `find_analogies`.

    Attributes
    ----------
    weights : Series
        Each column's share in a degree, as given or as learnt.

    Examples
    --------
    >>> X = pd.DataFrame({"papers": [120, 20, 300, 75], "open": [True, True, False, False]})
    >>> table = AnalogyTable(X, list("ABAB"))
    >>> table.find_analogies([200, False], label="B")[0].degree
    1.0
    """

    def __init__(
        self,
        X: TableLike,
        y: object = None,
        *,
        model: Model = None,
        ordered: Ordering = None,
        kind: str = "arithmetic",
        scale: bool = True,
        weights: Weights = None,
        categorical: Collection[Hashable] | None = None,
    ) -> None:
        self._encoding = Encoding(X, kind=kind, scale=scale, weights=weights, categorical=categorical)
        self._classifier = None if model is None else Classifier(model)
        self._classes = self._read_classes(y, ordered)
        if self._encoding.learns_weights:
            self._encoding.weights = self._learnt_weights()

    @property
    def weights(self) -> pd.Series:
        """Each column's share in a degree, as given or as learnt."""
        return self._encoding.weights_by_name()

    def __repr__(self) -> str:
        n_rows, n_columns = self._encoding.frame.shape
        n_classes = "no" if self._classes is None else len(self._classes.names)
        classes = "1 class" if n_classes == 1 else f"{n_classes} classes"
        return f"AnalogyTable({count(n_rows, 'row')}, {count(n_columns, 'column')}, {classes})"

    def find_analogies(
        self,
        query: Input,
        *,
        label: Label = None,
        k: int = 5,
        pattern: Pattern = "any",
        versus: Label = None,
        diverse: bool = False,
        max_work: float | None = MAX_WORK,
        n_jobs: int | None = None,
    ) -> Analogies:
        """Find the strongest analogies for one row.

        Parameters
        ----------
        query : row
            The case to explain.
        label, k, pattern, versus, diverse, max_work, n_jobs : optional
            As in `xstab.find_analogies`.

        Returns
        -------
        Analogies

        Examples
        --------
        >>> AnalogyTable([[1], [2], [5]]).find_analogies([6])[0].degree
        1.0
        """
        from xstab.analogy.search.scan import Search

        k = as_k(k)
        budget = as_work(max_work)
        one_of("diverse", diverse, (True, False))
        row = self._encoding.layout.align_one(query, "query")
        point = self._encoding.encode(row)[0]
        if self._classes is None and (label is not None or versus is not None or pattern != "any"):
            raise ValueError("label, versus and pattern need classes, but the table has none. Pass y or model.")
        search = Search(self._index, point, as_threads(n_jobs))
        if self._classes is None:
            matches, _, exact = search.select(np.zeros((1, 1), np.int64), k, diverse, budget)
            found = Analogies(self._describe(row, [(match, None) for match in matches]), None, exact)
        else:
            code = self._class_of(row, point, label)
            results = ClassSearch(search, self._classes, budget).compare(code, k, pattern, versus, diverse)
            found = self._as_result(row, self._classes, results, inferred=code is None)
        _warn_if_cut_short(found, budget)
        return found

    def find_neighbors(self, query: Input, *, label: Label = None, k: int = 5) -> Neighbors:
        """Find the `k` rows most like the query, and their classes: the explanation by similarity.

        Similarity is one minus the weighted mean distance of the scaled features; two categories are at
        distance 0 or 1. Rows that equal the query are left out, and ties go to the earlier row.

        Parameters
        ----------
        query : row
            The case to explain.
        label : class, optional
            Its class. By default the model's prediction, else that of the rows that equal it.
        k : int
            How many rows to return.

        Returns
        -------
        Neighbors

        Examples
        --------
        >>> AnalogyTable([[1], [2], [5]], list("aab")).find_neighbors([4], k=2).positions
        (2, 1)
        """
        row = self._encoding.layout.align_one(query, "query")
        point = self._encoding.encode(row)[0]
        if self._classes is None and label is not None:
            raise ValueError("label needs classes, but the table has none. Pass y or model.")
        return nearest(self._encoding, self._classes, point, self._class_of(row, point, label), whole_number("k", k))

    def curves(self, queries: TableLike, *, max_triplets: int = 5_000_000, rng: Rng = None) -> Curves:
        """Measure the share of triplets, and of single rows, that reach each degree. Classes play no part.

        Parameters
        ----------
        queries : row or table
            The shares are averaged over these.
        max_triplets : int
            If a query has more ordered triplets, this many are drawn at random. At most a billion.
        rng : int, Generator or None
            The seed of that draw.

        Returns
        -------
        Curves

        Examples
        --------
        >>> AnalogyTable([[1], [2], [5], [9]]).curves([6]).exact
        True
        """
        if whole_number("max_triplets", max_triplets) > MAX_TRIPLETS:
            raise ValueError(f"max_triplets can be at most {MAX_TRIPLETS:,}; got {max_triplets:,}. A sample will do.")
        points = self._encoding.encode(self._encoding.layout.align(queries, "queries"))
        return measure_curves(self._encoding, points, int(max_triplets), as_seed(rng))

    @cached_property
    def _index(self) -> Index:
        if self._classes is None:
            return Index(self._encoding, np.zeros(len(self._encoding.points), int), 1)
        return Index(self._encoding, self._classes.codes, len(self._classes.names))

    def _read_classes(self, y: object, ordered: Ordering) -> Classes | None:
        encoding = self._encoding
        if y is None and self._classifier is not None:
            y = self._classifier.decide(encoding.for_model())
        if y is None:
            if ordered is not None and ordered is not False:
                raise ValueError("ordered describes classes, but the table has none. Pass y or model.")
            return None
        labels = one_per_row(y, "y", encoding.frame.index)
        if self._classifier is None:
            return Classes(labels, ordered)
        return Classes(labels, ordered, self._classifier.classes_beside(labels, encoding))

    def _learnt_weights(self) -> np.ndarray:
        if self._classifier is not None:
            return weights_of_model(self._encoding, self._classifier.scores)
        if self._classes is None:
            raise ValueError('weights="auto" learns from classes, but the table has none. Pass y or model.')
        return weights_of_outcomes(self._encoding, self._classes.codes, len(self._classes.names))

    def _class_of(self, row: pd.DataFrame, point: np.ndarray, label: Label) -> int | None:
        if self._classes is None:
            return None
        if label is not None:
            return self._classes.code(label, "label")
        if self._classifier is not None:
            return self._classes.code(
                self._classifier.decide(self._encoding.for_model(row))[0], "The model's prediction"
            )
        codes = np.unique(self._classes.codes[(self._encoding.points == point).all(axis=1)])
        return int(codes[0]) if len(codes) == 1 else None

    def _as_result(self, row: pd.DataFrame, classes: Classes, results: ClassResults, inferred: bool) -> Analogies:
        explained, rivals, n_stronger = results
        items = self._describe(row, [(match, explained.code) for match in explained.matches])
        best = iter(self._describe(row, [(rival.matches[0], rival.code) for rival in rivals if rival.matches]))
        evidence = (
            Evidence(classes.names[explained.code], items[0] if items else None, explained.exact),
            *(Evidence(classes.names[code], next(best) if matches else None, exact) for code, matches, exact in rivals),
        )
        return Analogies(items, classes.names[explained.code], explained.exact, evidence, n_stronger, inferred)

    def _describe(self, row: pd.DataFrame, found: list[tuple[Match, int | None]]) -> tuple[Analogy, ...]:
        """Matches as analogies, each for the class that it comes with."""
        rows = [match.rows for match, _ in found]
        labels = [self._labels(match, code) for match, code in found]
        comparisons = Comparison.many(self._encoding, rows, row, ["this case"], labels)
        return tuple(
            Analogy(match.degree, comparison, match.a, match.b, match.c, comparison.labels)
            for (match, _), comparison in zip(found, comparisons, strict=True)
        )

    def _labels(self, match: Match, code: int | None) -> tuple[Label, ...] | None:
        if self._classes is None or code is None:
            return None
        return tuple(self._classes.names[each] for each in (*self._classes.codes[match.rows], code))


def _warn_if_cut_short(found: Analogies, budget: float) -> None:
    if found.exact and all(evidence.exact for evidence in found._evidence):
        return
    cut = "The search for other classes' evidence" if found.exact else "The search (exact=False)"
    warn(
        f"{cut} stopped at max_work={budget:.3g}, so stronger analogies may exist. "
        "Raise max_work, pass max_work=None, or use fewer rows or columns."
    )


def find_analogies(
    query: Input,
    X: TableLike,
    y: object = None,
    *,
    label: Label = None,
    model: Model = None,
    k: int = 5,
    pattern: Pattern = "any",
    versus: Label = None,
    diverse: bool = False,
    ordered: Ordering = None,
    kind: str = "arithmetic",
    scale: bool = True,
    weights: Weights = None,
    categorical: Collection[Hashable] | None = None,
    max_work: float | None = MAX_WORK,
    n_jobs: int | None = None,
) -> Analogies:
    """Find the rows a, b, c of a table for which a is to b most nearly as c is to the query.

    The three rows are different, and none equals the query. ``a:b::c:d`` and ``a:c::b:d`` count as one
    analogy, listed in its stronger admissible order. For many queries, use an `AnalogyTable`.

    Parameters
    ----------
    query : row
        A Series, dict, list, array or one-row table. Columns are matched by name where there are names.
    X : table
        The known cases in their original units: numbers, Booleans, categories, dates and missing values.
    y : array-like, optional
        Their classes. With classes, an analogy counts only if the four classes are in proportion too.
    label : class, optional
        The query's class, by name. By default the model's prediction, else the class of the rows that
        equal the query, else the class with the strongest analogy.
    model : object, optional
        A classifier. It labels the query, and the rows too if `y` is left out.
    k : int
        How many analogies to return.
    pattern : {"any", "contrast", "same"} or three classes
        ``"contrast"`` asks for a difference that changes the class, ``"same"`` for one that does not.
        Three classes fix those of a, b and c.
    versus : class, optional
        Ask "why `label` and not this class?": c is taken from it.
    diverse : bool
        Use no row twice: take the strongest analogy, then the strongest among the other rows, and so on.
    ordered : bool or sequence, optional
        The classes from lowest to highest, or True for numeric classes. Equal steps, such as A:B::B:C, are
        then in proportion. By default classes are ordered only if `y` is an ordered Categorical.
    kind : {"arithmetic", "geometric", "boolean", "nominal"}
        The proportion for numeric columns; see `analogical_proportion`. Categories are always nominal.
    scale : bool
        Scale each numeric column of `X` to [0, 1]. If False, the values must lie there already.
    weights : array-like, mapping or "auto", optional
        The columns' weights in the mean degree. Columns that a mapping leaves out weigh 1. ``"auto"`` learns
        them from the model, or without one from `y`.
    categorical : list, optional
        Columns whose numbers are mere codes.
    max_work : float or None
        The feature comparisons allowed for all classes together. Past it, the best analogies found so far
        are returned with ``exact=False`` and a warning. None sets no limit.
    n_jobs : int, optional
        Threads to use. None means every core, unlike in `audit`, where it means one worker: threads here share
        the table and never run the model. The result does not depend on it.

    Returns
    -------
    Analogies
        A sequence of `Analogy`, strongest first. Ties are broken by row position.

    See Also
    --------
    explain_by_analogy : Reasons in a few deciding columns, checked against the model.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"papers": [120, 20, 300, 75], "open": [True, True, False, False]})
    >>> found = find_analogies({"papers": 200, "open": False}, X, list("ABAB"), label="B", versus="A")
    >>> print(found[0])  # doctest: +ELLIPSIS
    Row 0 is to row 1 as row 2 is to this case. From row 0 to row 1, papers falls by 100; the class goes ...
    """
    table = AnalogyTable(
        X, y, model=model, ordered=ordered, kind=kind, scale=scale, weights=weights, categorical=categorical
    )
    return table.find_analogies(
        query,
        label=label,
        k=k,
        pattern=pattern,
        versus=versus,
        diverse=diverse,
        max_work=max_work,
        n_jobs=n_jobs,
    )
