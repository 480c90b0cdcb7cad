"""Explaining why one item is preferred to another."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd

from xstab._utils.checks import warn
from xstab._utils.types import Input, Model, TableLike
from xstab.analogy.cases.encoding import Encoding
from xstab.analogy.cases.outcomes import Amounts, as_scores, one_per_row
from xstab.analogy.cases.pool import RowPool
from xstab.analogy.cases.relevance import weights_of_model, weights_of_outcomes
from xstab.analogy.options import as_k
from xstab.analogy.proportions import Weights
from xstab.analogy.reasons.contrasts import ListedContrast, PreferenceContrast
from xstab.analogy.reasons.results import Reasons
from xstab.analogy.reasons.search import Limits, ReasonSearch
from xstab.analogy.reasons.swaps import OutcomeModel, SurrogateModel, UserModel
from xstab.analogy.reasons.wording import Vocabulary, write_reasons
from xstab.analogy.search.index import UNIT
from xstab.analogy.strongest.comparison import Compared, Comparison
from xstab.analogy.strongest.results import Ranked
from xstab.analogy.words import degree_text, item_name, opening, wrapped
from xstab.display import html
from xstab.display.names import Names, Selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_RANKED_ROWS = 20_000
_BLOCK = 2**19  # Pairs at a time: a few megabytes.

#: Positions of the preferred rows, and of the others.
Block: TypeAlias = tuple[np.ndarray, np.ndarray]


class KnownPreferences(Protocol):
    #: The (preferred, other) positions if the user listed them; None if scores imply them.
    listed: np.ndarray | None

    def candidates(self) -> Iterator[Block]:
        """All preferences, a bounded number at a time."""

    def standings(self) -> np.ndarray:
        """For each row, about the share of its comparisons that it wins; NaN if it is in none."""

    def blocks(self, usable: np.ndarray) -> Iterator[Block]:
        """The preferences among the usable rows, a bounded number at a time."""
        for better, worse in self.candidates():
            keep = usable[better] & usable[worse]
            if keep.any():
                yield better[keep], worse[keep]


class ListedPreferences(KnownPreferences):
    listed: np.ndarray

    def __init__(self, pairs: object, n_rows: int) -> None:
        self.listed = _as_pairs(pairs, n_rows)
        self._n_rows = n_rows

    def candidates(self) -> Iterator[Block]:
        for start in range(0, len(self.listed), _BLOCK):
            better, worse = self.listed[start : start + _BLOCK].T
            yield better, worse

    def standings(self) -> np.ndarray:
        wins = np.bincount(self.listed[:, 0], minlength=self._n_rows)
        games = np.bincount(self.listed.ravel(), minlength=self._n_rows)
        return np.divide(wins, games, out=np.full(self._n_rows, np.nan), where=games > 0)


class ScoredPreferences(KnownPreferences):
    """All the pairs that scores imply within each group."""

    listed = None

    def __init__(self, scores: np.ndarray, groups: np.ndarray) -> None:
        self._scores = scores
        self._groups = groups

    def candidates(self) -> Iterator[Block]:
        step = max(_BLOCK // len(self._scores), 1)
        for start in range(0, len(self._scores), step):
            block = slice(start, start + step)
            beats = (self._scores[block, None] > self._scores) & (self._groups[block, None] == self._groups)
            better, worse = np.nonzero(beats)
            yield better + start, worse

    def standings(self) -> np.ndarray:
        groups = pd.Series(self._scores).groupby(self._groups)
        return ((groups.rank() - 1) / (groups.transform("size") - 1)).to_numpy()


def known_preferences(
    index: pd.Index, *, pairs: object = None, ranks: object = None, scores: object = None, groups: object = None
) -> KnownPreferences:
    """Read the one of `pairs`, `ranks` and `scores` that is given."""
    if pairs is not None:
        return ListedPreferences(pairs, len(index))
    if len(index) > MAX_RANKED_ROWS:
        raise ValueError(
            f"A ranking can have at most {MAX_RANKED_ROWS:,} rows, since every pair is tried; "
            f"got {len(index):,}. Sample the rows, or pass pairs."
        )
    values = as_scores(scores, "scores", index) if ranks is None else -as_scores(ranks, "ranks", index)
    codes = np.zeros(len(index)) if groups is None else one_per_row(groups, "groups", index).factorize()[0]
    return ScoredPreferences(values, codes)


def _as_pairs(pairs: object, n_rows: int) -> np.ndarray:
    array = np.asarray(list(pairs) if isinstance(pairs, Iterator) else pairs)
    if array.ndim != 2 or array.shape[1] != 2 or array.dtype.kind not in "iu":
        raise ValueError(
            f"pairs must be (preferred, other) row positions; got {array.dtype} of shape {array.shape}. "
            "X.index.get_indexer turns index labels into positions."
        )
    wrong = (array < 0).any(axis=1) | (array >= n_rows).any(axis=1) | (array[:, 0] == array[:, 1])
    if wrong.any():
        raise ValueError(f"Each pair needs two different positions below {n_rows}; got {array[wrong][0].tolist()}.")
    return np.unique(array.astype(np.int64), axis=0)


class Scanned(NamedTuple):
    """Rows of (loss, a, b), the best first: analogies for the preference and against it, and similar preferences."""

    favour: np.ndarray
    oppose: np.ndarray
    similar: np.ndarray
    support: float


def scan_preferences(encoding: Encoding, items: pd.DataFrame, known: KnownPreferences, k: int) -> Scanned:
    """`items` holds the preferred item and then the other."""
    from xstab.analogy.search.loops import triplet_losses

    points, ends = encoding.encode_together(items)
    stacked = np.vstack([points, ends])
    unlike = (points != ends[0]).any(axis=1) & (points != ends[1]).any(axis=1)
    from_c, from_d = (np.rint((1 - encoding.similarity(points, end)) * UNIT).astype(np.int64) for end in ends)

    def losses(a: np.ndarray, b: np.ndarray, first: int, second: int) -> np.ndarray:
        starts = np.full(len(a), len(points) + first)
        return triplet_losses(stacked, a, b, starts, ends[second], encoding.weights, encoding.geometric)

    favour = _Best(k)
    oppose = _Best(k)
    similar = _Best(k)
    for a, b in known.blocks(unlike):
        favour.offer(losses(a, b, 0, 1), a, b)
        oppose.offer(losses(a, b, 1, 0), a, b)
        similar.offer(np.maximum(from_c[a], from_d[b]), a, b)
    if not len(favour.rows):
        raise ValueError("No known preference is left once rows equal to c or d are set aside. Give more.")
    cutoff = np.sort(np.concatenate([favour.rows[:, 0], oppose.rows[:, 0]]))[:k][-1]
    support = favour.count(cutoff) / (favour.count(cutoff) + oppose.count(cutoff))
    return Scanned(favour.rows, oppose.rows, similar.rows, support)


class _Best:
    """The k least (loss, a, b) offered, and how many more tie with the last."""

    def __init__(self, k: int) -> None:
        self._k = k
        self._more = 0
        self.rows = np.empty((0, 3), np.int64)

    def offer(self, losses: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
        k = self._k
        last_before = self.rows[-1, 0] if len(self.rows) == k else np.inf
        last_offered = np.partition(losses, k)[k] if len(losses) > k else np.inf
        near = losses <= min(last_before, last_offered)
        rows = np.concatenate([self.rows, np.column_stack([losses[near], a[near], b[near]])])
        rows = rows[np.lexsort(rows.T[::-1])]
        self.rows = rows[:k]
        last = self.rows[-1, 0]
        if last != last_before:
            self._more = 0
        self._more += int((rows[k:, 0] == last).sum())

    def count(self, cutoff: int) -> int:
        """How many pairs lose at most `cutoff`, which is no more than the k-th loss."""
        beyond = self._more if self.rows[-1, 0] <= cutoff else 0
        return int((self.rows[:, 0] <= cutoff).sum()) + beyond


@dataclass(frozen=True, eq=False)
class PreferenceQuestion:
    """`items` holds the preferred item and the other, aligned to the table. `given` holds them as they came."""

    encoding: Encoding
    items: pd.DataFrame
    given: tuple[Input, Input]
    known: KnownPreferences
    model: Model

    def item_names(self, noun: str | None = None, identify: bool = True) -> list[str]:
        ordinals = [f"the {ordinal} {noun or 'item'}" for ordinal in ("first", "second")]
        return [
            item_name(item, name, noun) if identify else name for item, name in zip(self.given, ordinals, strict=True)
        ]

    def reasons(self, limits: Limits, vocabulary: Vocabulary) -> Reasons:
        pool = RowPool(self.encoding, self.items)
        rows = pool.unlike_the_new()
        model: OutcomeModel
        if self.model is None:
            standings = self.known.standings()
            rows = rows[~np.isnan(standings[rows])]
            model = SurrogateModel(pool, standings, None, rows, None)
            y = np.concatenate([standings, model.predicted[pool.n_known :]])
        else:
            model = UserModel(pool, Amounts(self.model))
            y = None
            if model.predicted[-2] <= model.predicted[-1]:
                raise ValueError("The model does not prefer c to d, so there is no reason why it does. Swap them.")
        contrast = PreferenceContrast() if self.known.listed is None else ListedContrast(self.known.listed)
        search = ReasonSearch(pool, model, contrast, y, rows, pool.n_known + 1, None, limits)
        return write_reasons(search, vocabulary, self.item_names(vocabulary.noun, vocabulary.identify), versus=None)


class Similar(NamedTuple):
    """A known preference in which a is like c, and b like d."""

    a: int
    b: int
    similarity: float
    a_name: str
    b_name: str


@dataclass(frozen=True)
class PreferenceAnalogy(Compared):
    """A known preference of row `a` over row `b` that is analogous to the one explained.

    Attributes
    ----------
    a, b : int
        Row positions in the table.
    degree : float
        From 0 to 1.

    Examples
    --------
    >>> from xstab.analogy import explain_preference
    >>> hotels = pd.DataFrame({"price": [80, 120, 100], "stars": [3, 3, 2]}, index=["Adler", "Post", "Krone"])
    >>> print(explain_preference([150, 4], [190, 4], hotels, ranks=[1, 2, 3])[0])  # doctest: +ELLIPSIS
    Adler is preferred to Post, and Adler is to Post as the first item is to the second item. ...
    """

    a: int
    b: int

    @property
    def sentence(self) -> str:
        """The analogy in words, in the table's names and units."""
        compared = self._comparison
        a, b, c, d = compared.names
        return (
            f"{opening(a)} is preferred to {b}, and {a} is to {b} as {c} is to {d}. "
            f"From {b} to {a}, {compared.differences(1, 0)}. From {d} to {c}, {compared.differences(3, 2)}. "
            + compared.caveat(self.degree)
        )


@dataclass(frozen=True, repr=False)
class PreferenceAnalogies(Ranked[PreferenceAnalogy]):
    """Known preferences analogous to "c is preferred to d", strongest first.

    Attributes
    ----------
    opposing : PreferenceAnalogy
        The strongest analogy for the opposite preference, of d over c.
    support : float
        The share of the `k` strongest analogies in either direction, ties included, that favour c.

    Examples
    --------
    >>> from xstab.analogy import explain_preference
    >>> hotels = pd.DataFrame({"price": [80, 120, 100], "stars": [3, 3, 2]}, index=["Adler", "Post", "Krone"])
    >>> found = explain_preference([150, 4], [190, 4], hotels, ranks=[1, 2, 3], k=1)
    >>> found.support, found[0].degree, found.opposing.degree
    (1.0, 1.0, 0.5)
    """

    opposing: PreferenceAnalogy
    support: float
    _similar: tuple[Similar, ...]
    _question: PreferenceQuestion | None = field(default=None, compare=False)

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
        verdict = "support" if self.support == 1 else "margin towards" if self.support > 0.5 else "do not support"
        return (
            f"The analogies {verdict} preferring {c} to {d}: {self.support:.0%} of the strongest agree. "
            f"The best has degree {degree_text(self._items[0].degree)}, and the best for the opposite "
            f"preference {degree_text(self.opposing.degree)}."
        )

    def reasons(
        self,
        *,
        max_columns: int = 3,
        k: int = 3,
        names: Names | None = None,
        noun: str | None = None,
        exclude: Selection = (),
        only: Selection = None,
        identify: bool = False,
    ) -> Reasons:
        """Name the few columns that decide the preference, as `explain_by_analogy` does for a class.

        Columns decide if, with the other item's values in them, the preferred item loses at least two thirds of its
        lead. With a model that is tested on both pairs; otherwise it is learnt from the known preferences.

        Parameters
        ----------
        max_columns, k, names, noun, exclude, only, identify : optional
            As in `explain_by_analogy`.

        Returns
        -------
        Reasons
            In each, row b is preferred to row a, and `c` is the position of the other item if the table has it.

        Examples
        --------
        >>> from xstab.analogy import explain_preference
        >>> hotels = pd.DataFrame({"price": range(60, 200, 5), "stars": [2, 3, 4, 5] * 7})
        >>> found = explain_preference([150, 4], [190, 3], hotels, model=lambda rows: 5 * rows.stars - rows.price)
        >>> found.reasons(noun="hotel")[0].columns
        ('price',)
        """
        if self._question is None:
            raise ValueError("A pickled or copied result keeps neither table nor model. Ask the question again.")
        encoding = self._question.encoding
        limits = Limits.read(encoding, k, max_columns, exclude, only)
        return self._question.reasons(limits, Vocabulary.read(encoding, names, noun, identify))

    def to_frame(self) -> pd.DataFrame:
        """One row an analogy: row positions and degree."""
        return pd.DataFrame([(item.a, item.b, item.degree) for item in self._items], columns=["a", "b", "degree"])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the profiles of the strongest analogy."""
        return self._items[0].plot(ax)

    def __getstate__(self) -> dict[str, object]:
        """A saved result leaves the user's table and model behind."""
        return {**vars(self), "_question": None}

    def __repr__(self) -> str:
        tables = [f"{title}\n{frame.to_string(index=False)}" for title, frame in self._tables().items()]
        return "\n\n".join([wrapped(self._items[0].sentence, self.finding), *tables])

    def _repr_html_(self) -> str:
        return html.view(
            html.paragraphs([self.finding], "verdict"),
            html.paragraphs([self._items[0].sentence]),
            self._items[0]._comparison.to_html(),
            *(html.table(frame, title=title) for title, frame in self._tables().items()),
        )

    def _tables(self) -> dict[str, pd.DataFrame]:
        analogous = [(degree_text(item.degree), *item._comparison.names[:2]) for item in self._items]
        similar = [(degree_text(similarity), a, b) for _, _, similarity, a, b in self._similar]
        return {
            "Most analogous preferences": pd.DataFrame(analogous, columns=["degree", "preferred", "to"]),
            "Most similar preferences": pd.DataFrame(similar, columns=["similarity", "preferred", "to"]),
        }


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
    amounts = Amounts(model)
    scores = amounts.outcomes(encoding.for_model())
    first, second = amounts.outcomes(encoding.for_model(items))
    if first <= second:
        warn(f"The model does not prefer c to d; it scores them {first:.6g} and {second:.6g}. Swap them.")
    return scores


def _described(
    best: np.ndarray, encoding: Encoding, items: pd.DataFrame, names: list[str]
) -> Iterator[PreferenceAnalogy]:
    comparisons = Comparison.many(encoding, best[:, 1:].tolist(), items, names)
    for (loss, a, b), comparison in zip(best.tolist(), comparisons, strict=True):
        yield PreferenceAnalogy((UNIT - loss) / UNIT, comparison, a, b)
