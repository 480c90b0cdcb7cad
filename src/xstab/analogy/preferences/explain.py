"""Explaining why one item is preferred to another."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xstab._checks import warn
from xstab.analogy.cases.decisions import model_scores
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.known import KnownPreferences
from xstab.analogy.explanations.comparison import Compared, Comparison
from xstab.analogy.options import as_k
from xstab.analogy.words import degree_text, opening, row_name, wrapped
from xstab.display import html

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class PreferenceAnalogy(Compared):
    """A known preference of row `a` over row `b` that is analogous to the one explained.

    Attributes
    ----------
    a, b : int
        Row positions in the table.
    degree : float
        From 0 to 1.
    """

    a: int
    b: int

    @property
    def sentence(self) -> str:
        """The analogy in words, in the table's own names and units."""
        compared = self._comparison
        a, b, c, d = compared.names
        return (
            f"{opening(a)} is preferred to {b}, and {a} is to {b} as {c} is to {d}. "
            f"From {b} to {a}, {compared.differences(1, 0)}. From {d} to {c}, {compared.differences(3, 2)}. "
            + compared.caveat(self.degree)
        )


@dataclass(frozen=True, repr=False)
class PreferenceAnalogies(Sequence[PreferenceAnalogy]):
    """Known preferences analogous to "c is preferred to d", strongest first.

    Attributes
    ----------
    opposing : PreferenceAnalogy
        The strongest analogy for the opposite preference, of d over c.
    support : float
        The share of the `k` strongest analogies in either direction, ties included, that favour c.
    """

    _items: tuple[PreferenceAnalogy, ...]
    opposing: PreferenceAnalogy
    support: float
    _similar: tuple[tuple[int, int, float, str, str], ...]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, position: Any) -> Any:
        return self._items[position]

    @property
    def similar(self) -> pd.DataFrame:
        """The explanation by similarity: known preferences with a like c and b like d.

        A pair's similarity is the smaller of those two.
        """
        return pd.DataFrame([row[:3] for row in self._similar], columns=["a", "b", "similarity"])

    @property
    def finding(self) -> str:
        """In plain words, how far the analogies support the preference."""
        c, d = self._items[0]._comparison.names[2:]
        verdict = "support" if self.support == 1 else "lean towards" if self.support > 0.5 else "do not support"
        return (
            f"The analogies {verdict} preferring {c} to {d}: {self.support:.0%} of the strongest agree. "
            f"The best has degree {degree_text(self._items[0].degree)}, and the best for the opposite "
            f"preference {degree_text(self.opposing.degree)}."
        )

    def to_frame(self) -> pd.DataFrame:
        """One row an analogy: row positions and degree."""
        return pd.DataFrame([(item.a, item.b, item.degree) for item in self._items], columns=["a", "b", "degree"])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the profiles of the strongest analogy."""
        return self._items[0].plot(ax)

    def __repr__(self) -> str:
        tables = [f"{title}\n{frame.to_string(index=False)}" for title, frame in self._tables().items()]
        return "\n\n".join([wrapped(self._items[0].sentence, self.finding), *tables])

    def _repr_html_(self) -> str:
        return html.view(
            html.paragraphs([self.finding], "verdict"),
            html.paragraphs([self._items[0].sentence]),
            self._items[0]._comparison.to_html(),
            *(f"<h3>{title}</h3>{html.table(frame)}" for title, frame in self._tables().items()),
        )

    def _tables(self) -> dict[str, pd.DataFrame]:
        analogous = [(degree_text(item.degree), *item._comparison.names[:2]) for item in self._items]
        similar = [(degree_text(similarity), a, b) for _, _, similarity, a, b in self._similar]
        return {
            "Most analogous preferences": pd.DataFrame(analogous, columns=["degree", "preferred", "to"]),
            "Most similar preferences": pd.DataFrame(similar, columns=["similarity", "preferred", "to"]),
        }


def explain_preference(
    c: Any,
    d: Any,
    X: Any,
    *,
    pairs: Any = None,
    ranks: Any = None,
    scores: Any = None,
    model: Any = None,
    k: int = 5,
    kind: str = "arithmetic",
    scale: bool = True,
    weights: Any = None,
    categorical: Collection[Any] | None = None,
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
    model : optional
        Scores the rows: a regressor or ranker with ``predict``, a binary classifier (its second class is the
        better), or a function of a table.
    k : int
        How many analogies to return.
    kind, scale, weights, categorical
        As in `find_analogies`.

    Examples
    --------
    >>> hotels = pd.DataFrame({"price": [80, 120, 100], "stars": [3, 3, 2]}, index=["Adler", "Post", "Krone"])
    >>> found = explain_preference([150, 4], [190, 4], hotels, ranks=[1, 2, 3], k=1)
    >>> found[0].a, found[0].b, found[0].degree
    (0, 1, 1.0)
    """
    from xstab.analogy.search.kernel import UNIT, triplet_losses

    k = as_k(k)
    if sum(source is not None for source in (pairs, ranks, scores, model)) != 1:
        raise ValueError("Give the known preferences as exactly one of pairs, ranks, scores and model.")
    encoding = Encoding(X, kind=kind, scale=scale, weights=weights, categorical=categorical)
    rows = [encoding.layout.align_one(c, "c"), encoding.layout.align_one(d, "d")]
    items = pd.concat([row.astype(object) for row in rows], ignore_index=True)
    points, ends = encoding.encode_together(items)
    if model is not None:
        scores, (first, second) = (model_scores(model, encoding.for_model(part)) for part in (encoding.frame, items))
        if first <= second:
            warn(f"The model does not prefer c to d; it scores them {first:.6g} and {second:.6g}. Swap them.")
    known = KnownPreferences(encoding.frame.index, pairs=pairs, ranks=ranks, scores=scores)

    unlike = (points != ends[0]).any(axis=1) & (points != ends[1]).any(axis=1)
    stacked, n = np.vstack([points, ends]), len(points)
    like_c, like_d = (np.rint((1 - encoding.similarity(points, end)) * UNIT).astype(np.int64) for end in ends)
    favour, oppose, similar = _Best(k), _Best(k), _Best(k)
    for a, b in known.blocks(unlike):
        for best, start, end in ((favour, n, ends[1]), (oppose, n + 1, ends[0])):
            starts = np.full(len(a), start)
            best.offer(triplet_losses(stacked, a, b, starts, end, encoding.weights, encoding.geometric), a, b)
        similar.offer(np.maximum(like_c[a], like_d[b]), a, b)
    if not len(favour.rows):
        raise ValueError("No known preference is left once rows equal to c or d are set aside. Give more.")

    names = [_item_name(item, fallback) for item, fallback in ((c, "the first item"), (d, "the second item"))]

    def describe(best: np.ndarray, order: list[int]) -> Iterator[PreferenceAnalogy]:
        comparisons = Comparison.many(encoding, best[:, 1:].tolist(), items.iloc[order], [names[i] for i in order])
        for (loss, a, b), comparison in zip(best.tolist(), comparisons, strict=True):
            yield PreferenceAnalogy((UNIT - loss) / UNIT, comparison, a, b)

    cutoff = np.sort(np.concatenate([favour.rows[:, 0], oppose.rows[:, 0]]))[:k][-1]
    similar_names = (encoding.row_names(pair) for pair in similar.rows[:, 1:].tolist())
    return PreferenceAnalogies(
        tuple(describe(favour.rows, [0, 1])),
        next(describe(oppose.rows[:1], [1, 0])),
        favour.count(cutoff) / (favour.count(cutoff) + oppose.count(cutoff)),
        tuple(
            (a, b, (UNIT - loss) / UNIT, first, second)
            for (loss, a, b), (first, second) in zip(similar.rows.tolist(), similar_names, strict=True)
        ),
    )


class _Best:
    """The k least (loss, a, b) offered, and how many more tie with the last."""

    def __init__(self, k: int) -> None:
        self._k, self._more = k, 0
        self.rows = np.empty((0, 3), np.int64)

    def offer(self, losses: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
        before = self.rows[-1, 0] if len(self.rows) == self._k else np.inf
        near = losses <= min(before, np.partition(losses, self._k)[self._k] if len(losses) > self._k else np.inf)
        rows = np.concatenate([self.rows, np.column_stack([losses[near], a[near], b[near]])])
        rows = rows[np.lexsort(rows.T[::-1])]
        self.rows, last = rows[: self._k], rows[: self._k][-1, 0]
        self._more = self._more * int(last == before) + int((rows[self._k :, 0] == last).sum())

    def count(self, cutoff: int) -> int:
        """How many pairs lose at most `cutoff`, which is no more than the k-th loss."""
        return int((self.rows[:, 0] <= cutoff).sum()) + self._more * int(self.rows[-1, 0] <= cutoff)


def _item_name(item: Any, fallback: str) -> str:
    if isinstance(item, pd.Series) and item.name is not None:
        return row_name(item.name)
    named = isinstance(item, pd.DataFrame) and isinstance(item.index[0], str)
    return item.index[0] if named else fallback
