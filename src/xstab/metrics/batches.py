"""Read two batches of explanations, and pair them input by input."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from xstab._checks import is_from
from xstab._types import Attributions, Label
from xstab.metrics.classes import UNSTATED, Class
from xstab.metrics.pairing import Pair, Side, paired, read_sides
from xstab.metrics.peers import shap
from xstab.metrics.reading import is_ours, read
from xstab.metrics.scores import PeerObject, Scores, as_numbers
from xstab.tables import as_table, is_frame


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
