"""The result of explaining one prediction."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of, whole_number
from xstab._utils.types import Label
from xstab.display import html, plots
from xstab.display.views import TextView, View
from xstab.metrics.measures import RANKINGS
from xstab.models.tasks import task_named

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# As many features as a glance takes in.
_LISTED = 10
# The characters that fit across a plot, or beside the scores on a line of text.
_LINE_WIDTH = 70
_PRINTED_LABEL_WIDTH = 60
_ARRAYS = {"values": float, "stderr": float, "background_stderr": float, "spans": int}


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """A score for each word, column or segment of one input.

    Attributes
    ----------
    features : tuple of str
        The features, in the input's order. A repeated word appears once for each position.
    values : ndarray
        Their scores. NaN marks a feature that the explainer left out.
    stderr : ndarray
        The sampling error of each score, such that ±1.96 of it is a 95% interval. It is 0 for exact values,
        and NaN where the explainer gives none.
    label : int
        The column of the explained class or output.
    label_name : object
        The model's name for it, or None.
    prediction : float
        The explained output for the whole input: that class's probability, or a predicted number.
    n_queries : int
        How many inputs the model really evaluated.
    explainer : str
        The explainer's name and settings.
    condition_number : float
        κ of the linear system that was solved, or NaN if there was none.
    text : str or None
        The text, if the input is one. The two sides of a pair stand on a line each.
    spans : ndarray or None
        Each word's (start, end) in the text.
    baseline : float
        The same output with every feature removed, on the scale of the scores; NaN if it is not known. Shapley
        values lead from it to the prediction.
    background_stderr : ndarray or None
        How far another sample of as many background rows would move each score.
    scale : str or None
        The units of the scores, such as "log-odds", if they are not those of the prediction.
    view : View
        What draws the scores on the input. Its `labels` read like "age = 31".
    task : str
        The name of the model's task, such as "classification" or "regression".
    answer : str or None
        The generated text that was explained, if the model writes one.
    notes : tuple of str
        What a reader of the scores should know, such as that two passages are the same.
    unread : tuple of int
        The positions of the features that lie beyond the model's window. They score 0.
    class_names : tuple or None
        The model's name for each of its classes or outputs.
    has_opposite : bool
        Whether the model has one other class, whose scores are these with the sign changed.

    Examples
    --------
    >>> import xstab
    >>> explanation = xstab.explain(lambda texts: [0.5 + 0.25 * ("good" in text) for text in texts], "a good film")
    >>> explanation.top(1), explanation.prediction
    ([('good', 0.25)], 0.75)
    """

    features: tuple[str, ...]
    values: np.ndarray
    stderr: np.ndarray
    label: int
    label_name: Label
    prediction: float
    n_queries: int
    explainer: str
    condition_number: float = np.nan
    text: str | None = None
    spans: np.ndarray | None = None
    baseline: float = np.nan
    background_stderr: np.ndarray | None = None
    scale: str | None = None
    view: View | None = None
    task: str = "classification"
    answer: str | None = None
    notes: tuple[str, ...] = ()
    unread: tuple[int, ...] = ()
    class_names: tuple[Label, ...] | None = None
    has_opposite: bool = False

    def __post_init__(self) -> None:
        for name, dtype in _ARRAYS.items():
            if getattr(self, name) is not None:
                array: np.ndarray = np.array(getattr(self, name), dtype)
                array.setflags(write=False)
                object.__setattr__(self, name, array)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()  # Pickling and copying make arrays writeable again.

    def top(self, k: int = 5, *, by: str = "value") -> list[tuple[str, float]]:
        """The leading features.

        Parameters
        ----------
        k : int
            How many.
        by : {"value", "magnitude"}
            Rank by signed or by absolute score.

        Returns
        -------
        list of (str, float)
            Features with their scores, the highest first.
        """
        return [(self.features[i], float(self.values[i])) for i in self._ranked(k, by)]

    def to_frame(self) -> pd.DataFrame:
        """The scores as a table.

        Returns
        -------
        DataFrame
            The columns ``feature``, ``value`` and ``stderr``, with one row a feature, in the input's order.
        """
        return pd.DataFrame({"feature": self.features, "value": self.values, "stderr": self.stderr})

    def plot(self, k: int = 15, *, ax: Axes | None = None) -> Axes:
        """Draw the largest scores as bars with 95% intervals, or an image with its segments tinted.

        A column is shown with its value. The title gives the prediction and the baseline, and the caption how many
        features are left out.

        Parameters
        ----------
        k : int
            How many bars to draw, or segments to number.
        ax : matplotlib Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib Axes
            The plot.
        """
        view = self._view
        ax = view.plot(self.values, self.stderr, k=whole_number("k", k), ax=ax)
        caption = f"Attribution for {plots.plain(self.class_title)}"
        if self.scale:
            caption += f" in {plots.plain(self.scale)}"
        if not view.has_picture:
            shown = html.largest(self.values, k)
            if (self.stderr[shown] > 0).any():
                caption += ", with 95% interval"
            caption += f"\n{html.omitted(self.values, len(shown))}"
        ax.set_xlabel(caption.strip())
        title = "\n".join(plots.plain(line, _LINE_WIDTH) for line in (self.explainer, self._outcome()))
        ax.set_title(title, loc="right", size="medium")  # On the left, long labels would push it off the figure.
        return ax

    @property
    def probability(self) -> float:
        """`prediction`, if it is a class's probability, and NaN otherwise."""
        return self.prediction if task_named(self.task).is_probability else np.nan

    @property
    def class_title(self) -> str:
        """What is explained, such as "class bad" or "the prediction"."""
        return task_named(self.task).title(self.label, self.label_name)

    def __repr__(self) -> str:
        labels = self._view.short_labels(_PRINTED_LABEL_WIDTH)
        shown = self.to_frame().assign(feature=labels).iloc[self._ranked(_LISTED, "magnitude")]
        answer = [] if self.answer is None else [f"Answer: {self.answer}"]
        lines = [self._title(), *answer, shown.to_string(float_format="{:.4f}".format)]
        if len(self.values) > len(shown):
            lines.append(f"… and {len(self.values) - len(shown)} more")
        return "\n".join([*lines, *self.notes])

    def _repr_html_(self) -> str:
        view = self._view
        parts = [html.paragraphs([self._title()]), view.html(self.values, self.stderr, k=_LISTED)]
        if not view.lists_scores:
            parts.append(View(view.labels).html(self.values, self.stderr, k=_LISTED))
        higher = self.class_title if task_named(self.task).has_classes else "a higher value"
        return html.view(*parts, html.paragraphs([f"{self._outcome()}. {view.legend(higher)}", *self.notes], "note"))

    @property
    def _view(self) -> View:
        if self.view is not None and self.view.names == tuple(self.features):
            return self.view
        return View(self.features) if self.text is None or self.spans is None else TextView.of(self.text, self.spans)

    def _title(self) -> str:
        is_probability = task_named(self.task).is_probability
        output = f"p = {self.prediction:.3f}" if is_probability else html.number(self.prediction)
        scale = f", in {self.scale}" if self.scale else ""
        return f"{self.explainer} for {self.class_title} ({output}){scale}, from {self.n_queries:,} queries"

    def _outcome(self) -> str:
        """The prediction, and the baseline from which the scores lead to it."""
        task = task_named(self.task)
        on_scale = partial(html.number_beside, self.values)
        is_on_scale = self.scale in (None, task.output_noun)
        if task.has_classes:
            prediction = f"{self.prediction:.4f}"
        else:
            prediction = on_scale(self.prediction) if is_on_scale else html.number(self.prediction)
        outcome = f"{task.output_noun.capitalize()} {prediction}"
        if np.isnan(self.baseline):
            return outcome
        if not is_on_scale:
            outcome += f"; {self.scale} {on_scale(self.baseline + np.nansum(self.values))}"
        return f"{outcome}, from a baseline of {on_scale(self.baseline)}"

    def _ranked(self, k: int, by: str) -> np.ndarray:
        keys = np.abs(self.values) if one_of("by", by, RANKINGS) == "magnitude" else self.values
        return np.argsort(-keys, kind="stable")[: min(whole_number("k", k), int(np.isfinite(keys).sum()))]
