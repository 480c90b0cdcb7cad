"""How far two batches of explanations differ."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from xstab._utils.checks import holding_warnings, is_from, one_of, warn, whole_number
from xstab._utils.tables import as_table, check_same_order, is_frame
from xstab._utils.types import Attributions, Label
from xstab.display import html
from xstab.display.words import percent
from xstab.metrics import rowwise
from xstab.metrics.comparison import MEASURES, OTHER_CLASS, Pair, Side, measure_many, paired, read_sides, target_of
from xstab.metrics.measures import RANKINGS
from xstab.metrics.peers import shap
from xstab.metrics.pooling import POOLED, Comparisons, compare, pool
from xstab.metrics.reading import is_our_batch, is_ours, of_class, read
from xstab.metrics.scores import UNSTATED, Class, DifferentClasses, PeerObject, Scores, are_opposites, as_numbers

_SEGMENT = "segment"
_SAME_CLASS = "Explain b for the classes of a, as in explain_all(..., label=a.labels)."
_UNPAIRED = "For two batches of different inputs, such as two months, use xstab.metrics.drift."


class ScoreBatch(NamedTuple):
    """Either one matrix a class, or the inputs' explanations."""

    source: PeerObject
    size: int
    table: Mapping[Class, Scores] | None = None
    items: Sequence[Attributions] | None = None
    #: The inputs' labels, if they have any beyond their positions.
    labels: pd.Index | None = None
    #: For a table, the column of each row's predicted or explained class, if the batch says.
    targets: np.ndarray | None = None

    def side(self, row: int, label: Label) -> Side:
        if self.items is not None:
            return Side(self.items[row], read(self.items[row], class_axis=label is not None))
        if self.table is None or is_from(self.source, "shap"):
            return Side(self.source, shap.read_input(self.source, row))
        source, covered = self.rows(row)
        if is_our_batch(source):  # By its probability, the other side's class is recognised.
            covered = {one: replace(scores, probability=source.predictions[row]) for one, scores in covered.items()}
        return Side(source, covered)

    def rows(self, rows: np.ndarray | int) -> Side:
        """Some rows of the table, which have the same target."""
        table = dict(self.table or {})
        target = None
        if self.targets is not None:
            column = np.ravel(self.targets[rows])[0]
            target = next(one for one in table if one.column == column)
        if is_our_batch(self.source):  # Each row has the scores of its target alone.
            table = {one: scores for one, scores in table.items() if one == target}
        covered = {one: replace(scores, values=scores.values[rows], target=target) for one, scores in table.items()}
        return Side(self.source, covered)

    @property
    def is_unsigned_shap(self) -> bool:
        """Whether it is shap's single output, whose class shows only in what each row adds up to."""
        return is_from(self.source, "shap") and list(self.table or ()) == [UNSTATED]


class _Paired(NamedTuple):
    """The scores of the inputs at some `positions`. There is no `pair` where the sides have no class in common."""

    positions: np.ndarray
    pair: Pair | None


def _pairs_of(a: Attributions, b: Attributions, label: Label) -> tuple[list[_Paired], pd.Index]:
    """The pairs, each of one input or of many, and the inputs' labels."""
    first = read_batch(a, "a")
    second = read_batch(b, "b")
    if first.size != second.size:
        raise ValueError(f"a has {first.size} explanations and b has {second.size}. Pass the same inputs. {_UNPAIRED}")
    index = next((one.labels for one in (first, second) if one.labels is not None), pd.RangeIndex(first.size))
    order = _order_of(index, second.labels)

    has_targets = first.targets is not None or second.targets is not None
    needs_totals = has_targets and (first.is_unsigned_shap or second.is_unsigned_shap)
    if first.table is None or second.table is None or needs_totals:
        groups = [(np.array([row]), _sides_of(first, second, row, order[row], label)) for row in range(first.size)]
    else:
        targets = pd.DataFrame(
            {"a": first.targets, "b": None if second.targets is None else second.targets[order]}, index
        )
        by_targets = targets.fillna(0).groupby(["a", "b"]).indices.values()
        groups = [(rows, (first.rows(rows), second.rows(order[rows]))) for rows in by_targets]
    return [_Paired(rows, _pair(sides, rows, label)) for rows, sides in groups], index


def _sides_of(first: ScoreBatch, second: ScoreBatch, row: int, other_row: int, label: Label) -> tuple[Side, Side]:
    with _about(row):
        if first.items is not None and second.items is not None:
            return read_sides(first.items[row], second.items[other_row], label)
        return first.side(row, label), second.side(other_row, label)


def _pair(sides: tuple[Side, Side], rows: np.ndarray, label: Label) -> Pair | None:
    is_table = next(iter(sides[0].covered.values())).values.ndim == 2
    with _about(rows[0]):
        try:
            return paired(*sides, label, columns_may_differ=is_table)
        except DifferentClasses:
            targets = {target_of(side) for side in sides}
            if label is None and None not in targets and len(targets) == 2:
                return None
            raise


@contextmanager
def _about(position: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        error.add_note(f"This is about the pair at position {position}.")
        raise


def read_batch(source: PeerObject, name: str) -> ScoreBatch:
    if is_our_batch(source):
        return _from_ours(source)
    if is_from(source, "shap") and hasattr(source, "op_history") and shap.has_rows(source):
        table = shap.read_table(source)
        has_targets = table is not None and all(scores.target is not None for scores in table.values())
        return ScoreBatch(
            source, len(source.values), table, targets=shap.predicted_classes(source) if has_targets else None
        )
    if is_frame(source):
        frame = pd.DataFrame(as_table(source, name))
        return ScoreBatch(source, len(frame), {UNSTATED: _from_frame(frame, name)}, labels=frame.index)
    if sparse.issparse(source):
        source = source.toarray()
    if len(getattr(source, "shape", ())) > 1 and not is_from(source, "shap"):
        return _from_array(source, as_numbers(source, ndim=None), name)
    is_single = is_ours(source) or is_from(source, "shap") or isinstance(source, Mapping | str)
    items = [] if is_single or not isinstance(source, Iterable) else list(source)
    if not items or np.isscalar(items[0]):
        raise ValueError(
            f"{name} must be a batch of explanations, with at least one: a table with a row for each input, a shap "
            "Explanation or a list. For two single explanations, use xstab.discrepancy."
        )
    # shap before 0.45 returns a list with one matrix a class.
    if len(items) > 1 and all(isinstance(item, np.ndarray) and item.ndim == 2 and len(item) > 1 for item in items):
        raise ValueError(
            f"{name} is a list of matrices, which may be classes or inputs. For one (inputs, features) matrix a "
            f"class pass np.stack({name}, axis=-1), and for one (features, classes) matrix an input np.stack({name})."
        )
    return ScoreBatch(source, len(items), items=items, labels=source.index if isinstance(source, pd.Series) else None)


def _from_ours(source: PeerObject) -> ScoreBatch:
    if source.features is None:
        return ScoreBatch(source, len(source), items=source, labels=source.index)
    table: dict[Class, Scores] = {}
    for column in np.unique(source.labels).tolist():
        explained = Class.of(column, source.class_names and source.class_names[column])
        table |= of_class(source, Scores(source.values, source.features), explained)
    return ScoreBatch(source, len(source), table, labels=source.index, targets=source.labels)


def _from_frame(frame: pd.DataFrame, name: str) -> Scores:
    if others := [label for label, dtype in frame.dtypes.items() if dtype.kind not in "iuf"]:
        raise ValueError(f"The columns {others[:5]} of {name} hold no scores. Drop them, or make them the index.")
    values = as_numbers(frame.to_numpy(float, na_value=np.nan), ndim=2)
    is_unnamed = frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    return Scores(values, None if is_unnamed else tuple(map(str, frame.columns)))


def _from_array(source: Attributions, values: np.ndarray, name: str) -> ScoreBatch:
    if values.ndim == 2:
        return ScoreBatch(source, len(values), {UNSTATED: Scores(values)})
    if values.ndim > 3 or not isinstance(source, np.ndarray):
        raise ValueError(
            f"{name} has the shape {values.shape}. Pass (inputs, features), or a NumPy array of (inputs, features, "
            "classes) with label=. Sum over embedding coordinates first."
        )
    classes = [UNSTATED] if values.shape[2] == 1 else [Class(j) for j in range(values.shape[2])]
    table = {one: Scores(values[..., j]) for j, one in enumerate(classes)}
    return ScoreBatch(source, len(values), table, targets=np.ones(len(values), int) if are_opposites(values) else None)


def _order_of(index: pd.Index, labels: pd.Index | None) -> np.ndarray:
    """Where each row of `index` is among `labels`. Rows go by position if either has only its positions."""
    positions = np.arange(len(index))
    if labels is None or labels.equals(index):
        return positions
    if index.is_unique and set(labels) == set(index):
        return labels.get_indexer(index)
    if any(one.equals(pd.RangeIndex(len(index))) for one in (index, labels)):
        return positions
    raise ValueError(
        f"a and b have different row labels. If they are the same inputs, give them one index. {_UNPAIRED}"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Discrepancies:
    """Two batches of explanations, compared input by input and as a whole.

    Attributes
    ----------
    k : int
        How many top features were compared.
    notes : tuple of str
        What was merged, left out or on another scale.
    class_changed : float
        The share of inputs for which the two sides predict, or explain, different classes.

    Examples
    --------
    >>> result = discrepancies([[3, 2, 1], [1, 2, 3]], [[3, 2, 1], [1, 3, 2]], k=1)
    >>> len(result), result.top_k_changed
    (2, 0.5)
    """

    _rows: pd.DataFrame
    k: int
    notes: tuple[str, ...] = ()
    class_changed: float = 0.0

    @property
    def change(self) -> float:
        """The root of the summed squared differences over the summed squared scores of `a`."""
        return self._pooled(self._rows)["change"]

    @property
    def top_k_overlap(self) -> float:
        """The mean share of the top k features that both sides have."""
        return self._pooled(self._rows)["top_k_overlap"]

    @property
    def top_k_changed(self) -> float:
        """The share of inputs whose top k features differ."""
        return self._pooled(self._rows)["top_k_changed"]

    def to_frame(self) -> pd.DataFrame:
        """The comparison of each input.

        Returns
        -------
        DataFrame
            One row an input: its ``segment`` if given, each measure, ``top_k_changed``, and the top features of
            each side, ``top_a`` and ``top_b``.
        """
        return self._rows.drop(columns=["squared_change", "squared_size"])

    def summary(self, by: str | None = None) -> pd.DataFrame:
        """The pooled figures, with 95% intervals over the inputs.

        Parameters
        ----------
        by : {None, "segment"}
            "segment" gives one row for each.

        Returns
        -------
        DataFrame
            ``n``, then ``change``, ``top_k_overlap`` and ``top_k_changed``, each with ``_low`` and ``_high``.
        """
        if one_of("by", by, (None, _SEGMENT)) is None:
            return pd.DataFrame([self._pooled(self._rows)])
        if _SEGMENT not in self._rows:
            raise ValueError('by="segment" needs segments. Pass segments= to discrepancies, one for each input.')
        groups = self._rows.groupby(_SEGMENT, dropna=False, observed=True)
        return pd.DataFrame([{_SEGMENT: segment, **self._pooled(rows)} for segment, rows in groups])

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return "\n".join([self._title(), self._shown().to_string(), *self.notes])

    def _repr_html_(self) -> str:
        table = html.table(self._shown(), index=True)
        return html.view(html.paragraphs([self._title()]), table, html.paragraphs(self.notes, "note"))

    def _pooled(self, rows: pd.DataFrame) -> dict[str, float]:
        comparisons = Comparisons(*(rows[name].to_numpy(float) for name in Comparisons._fields))
        return {"n": int(rows["top_a"].notna().sum()), **pool(comparisons, self.k)}

    def _title(self) -> str:
        return f"Discrepancies over {len(self):,} inputs, with k = {self.k} and 95% intervals"

    def _shown(self) -> pd.DataFrame:
        table = self.summary().set_axis(["all"])
        if _SEGMENT in self._rows:
            table = pd.concat([table, self.summary(_SEGMENT).set_index(_SEGMENT)])
        for name in POOLED:
            figures = zip(table[name], table[f"{name}_low"], table[f"{name}_high"], strict=True)
            table[name] = [f"{value:.2f} ({low:.2f} to {high:.2f})" for value, low, high in figures]
        return table[["n", *POOLED]]


def discrepancies(
    a: Attributions,
    b: Attributions,
    *,
    k: int = 5,
    by: str = "value",
    label: Label = None,
    segments: Iterable[object] | None = None,
) -> Discrepancies:
    """Compare two batches of explanations of the same inputs, such as the shap values of two versions of a model.

    Parameters
    ----------
    a, b : batch of explanations
        In any mix: the result of `explain_all`, an array or a frame with one row an input, a shap Explanation, or a
        list of anything that `discrepancy` reads. Rows are matched by their labels, and columns by their names. `a` is
        the reference.
    k : int
        How many top features to compare.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.
    label : int or str, optional
        The class to compare. The default is the one that `a` predicts for each input.
    segments : sequence, optional
        One group for each input, for ``summary(by="segment")``.

    Returns
    -------
    Discrepancies
        ``to_frame()`` has each input's measures, and ``summary()`` the pooled ones with intervals.

    Examples
    --------
    >>> old = pd.DataFrame({"age": [0.3, 0.1], "income": [0.2, 0.4]}, index=["ann", "bo"])
    >>> new = pd.DataFrame({"age": [0.1, 0.1], "income": [0.2, 0.5]}, index=["ann", "bo"])
    >>> discrepancies(old, new, k=1).to_frame()[["top_a", "top_b"]]
             top_a      top_b
    ann     (age,)  (income,)
    bo   (income,)  (income,)
    """
    k = whole_number("k", k)
    by = one_of("by", by, RANKINGS)
    with holding_warnings() as warnings:  # Each is said once, not for every input.
        groups, index = _pairs_of(a, b, label)
    for message in sorted(warnings):
        warn(message)
    pairs = [(positions, pair) for positions, pair in groups if pair is not None]
    if not pairs:
        raise ValueError(f"a and b explain different classes for every input. {_SAME_CLASS}")

    rows = _measured(pairs, k, by)
    notes = list(dict.fromkeys(note for _, pair in pairs for note in pair.notes if note != OTHER_CLASS))
    if n_cut := int(rows.pop("is_cut").sum()):
        notes.append(f"For {n_cut} inputs the listed features settle fewer than {k} top places, so k is lower there.")
        warn(f"{notes[-1]} Explain with all features.")
    n_turned = sum(len(positions) for positions, pair in pairs if OTHER_CLASS in pair.notes)
    if n_turned:
        share = percent(n_turned / len(index))
        notes.append(f"The predicted classes differ for {share} of the inputs. There both sides are compared for one.")
    if n_lost := len(index) - len(rows):
        share = percent(n_lost / len(index))
        notes.append(f"For {share} of the inputs the sides explain different classes. The figures leave those out.")
        warn(f"{notes[-1]} {_SAME_CLASS}")
    rows = rows.reindex(range(len(index))).set_axis(index)
    if segments is not None:
        rows.insert(0, _SEGMENT, checked_segments(segments, index))
    used_k = min(k, max(pair.a.shape[-1] for _, pair in pairs))
    return Discrepancies(rows, used_k, tuple(notes), (n_turned + n_lost) / len(index))


def _measured(pairs: Sequence[tuple[np.ndarray, Pair]], k: int, by: str) -> pd.DataFrame:
    """One row an input, under its position. Pairs of one length are measured together."""
    by_length = defaultdict(list)
    for positions, pair in pairs:
        by_length[pair.a.shape[-1]].append((positions, pair))
    tables = []
    for length, members in by_length.items():
        a = np.vstack([pair.a for _, pair in members])
        b = np.vstack([pair.b for _, pair in members])
        measures = measure_many(a, b, k, by)
        columns = {name: measures[name] for name in MEASURES} | compare(a, b, k, by)._asdict()
        columns["is_cut"] = rowwise.usable_k(a, b, k, by) < min(k, length)
        columns["top_a"] = [top for _, pair in members for top in _tops(pair.a, pair.names, k, by)]
        columns["top_b"] = [top for _, pair in members for top in _tops(pair.b, pair.names, k, by)]
        tables.append(pd.DataFrame(columns, index=np.concatenate([positions for positions, _ in members])))
    return pd.concat(tables)


def _tops(scores: np.ndarray, names: Sequence[str] | None, k: int, by: str) -> list[tuple[object, ...]]:
    """Each row's top features, by name or else by position."""
    keys = rowwise.ranking_keys(np.atleast_2d(scores), by)
    labels = np.array(names or range(keys.shape[1]), object)
    tops = labels[np.argsort(-keys, axis=1, kind="stable")[:, :k]].tolist()
    return [tuple(top[:n_listed]) for top, n_listed in zip(tops, (~np.isnan(keys)).sum(axis=1), strict=True)]


def checked_segments(segments: Iterable[object], index: pd.Index) -> pd.Series:
    values = list(segments) if isinstance(segments, Iterable) and not isinstance(segments, str) else []
    if len(values) != len(index) or len(getattr(segments, "shape", ())) > 1:
        raise ValueError(f"segments must hold one value for each of the {len(index)} inputs, as a column does.")
    if not index.equals(pd.RangeIndex(len(index))):
        check_same_order(segments, "segments", index)
    return (segments if isinstance(segments, pd.Series) else pd.Series(values)).array
