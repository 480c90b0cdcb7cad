"""Explaining a class by analogy with the rows of a table."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xstab._checks import one_of, warn, whole_number
from xstab._seeds import Rng, as_seed
from xstab.analogy.cases.classes import Classes
from xstab.analogy.cases.decisions import Decisions
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.outcomes import one_per_row
from xstab.analogy.explanations.comparison import Comparison
from xstab.analogy.explanations.curves import MAX_TRIPLETS, Curves, measure_curves
from xstab.analogy.explanations.neighbors import Neighbors, nearest
from xstab.analogy.explanations.results import CONVINCING_LEAD, Analogies, Analogy, Evidence
from xstab.analogy.options import MAX_WORK, as_k, as_threads, as_work

if TYPE_CHECKING:
    from xstab.analogy.search.index import Index
    from xstab.analogy.search.scan import Match, Search


def find_analogies(
    query: Any,
    X: Any,
    y: Any = None,
    *,
    label: Any = None,
    model: Any = None,
    k: int = 5,
    pattern: str | Sequence[Any] = "any",
    versus: Any = None,
    diverse: bool = False,
    ordered: bool | Sequence[Any] | None = None,
    kind: str = "arithmetic",
    scale: bool = True,
    weights: Any = None,
    categorical: Collection[Any] | None = None,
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
        The known cases in their own units: numbers, Booleans, categories, dates and missing values.
    y : array-like, optional
        Their classes. With classes, an analogy counts only if the four classes are in proportion too.
    label : optional
        The query's class, by name. By default the model's prediction, else the class of the rows that
        equal the query, else the class with the strongest analogy.
    model : optional
        A classifier. It labels the query, and the rows too if `y` is left out.
    k : int
        How many analogies to return.
    pattern : {"any", "contrast", "same"} or three classes
        ``"contrast"`` asks for a difference that changes the class, ``"same"`` for one that does not.
        Three classes fix those of a, b and c.
    versus : optional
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
    weights : array-like or mapping, optional
        The columns' weights in the mean degree. Columns that a mapping leaves out weigh 1.
    categorical : list, optional
        Columns whose numbers are mere codes.
    max_work : float or None
        The feature comparisons allowed for all classes together. Past it, the best analogies found so far
        are returned with ``exact=False`` and a warning. None sets no limit.
    n_jobs : int, optional
        Threads to use; by default every core. The result does not depend on it.

    Returns
    -------
    Analogies
        A sequence of `Analogy`, strongest first. Ties are broken by row position.

    Examples
    --------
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


class AnalogyTable:
    """A table prepared once for many queries. The arguments are those of `find_analogies`.

    It keeps its own copy of the table and of the rows' classes, and it pickles.
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        model: Any = None,
        ordered: bool | Sequence[Any] | None = None,
        kind: str = "arithmetic",
        scale: bool = True,
        weights: Any = None,
        categorical: Collection[Any] | None = None,
    ) -> None:
        self._encoding = Encoding(X, kind=kind, scale=scale, weights=weights, categorical=categorical)
        self._decide = None if model is None else Decisions(model)
        frame = self._encoding.frame
        if y is None and self._decide is not None:
            y = self._decide(self._encoding.for_model())
        self._classes = None
        if y is not None:
            labels = one_per_row(y, "y", frame.index)
            others = (
                self._decide.classes_beside(labels, self._encoding.for_model(frame.iloc[:1])) if self._decide else ()
            )
            self._classes = Classes(labels, ordered, others)
        elif ordered is not None and ordered is not False:
            raise ValueError("ordered describes classes, but the table has none. Pass y or model.")

    def __repr__(self) -> str:
        classes = "no classes" if self._classes is None else f"{len(self._classes.names)} classes"
        return "AnalogyTable({:,} rows, {:,} columns, {})".format(*self._encoding.frame.shape, classes)

    def find_analogies(
        self,
        query: Any,
        *,
        label: Any = None,
        k: int = 5,
        pattern: str | Sequence[Any] = "any",
        versus: Any = None,
        diverse: bool = False,
        max_work: float | None = MAX_WORK,
        n_jobs: int | None = None,
    ) -> Analogies:
        """Find the strongest analogies for one row; see `xstab.find_analogies`."""
        from xstab.analogy.search.scan import Search

        k, budget, diverse = as_k(k), as_work(max_work), one_of("diverse", diverse, (True, False))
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
            found = self._explain(self._classes, search, row, code, k, pattern, versus, diverse, budget)

        if not (found.exact and all(evidence.exact for evidence in found._evidence)):
            cut = "The search for other classes' evidence" if found.exact else "The search (exact=False)"
            warn(
                f"{cut} stopped at max_work={budget:.3g}, so stronger analogies may exist. "
                "Raise max_work, pass max_work=None, or use fewer rows or columns."
            )
        return found

    def find_neighbors(self, query: Any, *, label: Any = None, k: int = 5) -> Neighbors:
        """Find the `k` rows most like the query, and their classes: the explanation by similarity.

        Similarity is one minus the weighted mean distance of the scaled features; two categories are at
        distance 0 or 1. Rows that equal the query are left out, and ties go to the earlier row.
        """
        row = self._encoding.layout.align_one(query, "query")
        point = self._encoding.encode(row)[0]
        if self._classes is None and label is not None:
            raise ValueError("label needs classes, but the table has none. Pass y or model.")
        return nearest(self._encoding, self._classes, point, self._class_of(row, point, label), whole_number("k", k))

    def curves(self, queries: Any, *, max_triplets: int = 5_000_000, rng: Rng = None) -> Curves:
        """Measure the share of triplets, and of single rows, that reach each degree. Classes play no part.

        Parameters
        ----------
        queries : row or table
            The shares are averaged over these.
        max_triplets : int
            If a query has more ordered triplets, this many are drawn at random. At most a billion.
        rng : int, Generator or None
            The seed of that draw.
        """
        if whole_number("max_triplets", max_triplets) > MAX_TRIPLETS:
            raise ValueError(f"max_triplets can be at most {MAX_TRIPLETS:,}; got {max_triplets:,}. A sample will do.")
        points = self._encoding.encode(self._encoding.layout.align(queries, "queries"))
        return measure_curves(self._encoding, points, int(max_triplets), as_seed(rng))

    @cached_property
    def _index(self) -> Index:
        from xstab.analogy.search.index import Index

        if self._classes is None:
            return Index(self._encoding, np.zeros(len(self._encoding.points), int), 1)
        return Index(self._encoding, self._classes.codes, len(self._classes.names))

    def _class_of(self, row: pd.DataFrame, point: np.ndarray, label: Any) -> int | None:
        if self._classes is None:
            return None
        if label is not None:
            return self._classes.code(label, "label")
        if self._decide is not None:
            return self._classes.code(self._decide(self._encoding.for_model(row))[0], "The model's prediction")
        own = np.unique(self._classes.codes[(self._encoding.points == point).all(axis=1)])
        return int(own[0]) if len(own) == 1 else None

    def _explain(
        self,
        classes: Classes,
        search: Search,
        row: pd.DataFrame,
        code: int | None,
        k: int,
        pattern: Any,
        versus: Any,
        diverse: bool,
        budget: float,
    ) -> Analogies:
        def best_of(codes: list[int], pattern: str, deadline: float) -> list[tuple[int, list[Match], bool]]:
            found = []
            for done, code in enumerate(codes):
                share = (deadline - search.work) / (len(codes) - done)
                matches, _, exact = search.strongest(classes.partners(code, pattern), 1, share)
                found.append((code, matches, exact))
            return sorted(found, key=lambda entry: -entry[1][0].degree if entry[1] else 1)

        every, rivals = list(range(len(classes.names))), None
        if inferred := code is None:
            if versus is not None or not isinstance(pattern, str):
                raise ValueError("versus, and a pattern of classes, need the query's own class. Pass label.")
            (code, _, _), *rivals = best_of(every, pattern, budget / 2)
        assert code is not None
        partner = classes.partners(code, pattern, None if versus is None else classes.code(versus, "versus"))
        matches, strongest, exact = search.select(partner, k, diverse, budget / 2, at_least=CONVINCING_LEAD)
        if rivals is None:
            if versus is not None or not isinstance(pattern, str):
                pattern = "same" if versus is None and pattern[2] == classes.names[code] else "contrast"
            rivals = best_of([other for other in every if other != code], pattern, budget)

        bar = rivals[0][1][0].degree if rivals and rivals[0][1] else np.inf
        own = self._describe(row, [(match, code) for match in matches])
        best = iter(self._describe(row, [(found[0], other) for other, found, _ in rivals if found]))
        evidence = (
            Evidence(classes.names[code], own[0] if own else None, exact),
            *(Evidence(classes.names[other], next(best) if found else None, done) for other, found, done in rivals),
        )
        lead = sum(degree > bar for degree in strongest)
        return Analogies(own, classes.names[code], exact, evidence, lead, inferred)

    def _describe(self, row: pd.DataFrame, found: list[tuple[Match, int | None]]) -> tuple[Analogy, ...]:
        classes, rows = self._classes, [match[1:] for match, _ in found]
        labels = [
            None
            if classes is None or own is None
            else tuple(classes.names[code] for code in (*classes.codes[list(match[1:])], own))
            for match, own in found
        ]
        comparisons = Comparison.many(self._encoding, rows, row, ["this case"], labels)
        return tuple(
            Analogy(match.degree, comparison, match.a, match.b, match.c, comparison.labels)
            for (match, _), comparison in zip(found, comparisons, strict=True)
        )
