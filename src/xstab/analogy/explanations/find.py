"""The strongest analogies for one query, as the paper defines them."""

from collections.abc import Collection, Hashable

from xstab._utils.types import Input, Label, Model, TableLike
from xstab.analogy.cases.classes import Ordering, Pattern
from xstab.analogy.explanations.results import Analogies
from xstab.analogy.explanations.table import AnalogyTable
from xstab.analogy.options import MAX_WORK
from xstab.analogy.proportions import Weights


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
        The known cases in their own units: numbers, Booleans, categories, dates and missing values.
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
