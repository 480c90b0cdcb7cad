"""How far two batches of explanations differ."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from xstab._utils.checks import holding_warnings, is_from, one_of, warn, whole_number
from xstab._utils.tables import as_table, check_same_order, is_frame
from xstab._utils.types import Attributions, Label
from xstab.display import html
from xstab.metrics import rowwise
from xstab.metrics.comparison import MEASURES, Pair, Side, measure_many, paired, read_sides
from xstab.metrics.measures import RANKINGS
from xstab.metrics.peers import shap
from xstab.metrics.pooling import POOLED, Comparisons, compare, pool
from xstab.metrics.reading import is_ours, read
from xstab.metrics.scores import UNSTATED, Class, PeerObject, Scores, as_numbers


class _Batch(NamedTuple):
    """Either one matrix a class, or the inputs' own explanations."""

    source: Attributions
    size: int
    table: Mapping[Class, Scores] | None = None
    items: list[Attributions] | None = None
    #: The inputs' labels, if they have any beyond their positions.
    labels: pd.Index | None = None

    def side(self, row: int, label: Label) -> Side:
        if self.items is not None:
            return Side(self.items[row], read(self.items[row], class_axis=label is not None))
        if self.table is None:
            return Side(self.source, shap.read_input(self.source, row))
        return Side(self.source, {one: replace(rows, values=rows.values[row]) for one, rows in self.table.items()})


def pairs_of(a: Attributions, b: Attributions, label: Label) -> tuple[list[Pair], pd.Index]:
    """The pairs, each of one input or of all, and the inputs' labels."""
    first = _read(a, "a")
    if first.labels is not None and isinstance(b, pd.DataFrame | pd.Series):
        b = _in_order_of(first.labels, b)
    second = _read(b, "b")
    if first.size != second.size:
        raise ValueError(f"a has {first.size} explanations and b has {second.size}. Pass the same inputs in both.")
    index = next((one.labels for one in (first, second) if one.labels is not None), pd.RangeIndex(first.size))
    if first.table is not None and second.table is not None:
        return [paired(Side(a, first.table), Side(b, second.table), label, columns_may_differ=True)], index

    pairs = []
    for row in range(first.size):
        try:
            if first.items is not None and second.items is not None:
                sides = read_sides(first.items[row], second.items[row], label)
            else:
                sides = first.side(row, label), second.side(row, label)
            pairs.append(paired(*sides, label))
        except (TypeError, ValueError) as error:
            error.add_note(f"This is about the pair at position {row}.")
            raise
    return pairs, index


def _read(source: PeerObject, name: str) -> _Batch:
    if is_from(source, "shap") and hasattr(source, "op_history") and shap.has_rows(source):
        return _Batch(source, len(source.values), shap.read_table(source))
    if is_frame(source):
        frame = pd.DataFrame(as_table(source, name))
        return _Batch(source, len(frame), {UNSTATED: _from_frame(frame, name)}, labels=frame.index)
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
    return _Batch(source, len(items), items=items, labels=source.index if isinstance(source, pd.Series) else None)


def _from_frame(frame: pd.DataFrame, name: str) -> Scores:
    if others := [label for label, dtype in frame.dtypes.items() if dtype.kind not in "iuf"]:
        raise ValueError(f"The columns {others[:5]} of {name} hold no scores. Drop them, or make them the index.")
    values = as_numbers(frame.to_numpy(float, na_value=np.nan), ndim=2)
    is_unnamed = frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    return Scores(values, None if is_unnamed else tuple(map(str, frame.columns)))


def _from_array(source: Attributions, values: np.ndarray, name: str) -> _Batch:
    if values.ndim == 2:
        return _Batch(source, len(values), {UNSTATED: Scores(values)})
    if values.ndim > 3 or not isinstance(source, np.ndarray):
        raise ValueError(
            f"{name} has the shape {values.shape}. Pass (inputs, features), or a NumPy array of (inputs, features, "
            "classes) with label=. Sum over embedding coordinates first."
        )
    classes = [UNSTATED] if values.shape[2] == 1 else [Class(j) for j in range(values.shape[2])]
    return _Batch(source, len(values), {one: Scores(values[..., j]) for j, one in enumerate(classes)})


def _in_order_of(index: pd.Index, frame: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    """Rows are matched by their labels, unless one has only its positions and the other other labels."""
    if frame.index.equals(index) or len(frame) != len(index):
        return frame
    if index.is_unique and set(frame.index) == set(index):
        return frame.loc[index]
    if any(labels.equals(pd.RangeIndex(len(index))) for labels in (index, frame.index)):
        return frame
    raise ValueError("a and b have different row labels. Pass the same rows, or b.to_numpy() to match by position.")


_SEGMENT = "segment"


@dataclass(frozen=True, eq=False, repr=False)
class Discrepancies:
    """Two batches of explanations, compared input by input and as a whole.

    Attributes
    ----------
    k : int
        How many top features were compared.
    notes : tuple of str
        What was merged, left out or on another scale.

    Examples
    --------
    >>> result = discrepancies([[3, 2, 1], [1, 2, 3]], [[3, 2, 1], [1, 3, 2]], k=1)
    >>> len(result), result.top_k_changed
    (2, 0.5)
    """

    _rows: pd.DataFrame
    k: int
    notes: tuple[str, ...] = ()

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
        return {"n": len(rows), **pool(comparisons, self.k)}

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
        In any mix: an array or a frame with one row an input, a shap Explanation, or a list of anything that
        `discrepancy` reads. Frames are matched by their row labels and column names. `a` is the reference.
    k : int
        How many top features to compare.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.
    label : int or str, optional
        The class, where a batch covers several, as an array of shape (inputs, features, classes) does.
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
        pairs, index = pairs_of(a, b, label)
    for message in sorted(warnings):
        warn(message)

    rows = _measured(pairs, k, by).set_axis(index)
    notes = list(dict.fromkeys(note for pair in pairs for note in pair.notes))
    if n_cut := int(rows.pop("is_cut").sum()):
        notes.append(f"For {n_cut} inputs the listed features settle fewer than {k} top places, so k is lower there.")
        warn(f"{notes[-1]} Explain with all features.")
    if segments is not None:
        rows.insert(0, _SEGMENT, _checked_segments(segments, index))
    return Discrepancies(rows, min(k, max(pair.a.shape[-1] for pair in pairs)), tuple(notes))


def _measured(pairs: Sequence[Pair], k: int, by: str) -> pd.DataFrame:
    """One row an input. Pairs of one length are measured together."""
    by_length = defaultdict(list)
    for position, pair in enumerate(pairs):
        by_length[pair.a.shape[-1]].append(position)
    tables = []
    for length, positions in by_length.items():
        a = np.vstack([pairs[i].a for i in positions])
        b = np.vstack([pairs[i].b for i in positions])
        measures = measure_many(a, b, k, by)
        columns = {name: measures[name] for name in MEASURES} | compare(a, b, k, by)._asdict()
        columns["is_cut"] = rowwise.usable_k(a, b, k, by) < min(k, length)
        columns["top_a"] = [top for i in positions for top in _tops(pairs[i].a, pairs[i].names, k, by)]
        columns["top_b"] = [top for i in positions for top in _tops(pairs[i].b, pairs[i].names, k, by)]
        tables.append(pd.DataFrame(columns, index=positions if len(positions) == len(a) else None))
    return pd.concat(tables).sort_index()


def _tops(scores: np.ndarray, names: Sequence[str] | None, k: int, by: str) -> list[tuple[object, ...]]:
    """Each row's top features, by name or else by position."""
    keys = rowwise.ranking_keys(np.atleast_2d(scores), by)
    labels = np.array(names or range(keys.shape[1]), object)
    tops = labels[np.argsort(-keys, axis=1, kind="stable")[:, :k]].tolist()
    return [tuple(top[:n_listed]) for top, n_listed in zip(tops, (~np.isnan(keys)).sum(axis=1), strict=True)]


def _checked_segments(segments: Iterable[object], index: pd.Index) -> pd.Series:
    values = list(segments) if isinstance(segments, Iterable) and not isinstance(segments, str) else []
    if len(values) != len(index) or len(getattr(segments, "shape", ())) > 1:
        raise ValueError(f"segments must hold one value for each of the {len(index)} inputs, as a column does.")
    if not index.equals(pd.RangeIndex(len(index))):
        check_same_order(segments, "segments", index)
    return (segments if isinstance(segments, pd.Series) else pd.Series(values)).array
