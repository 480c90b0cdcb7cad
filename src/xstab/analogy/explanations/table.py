"""Explaining a class by analogy with the rows of a table."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of, warn, whole_number
from xstab._utils.seeds import Rng, as_seed
from xstab._utils.types import Input, Label, Model, TableLike
from xstab.analogy.cases.classes import Classes, Ordering, Pattern
from xstab.analogy.cases.decisions import Decisions
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.outcomes import one_per_row
from xstab.analogy.cases.weights import weights_of_model, weights_of_outcomes
from xstab.analogy.explanations.comparison import Comparison
from xstab.analogy.explanations.curves import MAX_TRIPLETS, Curves, measure_curves
from xstab.analogy.explanations.neighbors import Neighbors, nearest
from xstab.analogy.explanations.results import Analogies, Analogy, Evidence
from xstab.analogy.explanations.rivals import ClassSearch, Contest
from xstab.analogy.options import MAX_WORK, as_k, as_threads, as_work
from xstab.analogy.proportions import Weights
from xstab.analogy.search.index import Index

if TYPE_CHECKING:
    from xstab.analogy.search.scan import Match


class AnalogyTable:
    """A table prepared once for many queries. It keeps its own copy of the rows and their classes, and it pickles.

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
        self._decide = None if model is None else Decisions(model)
        self._classes = self._read_classes(y, ordered)
        if self._encoding.learns_weights:
            self._encoding.weights = self._learnt_weights()

    @property
    def weights(self) -> pd.Series:
        """Each column's share in a degree, as given or as learnt."""
        return self._encoding.weights_by_name()

    def __repr__(self) -> str:
        classes = "no classes" if self._classes is None else f"{len(self._classes.names)} classes"
        return "AnalogyTable({:,} rows, {:,} columns, {})".format(*self._encoding.frame.shape, classes)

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
            contest = ClassSearch(search, self._classes, budget).contest(code, k, pattern, versus, diverse)
            found = self._as_result(row, self._classes, contest, inferred=code is None)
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
        if y is None and self._decide is not None:
            y = self._decide(encoding.for_model())
        if y is None:
            if ordered is not None and ordered is not False:
                raise ValueError("ordered describes classes, but the table has none. Pass y or model.")
            return None
        labels = one_per_row(y, "y", encoding.frame.index)
        if self._decide is None:
            return Classes(labels, ordered)
        first_row = encoding.for_model(encoding.frame.iloc[:1])
        return Classes(labels, ordered, self._decide.classes_beside(labels, first_row))

    def _learnt_weights(self) -> np.ndarray:
        if self._decide is not None:
            return weights_of_model(self._encoding, self._decide.scores)
        if self._classes is None:
            raise ValueError('weights="auto" learns from classes, but the table has none. Pass y or model.')
        return weights_of_outcomes(self._encoding, self._classes.codes, len(self._classes.names))

    def _class_of(self, row: pd.DataFrame, point: np.ndarray, label: Label) -> int | None:
        if self._classes is None:
            return None
        if label is not None:
            return self._classes.code(label, "label")
        if self._decide is not None:
            return self._classes.code(self._decide(self._encoding.for_model(row))[0], "The model's prediction")
        own = np.unique(self._classes.codes[(self._encoding.points == point).all(axis=1)])
        return int(own[0]) if len(own) == 1 else None

    def _as_result(self, row: pd.DataFrame, classes: Classes, contest: Contest, inferred: bool) -> Analogies:
        own, rivals, lead = contest
        items = self._describe(row, [(match, own.code) for match in own.matches])
        best = iter(self._describe(row, [(rival.matches[0], rival.code) for rival in rivals if rival.matches]))
        evidence = (
            Evidence(classes.names[own.code], items[0] if items else None, own.exact),
            *(Evidence(classes.names[code], next(best) if matches else None, exact) for code, matches, exact in rivals),
        )
        return Analogies(items, classes.names[own.code], own.exact, evidence, lead, inferred)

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
        return tuple(self._classes.names[own] for own in (*self._classes.codes[match.rows], code))


def _warn_if_cut_short(found: Analogies, budget: float) -> None:
    if found.exact and all(evidence.exact for evidence in found._evidence):
        return
    cut = "The search for other classes' evidence" if found.exact else "The search (exact=False)"
    warn(
        f"{cut} stopped at max_work={budget:.3g}, so stronger analogies may exist. "
        "Raise max_work, pass max_work=None, or use fewer rows or columns."
    )
