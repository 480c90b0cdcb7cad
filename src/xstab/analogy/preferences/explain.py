"""Explaining why one item is preferred to another."""

from collections.abc import Collection, Hashable, Iterator

import numpy as np
import pandas as pd

from xstab._utils.checks import warn
from xstab._utils.types import Input, Model, TableLike
from xstab.analogy.cases.decisions import model_scores
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.known import known_preferences
from xstab.analogy.cases.readers import Amounts
from xstab.analogy.cases.weights import weights_of_model, weights_of_outcomes
from xstab.analogy.explanations.comparison import Comparison
from xstab.analogy.options import as_k
from xstab.analogy.preferences.question import PreferenceQuestion
from xstab.analogy.preferences.results import PreferenceAnalogies, PreferenceAnalogy, Similar
from xstab.analogy.preferences.scan import scan_preferences
from xstab.analogy.proportions import Weights
from xstab.analogy.search.arrays import UNIT


def explain_preference(
    c: Input,
    d: Input,
    X: TableLike,
    *,
    pairs: object = None,
    ranks: object = None,
    scores: object = None,
    model: Model = None,
    k: int = 5,
    kind: str = "arithmetic",
    scale: bool = True,
    weights: Weights = None,
    categorical: Collection[Hashable] | None = None,
) -> PreferenceAnalogies:
    """Explain "`c` is preferred to `d`" by the most analogous known preferences.

    Give the known preferences in exactly one of four ways. Rows of `X` that equal `c` or `d` are left out.

    Parameters
    ----------
    c, d : row
        The preferred item and the other.
    X : table
        The known items.
    pairs : array-like of shape (n, 2), optional
        Row positions, the preferred one first.
    ranks : array-like, optional
        Each row's place in a ranking; 1 is best. Equal ranks express no preference.
    scores : array-like, optional
        Each row's score; higher is better.
    model : object, optional
        Scores the rows: a regressor or ranker with ``predict``, a binary classifier (its second class is the
        better), or a function of a table.
    k : int
        How many analogies to return.
    kind, scale, weights, categorical : optional
        As in `find_analogies`. ``weights="auto"`` learns from the model, or else from the known preferences.

    Returns
    -------
    PreferenceAnalogies
        A sequence of `PreferenceAnalogy`, strongest first. Its ``reasons()`` names the few columns that decide.

    Examples
    --------
    >>> hotels = pd.DataFrame({"price": [80, 120, 100], "stars": [3, 3, 2]}, index=["Adler", "Post", "Krone"])
    >>> found = explain_preference([150, 4], [190, 4], hotels, ranks=[1, 2, 3], k=1)
    >>> found[0].a, found[0].b, found[0].degree
    (0, 1, 1.0)
    """
    k = as_k(k)
    if sum(source is not None for source in (pairs, ranks, scores, model)) != 1:
        raise ValueError("Give the known preferences as exactly one of pairs, ranks, scores and model.")
    encoding = Encoding(X, kind=kind, scale=scale, weights=weights, categorical=categorical)
    items = encoding.layout.align_each({"c": c, "d": d})
    if model is not None:
        scores = _scores_of_rows(model, encoding, items)
    known = known_preferences(encoding.frame.index, pairs=pairs, ranks=ranks, scores=scores)
    if encoding.learns_weights and model is None:
        encoding.weights = weights_of_outcomes(encoding, known.standings())
    elif encoding.learns_weights:
        encoding.weights = weights_of_model(encoding, Amounts(model).scores)

    found = scan_preferences(encoding, items, known, k)
    question = PreferenceQuestion(encoding, items, (c, d), known, model)
    names = question.item_names()
    return PreferenceAnalogies(
        tuple(_described(found.favour, encoding, items, names)),
        next(_described(found.oppose[:1], encoding, items[::-1], names[::-1])),
        found.support,
        tuple(
            Similar(a, b, (UNIT - loss) / UNIT, *encoding.row_names([a, b])) for loss, a, b in found.similar.tolist()
        ),
        question,
    )


def _scores_of_rows(model: Model, encoding: Encoding, items: pd.DataFrame) -> np.ndarray:
    """The model's scores for the table. It is also asked whether it agrees with the preference."""
    encoding.numbers_of(items)  # Its errors name the column, which the model's would not.
    scores = model_scores(model, encoding.for_model())
    first, second = model_scores(model, encoding.for_model(items))
    if first <= second:
        warn(f"The model does not prefer c to d; it scores them {first:.6g} and {second:.6g}. Swap them.")
    return scores


def _described(
    best: np.ndarray, encoding: Encoding, items: pd.DataFrame, names: list[str]
) -> Iterator[PreferenceAnalogy]:
    comparisons = Comparison.many(encoding, best[:, 1:].tolist(), items, names)
    for (loss, a, b), comparison in zip(best.tolist(), comparisons, strict=True):
        yield PreferenceAnalogy((UNIT - loss) / UNIT, comparison, a, b)
