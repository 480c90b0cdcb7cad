"""Explain one prediction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from xstab._checks import warn
from xstab._seeds import Rng, as_seed, stream
from xstab.explainers.choice import ExplainerLike, as_explainer, default_explainer
from xstab.explainers.design import solve
from xstab.explainers.explanation import Explanation
from xstab.explainers.protocol import OffersDesign
from xstab.features import FeatureSpace
from xstab.features.row import as_background
from xstab.features.words import Splitter
from xstab.game import Game
from xstab.models import Predictor, as_predictor
from xstab.models.predictor import Seen


def explain(
    model: Any,
    x: Any,
    explainer: ExplainerLike | None = None,
    *,
    label: Any = None,
    background: Any = None,
    split: Splitter | None = None,
    mask: str | bool | None = None,
    rng: Rng = None,
) -> Explanation:
    """Score each word or column of one input by its effect on the probability of one class.

    Parameters
    ----------
    model
        Anything that `as_predictor` takes.
    x : str or row
        A text, or one row as a Series, a dict, a one-row DataFrame or an array.
    explainer : optional
        One of xstab's explainers, or a function ``(predict_proba, x, label, rng) -> attributions``.
        The default is `SurrogateShapley`.
    label : int or str, optional
        The class, as a column index or a name. The default is the predicted class.
    background : table, optional
        For a row: the rows whose values stand in for a removed column. Each costs one query a mask.
    split : str or callable, optional
        For a text: a regular expression that matches words, or a function such as ``str.split``.
    mask : str or True, optional
        For a text: what replaces a removed word, or True for the tokenizer's mask token. By default the
        word is deleted.
    rng : int or Generator, optional

    Examples
    --------
    >>> model = lambda texts: [0.5 + 0.25 * ("good" in text) for text in texts]
    >>> explain(model, "a good film").top(1)
    [('good', 0.25)]
    """
    generator = stream(as_seed(rng))
    case = Case(model, x, explainer, background, split, mask)
    condition_number = np.nan
    with case.playing(label) as game:
        if isinstance(case.explainer, OffersDesign):
            design = case.explainer.design_for(game, generator)
            estimate = solve(design, game(design.masks, design.rows))
            condition_number = design.condition_number()
        else:
            estimate = case.explainer.explain(game, generator)
    return case.explanation(estimate.values, estimate.stderr, condition_number)


def feature_space(
    predictor: Predictor, explainers: Sequence[object], background: Any, split: Splitter | None, mask: Any
) -> FeatureSpace:
    if mask is True:
        mask = predictor.mask_token
        if mask is None:
            raise ValueError('mask=True needs a tokenizer with a mask token. Pass the string itself, as in mask="UNK".')
    if mask is not None and mask is not False and not isinstance(mask, str):
        raise TypeError(f"mask must be a string, True or None; got {mask!r}.")
    for explainer in explainers:
        split = split or getattr(explainer, "split", None)
    return FeatureSpace(as_background(background), split, mask or None)


def warn_of_hard_labels(seen: Seen) -> None:
    if seen.hard_labels and not seen.constant:
        warn(
            "The model returned only 0 and 1, which look like hard labels and hide all small effects. "
            "If it is predict, pass predict_proba instead."
        )


class Case:
    """One model and one input, from the user's arguments to an `Explanation`."""

    def __init__(
        self, model: Any, x: Any, explainer: ExplainerLike | None, background: Any, split: Splitter | None, mask: Any
    ) -> None:
        chosen = None if explainer is None else as_explainer(explainer, x)
        self.predictor = as_predictor(model)
        self.features = feature_space(self.predictor, [chosen], background, split, mask).of(x)
        self.explainer = chosen or default_explainer(self.predictor, self.features)
        self._queries_before = self.predictor.n_queries

    @property
    def n_queries(self) -> int:
        return self.predictor.n_queries - self._queries_before

    @property
    def given_order(self) -> np.ndarray:
        """Masks follow the background's columns, and results those of the user's row."""
        return self.features.given_order

    @contextmanager
    def playing(self, label: Any) -> Iterator[Game]:
        """The game for a class. Afterwards, warn if the model's answers could not carry an explanation."""
        self.predictor.verify(self.features.original())
        with self.predictor.watching() as seen:
            answer = self.predictor(self.features.original())[0]
            self._label = self.predictor.label_index(label, answer)
            self._probability = float(answer[self._label])
            yield Game(self.predictor, self.features, self._label)
        if seen.constant and seen.count > 2:
            warn("The model's output is constant, whatever is removed from this input, so the scores mean nothing.")
        warn_of_hard_labels(seen)

    def explanation(self, values: np.ndarray, stderr: np.ndarray, condition_number: float) -> Explanation:
        names, order = self.predictor.class_names, self.given_order
        return Explanation(
            features=tuple(self.features.names[j] for j in order.tolist()),
            values=values[order],
            stderr=stderr[order],
            label=self._label,
            label_name=names and names[self._label],
            probability=self._probability,
            n_queries=self.n_queries,
            explainer=self.explainer.name,
            condition_number=condition_number,
            text=self.features.text,
            spans=self.features.spans,
        )
