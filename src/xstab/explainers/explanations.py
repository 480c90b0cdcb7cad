"""The result of explaining many predictions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np
import pandas as pd

from xstab._utils.checks import require, whole_number
from xstab._utils.tables import Table, rows_of
from xstab._utils.types import Label
from xstab.display import html, plots
from xstab.display.beeswarm import Swarm, beeswarm
from xstab.display.views import RowView, TextView
from xstab.explainers.explanation import Explanation
from xstab.features import Features
from xstab.metrics.scores import PROBABILITY, PeerObject
from xstab.models.tasks import task_named

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# As many features as a glance takes in.
_LISTED = 10
# The characters that fit across a plot.
_LINE_WIDTH = 70
_SIZE = "mean |score|"


@dataclass(frozen=True, eq=False, repr=False)
class Explanations:
    """The scores of many inputs.

    ``explanations[i]`` is the `Explanation` at position i. A slice, a mask or a list of positions selects inputs.

    Attributes
    ----------
    features : tuple of str or None
        The features, or None where each input has different ones, as texts do.
    values : ndarray or tuple of ndarray
        The scores by (input, feature), or else one array for each input.
    stderr : ndarray or tuple of ndarray
        Their sampling errors.
    labels : ndarray
        For each input, the column of the explained class or output.
    class_names : tuple or None
        The model's name for each column.
    predictions : ndarray
        The explained output for each input.
    baselines : ndarray
        The same output with every feature removed, on the scale of the scores.
    index : pandas.Index
        The inputs' index labels, or their positions.
    scale : str or None
        The units of the scores, such as "log-odds", if they are not those of the predictions.
    explainer : str
        The explainer's name and settings.
    task : str
        The name of the model's task.
    n_queries : int
        How many inputs the model evaluated.
    data : DataFrame, ndarray or None
        The explained table, if the inputs are one.
    has_opposite : bool
        Whether there are two classes, and the other has these scores negated.

    Examples
    --------
    >>> import xstab
    >>> model = xstab.as_predictor(lambda X: X @ [1.0, 2.0], task="regression")
    >>> explanations = xstab.explain_all(model, [[1, 1], [3, 0]], background=[[0, 0]])
    >>> len(explanations), explanations[1].top(1)
    (2, [('x0', 3.0)])
    """

    features: tuple[str, ...] | None
    values: np.ndarray | tuple[np.ndarray, ...]
    stderr: np.ndarray | tuple[np.ndarray, ...]
    labels: np.ndarray
    class_names: tuple[Label, ...] | None
    predictions: np.ndarray
    baselines: np.ndarray
    index: pd.Index
    scale: str | None
    explainer: str
    task: str
    n_queries: int
    data: Table | None = None
    has_opposite: bool = False
    #: Each input's explanation, unless they were made as arrays.
    _each: tuple[Explanation, ...] | None = None
    #: For a table, how its rows are cut into features.
    _row: Features | None = None

    def __post_init__(self) -> None:
        for array in (self.values, self.stderr, self.labels, self.predictions, self.baselines):
            if isinstance(array, np.ndarray):
                array.setflags(write=False)

    def __len__(self) -> int:
        return len(self.index)

    def __iter__(self) -> Iterator[Explanation]:
        return map(self._at, range(len(self)))

    @overload
    def __getitem__(self, chosen: int) -> Explanation: ...
    @overload
    def __getitem__(self, chosen: slice | Sequence[int] | np.ndarray) -> Explanations: ...
    def __getitem__(self, chosen: int | slice | Sequence[int] | np.ndarray) -> Explanation | Explanations:
        if isinstance(chosen, str):
            raise TypeError(f"Explanations go by position; got {chosen!r}. For a feature or a label, use to_frame().")
        if isinstance(chosen, Integral):
            return self._at(range(len(self))[chosen])
        return self._taken(np.arange(len(self))[chosen])

    def to_frame(self) -> pd.DataFrame:
        """The scores as a table.

        Returns
        -------
        DataFrame
            The inputs' index, and one column a feature. Where the inputs differ in their features, it has a row for
            each feature of each input, with the columns ``feature``, ``value`` and ``stderr``.
        """
        if self.features is not None:
            return pd.DataFrame(self.values, self.index, list(self.features), copy=True)
        frame = pd.concat([explanation.to_frame() for explanation in self])
        return frame.set_axis(self.index.repeat([len(scores) for scores in self.values]))

    def to_shap(self) -> PeerObject:
        """The scores for shap's plots.

        Where some inputs were explained for the first of two classes and some for the second, all are turned to speak
        for the second, as shap's do.

        Returns
        -------
        shap.Explanation
            With the baselines, the features' names and the inputs' values or words.
        """
        shap = require("shap", "shap")
        scores = self._for_one_class()
        name = scores._target if scores._has_one_label else None
        if self.features is not None:
            cells = np.column_stack([self._cells(j) for j in range(len(self.features))])
            return shap.Explanation(
                np.array(scores.values), np.array(scores.baselines), cells, feature_names=list(self.features)
            )
        pieces = [_pieces(explanation) for explanation in self]
        return shap.Explanation(
            _ragged(scores.values), np.array(scores.baselines), tuple(pieces), feature_names=pieces, output_names=name
        )

    def plot(self, k: int = 15, *, ax: Axes | None = None) -> Axes:
        """Draw a beeswarm: a line for each of the leading features, and on it a dot for each input's score.

        A dot's colour is the rank of the input's value, for a column of numbers. Any other column has the labels
        with the lowest and the highest mean score at the ends of its line. With two classes, all dots speak for the
        same one. Of many inputs, a fixed sample is drawn.

        Parameters
        ----------
        k : int
            How many features to draw, in the order of their mean absolute score.
        ax : matplotlib Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib Axes
            The plot.
        """
        if self._are_pictures:
            raise ValueError("The segments of different images are not comparable. Plot one: explanations[0].plot().")
        scores = self._for_one_class()
        sizes = self._sizes()
        shown = sizes.index[: whole_number("k", k)]
        ax = beeswarm([scores._swarm(name) for name in shown], ax)
        caption = f"Attribution for {plots.plain(scores._target)}" + (f" in {self.scale}" if self.scale else "")
        if len(sizes) > len(shown):
            caption += f"\nThe first {len(shown):,} of {len(sizes):,} features"
        ax.set_xlabel(caption)
        ax.set_title(plots.plain(f"{self.explainer}, {self._count}", _LINE_WIDTH), loc="right", size="medium")
        return ax

    def __repr__(self) -> str:
        if self._are_pictures:
            return self._title
        sizes = self._sizes()
        listed = sizes[:_LISTED].rename(lambda name: plots.one_line(name, plots.LABEL_WIDTH)).rename_axis(None)
        lines = [self._title, listed.to_frame(_SIZE).to_string(float_format="{:.4f}".format)]
        if len(sizes) > _LISTED:
            lines.append(f"… and {len(sizes) - _LISTED:,} more")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        title = html.paragraphs([self._title])
        if self._are_pictures:
            return html.view(title)
        sizes = self._sizes()
        table = html.table(sizes[:_LISTED].rename_axis("feature").to_frame(_SIZE), index=True)
        shown = f"The first {_LISTED} of {len(sizes):,} features. " if len(sizes) > _LISTED else ""
        note = f"{shown}plot() shows the scores' directions, and [i] one input."
        return html.view(title, table, html.paragraphs([note], "note"))

    def _at(self, position: int) -> Explanation:
        if self._each is not None:
            return self._each[position]
        row = cast(Features, self._row).like(rows_of(self.data, position, position + 1))
        label = int(self.labels[position])
        return Explanation(
            features=self.features or (),
            values=self.values[position],
            stderr=self.stderr[position],
            label=label,
            label_name=self.class_names and self.class_names[label],
            n_queries=1,
            explainer=self.explainer,
            prediction=float(self.predictions[position]),
            baseline=float(self.baselines[position]),
            scale=self.scale,
            view=row.view().take(row.given_order),
            task=self.task,
            class_names=self.class_names,
            has_opposite=self.has_opposite,
        )

    def _taken(self, positions: np.ndarray) -> Explanations:
        def taken(items: np.ndarray | tuple | None) -> np.ndarray | tuple | None:
            if isinstance(items, tuple):
                return tuple(items[i] for i in positions.tolist())
            return None if items is None else items.take(positions, axis=0)

        by_input = ("values", "stderr", "labels", "predictions", "baselines", "data", "_each")
        changes: dict[str, Any] = {name: taken(getattr(self, name)) for name in by_input}
        return replace(self, index=self.index[positions], **changes)

    def _for_one_class(self) -> Explanations:
        """Values and baselines that all speak for the second of two classes, if now only some do."""
        if self._has_one_label or not self.has_opposite:
            return self
        signs = np.where(self.labels == 0, -1.0, 1.0)
        if isinstance(self.values, tuple):
            values: np.ndarray | tuple = tuple(sign * scores for sign, scores in zip(signs, self.values, strict=True))
        else:
            values = signs[:, None] * self.values
        both_classes = 1.0 if self.scale in (None, PROBABILITY) else 0.0
        baselines = np.where(self.labels == 0, both_classes - self.baselines, self.baselines)
        return replace(self, values=values, baselines=baselines, labels=np.ones_like(self.labels))

    def _sizes(self) -> pd.Series:
        """Each feature's mean absolute score, the largest first. An input that lacks a word counts as 0."""
        if self.features is not None:
            totals = pd.Series([np.nansum(np.abs(column)) for column in np.transpose(self.values)], list(self.features))
        else:
            totals = self._by_name().abs().groupby(level=0, sort=False).sum()
        return (totals / max(len(self), 1)).sort_values(ascending=False, kind="stable")

    def _by_name(self) -> pd.Series:
        """All scores of all inputs, by their features' names."""
        names = [name for explanation in self for name in explanation.features]
        return pd.Series(np.concatenate([np.empty(0), *self.values]), names)

    def _swarm(self, name: str) -> Swarm:
        if self.features is None:
            return Swarm(name, self._by_name().loc[[name]].to_numpy())
        j = self.features.index(name)
        return Swarm(name, np.asarray(self.values)[:, j], self._column(j))

    def _column(self, j: int) -> pd.Series | None:
        """The table's column behind a feature, if it has just one."""
        if self._row is None or self._row.columns_of is None:
            return None
        labels = self._row.columns_of[self._row.given_order[j]]
        if len(labels) > 1:
            return None
        if isinstance(self.data, pd.DataFrame) and labels[0] in self.data:
            return self.data[labels[0]].infer_objects()
        (position,) = np.flatnonzero(self._row.owners == self._row.given_order[j])
        return pd.DataFrame(self.data).iloc[:, position].infer_objects()

    def _cells(self, j: int) -> np.ndarray:
        """A feature's value in each input: numbers where it has them, and otherwise text."""
        column = self._column(j)
        if column is None:
            views = (explanation.view for explanation in self)
            return np.array([view.values[j] if isinstance(view, RowView) else "" for view in views], object)
        return column.to_numpy(float if column.dtype.kind in "biuf" else object, na_value=np.nan)

    @property
    def _are_pictures(self) -> bool:
        return any(one.view is not None and one.view.has_picture for one in (self._each or ())[:1])

    @property
    def _has_one_label(self) -> bool:
        return len(np.unique(self.labels)) == 1

    @property
    def _target(self) -> str:
        """What is explained, as part of a sentence."""
        task = task_named(self.task)
        if not self._has_one_label:
            return "each input's class" if task.has_classes else "each input's output"
        label = int(self.labels[0])
        return task.title(label, self.class_names and self.class_names[label])

    @property
    def _count(self) -> str:
        return "1 input" if len(self) == 1 else f"{len(self):,} inputs"

    @property
    def _title(self) -> str:
        scale = f" in {self.scale}" if self.scale else ""
        return f"{self.explainer} of {self._count}, for {self._target}{scale}"


def _pieces(explanation: Explanation) -> np.ndarray:
    """The features as shap shows them: a word keeps the gap after it."""
    view = explanation.view
    gaps = view.gaps[1:] if isinstance(view, TextView) else [""] * len(explanation.features)
    return np.array([name + gap for name, gap in zip(explanation.features, gaps, strict=True)], object)


def _ragged(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.fromiter((np.array(array) for array in arrays), object)
