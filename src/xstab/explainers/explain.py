"""Explain one prediction."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from xstab._utils.checks import warn, whole_number
from xstab._utils.seeds import Rng, as_seed, stream
from xstab._utils.types import Input, Label, Model, TableLike
from xstab.explainers.cached_game import CachedGame, never_exact_if_random
from xstab.explainers.choice import ExplainerLike, as_explainer, default_explainer, default_method, within
from xstab.explainers.design import solve, values_in
from xstab.explainers.explanation import Explanation
from xstab.explainers.protocol import Design, Estimate, Explainer, OffersDesign
from xstab.explainers.whole_tables import RAW_MARGIN, ExplainsTables
from xstab.features import Cutter, Features, Splitter, feature_space
from xstab.game import MAX_AVERAGED_ROWS, Game
from xstab.models import Predictor, as_predictor
from xstab.models.batches import Batch, rows_within_bytes
from xstab.models.querying import Seen

# A model that samples hard labels shows it best on inputs with features removed. They get a small part of a cap.
_MAX_PROBES = 24
_PROBES_SHARE = 0.05
_SUM_TOLERANCE = 1e-4  # Of two probabilities that a model in single precision means to add up to 1.

_CONSTANT = "The model's output is constant, whatever is removed from this input, so the scores mean nothing."


class Case:
    """Checks the arguments, then the model, and settles on an explainer that keeps within `max_queries`.

    With `may_exceed`, an explainer's `n_samples` is not held against the cap: the caller sets the budgets.
    """

    def __init__(
        self,
        model: Model,
        x: Input,
        explainer: ExplainerLike | None,
        background: TableLike | None,
        split: Splitter | None,
        mask: str | bool | None,
        features: Cutter | None = None,
        max_queries: int | None = None,
        *,
        may_exceed: bool = False,
    ) -> None:
        chosen = None if explainer is None else as_explainer(explainer, x)
        self.max_queries = np.inf if max_queries is None else whole_number("max_queries", max_queries)
        self.predictor = as_predictor(model)
        split = _one_split(split, chosen)
        space = feature_space(model=self.predictor, background=background, split=split, mask=mask, features=features)
        self.features = space.of(x)
        if chosen is not None:
            chosen.validate(len(self.features.names))
        self._outputs, self._n_checks = self._check_model()
        self._n_played = lambda: 0

        if chosen is None:
            choose = default_method if may_exceed else default_explainer
            chosen = choose(self.predictor, self.features, self.queries_left)
        elif max_queries is not None:
            chosen = within(chosen, self.features, self.queries_left, self.max_queries, may_exceed=may_exceed)
        self.explainer = chosen
        warn_of_large_background(chosen, self.features)

    @property
    def n_queries(self) -> int:
        """The queries so far, by this thread."""
        return self._n_checks + self._n_played()

    @property
    def queries_left(self) -> float:
        """What the cap leaves for masks. The whole input is known already, unless the model is random."""
        return self.max_queries - self._n_checks + (not self.predictor.is_random)

    @contextmanager
    def playing(self, label: Label) -> Iterator[Game]:
        """The game for an output. Afterwards, warn if the model's answers could not carry an explanation."""
        (column,) = self.predictor.targets(self.features.original(), label, self._outputs[None])
        with self.predictor.watching() as seen, self.predictor.counting() as spent:
            self._n_played = lambda: spent.n_queries
            seen.add(self._outputs[None])
            yield Game(self.predictor, self.features, int(column))
        warn_of_poor_answers(self.predictor, seen)

    def explanation(self, game: Game, estimate: Estimate, design: Design | None) -> Explanation:
        """The result, with all the queries so far."""
        return as_explanation(game, self.explainer, estimate, design, self._outputs, self.n_queries)

    def _check_model(self) -> tuple[np.ndarray, int]:
        """The outputs for the whole input, and the queries that they and the check for a random model took."""
        with self.predictor.counting() as spent:
            self.predictor.verify(probes(self.features, _PROBES_SHARE * self.max_queries))
            outputs = self.predictor(self.features.original())[0]
        return outputs, spent.n_queries


def explain_game(game: Game, explainer: Explainer, rng: np.random.Generator) -> Explanation:
    """Explain a game whose model has been checked."""
    with game.predictor.counting() as spent:
        outputs = game.predictor(game.features.original())[0]
        estimate, design = run(game, explainer, rng)
    return as_explanation(game, explainer, estimate, design, outputs, spent.n_queries)


def run(game: Game, explainer: Explainer, rng: np.random.Generator) -> tuple[Estimate, Design | None]:
    """The estimate, with the design that it came from if the explainer offers one."""
    if not isinstance(explainer, OffersDesign):
        estimate = explainer.explain(game, rng)
        if isinstance(explainer, ExplainsTables) and not (estimate.values.any() or np.any(estimate.row_spread)):
            warn(_CONSTANT)  # It reads the model, so there are no answers to show this.
        if explainer.averages_background and game.features.rows_per_mask > MAX_AVERAGED_ROWS:
            # It saw a sample of the background, whose error only a design would show.
            estimate = estimate.with_unknown_errors()
        return never_exact_if_random(game, estimate), None
    if not explainer.averages_background:
        design = explainer.design_for(game, rng)
        return never_exact_if_random(game, solve(design, values_in(game, design))), design
    cached = CachedGame.of(game, explainer.budget(game.n_features))
    design = explainer.design_for(cached, rng)
    return cached.estimate(design), design


def warn_of_poor_answers(predictor: Predictor, seen: Seen) -> None:
    if seen.constant and seen.count > 2:
        warn(_CONSTANT)
    if predictor.task.has_classes:
        warn_of_hard_labels(seen)


def warn_of_hard_labels(seen: Seen) -> None:
    if seen.hard_labels and not seen.constant:
        warn(
            "The model returned only 0 and 1, which look like hard labels and hide all small effects. "
            "If it is predict, pass predict_proba instead."
        )


def warn_of_large_background(explainer: Explainer, features: Features) -> None:
    if explainer.averages_background and features.rows_per_mask > MAX_AVERAGED_ROWS:
        warn(
            f"background has {features.rows_per_mask:,} rows, and {explainer.name} spends a query a row on every "
            f"mask; a fixed sample of {MAX_AVERAGED_ROWS:,} is used. Leave the explainer out: the default takes "
            "all the rows at the cost of a few. To choose the rows yourself, pass fewer: 20 to 100 are usual."
        )


def _one_split(split: Splitter | None, explainer: Explainer | None) -> Splitter | None:
    theirs = getattr(explainer, "split", None)
    if split is not None and theirs is not None and theirs != split:
        raise ValueError("split= and the explainer's split_expression differ. Give the words once, as split=.")
    return split or theirs


def probes(features: Features, most: float = np.inf) -> Batch:
    """What a model is checked on: the whole input, then some with features removed."""
    whole = features.original()
    d = len(features.names)
    n_probes = int(min(_MAX_PROBES, most, d, rows_within_bytes(whole)))
    if not features.can_remove or n_probes < 2:
        return whole
    masks = np.arange(d) >= np.linspace(0, d, n_probes)[:, None]
    return features.build_against(masks, np.arange(n_probes) % features.rows_per_mask)


def has_opposite(predictor: Predictor, explainer: Explainer, outputs: np.ndarray) -> bool:
    """Whether the other of two classes has the same scores with the sign changed. `outputs` are by (input, class)."""
    is_binary = predictor.task.has_classes and outputs.shape[1] == 2
    return is_binary and explainer.is_linear and bool(np.abs(outputs.sum(axis=1) - 1).max() < _SUM_TOLERANCE)


def as_explanation(
    game: Game, explainer: Explainer, estimate: Estimate, design: Design | None, outputs: np.ndarray, n_queries: int
) -> Explanation:
    """The result, with the features as the user gave them. Masks follow the background's columns instead."""
    features = game.features
    predictor = game.predictor
    background_stderr = np.full(game.n_features, np.nan)
    if estimate.row_spread is not None and features.row_weights is None:  # Centres of clusters are no sample.
        background_stderr = estimate.row_spread / np.sqrt(features.rows_per_mask)
    order = features.given_order
    return Explanation(
        features=tuple(features.names[j] for j in order.tolist()),
        values=estimate.values[order],
        stderr=estimate.stderr[order],
        label=game.label,
        label_name=predictor.class_names and predictor.class_names[game.label],
        prediction=float(outputs[game.label]),
        n_queries=n_queries,
        explainer=explainer.name,
        condition_number=np.nan if design is None else design.condition_number(),
        text=features.text,
        spans=features.spans,
        baseline=estimate.baseline,
        background_stderr=None if features.background is None else background_stderr[order],
        scale=estimate.scale,
        view=features.view().take(order),
        task=predictor.task.name,
        answer=features.answer,
        notes=features.notes,
        class_names=predictor.class_names,
        has_opposite=has_opposite(predictor, explainer, outputs[None]) and estimate.scale != RAW_MARGIN,
    )


def with_unread(explanation: Explanation, features: Features) -> Explanation:
    """For an input that the model reads only in part: the scores of all its features, which are 0 if unread."""
    if features.whole is None:
        return explanation
    whole, places = features.whole
    values, stderr = np.zeros((2, len(whole.names)))
    values[places] = explanation.values
    stderr[places] = explanation.stderr
    return replace(
        explanation,
        features=whole.names,
        values=values,
        stderr=stderr,
        text=whole.text,
        spans=whole.spans,
        view=whole.view(),
        unread=tuple(np.setdiff1d(np.arange(len(values)), places).tolist()),
    )


def explain(
    model: Model,
    x: Input,
    explainer: ExplainerLike | None = None,
    *,
    label: Label = None,
    background: TableLike | None = None,
    split: Splitter | None = None,
    mask: str | bool | None = None,
    rng: Rng = None,
    features: Cutter | None = None,
    max_queries: int | None = None,
) -> Explanation:
    """Score each feature of one input by its effect on a class's probability, or on a predicted number.

    Parameters
    ----------
    model : object
        Anything that `as_predictor` takes.
    x : object
        A text, a pair of texts, an image, or one row as a Series, a dict, a one-row DataFrame or an array.
    explainer : explainer or callable, optional
        One of xstab's explainers, or a function ``(predict_proba, x, label, rng) -> attributions``. The default
        gives Shapley values, by a method that suits the model. For a tree model that is `TreeShap`, whose scores may
        be in log-odds: the result's `scale` says so.
    label : int or str, optional
        The class or output, as a column index or a name. The default is the predicted class.
    background : table, optional
        For a row: the rows whose values stand in for a removed column. The default explainer takes all the
        training rows. With any other, each row costs one query a mask.
    split : str or callable, optional
        For a text: a regular expression that matches words, or a function such as ``str.split``.
    mask : str or True, optional
        For a text: what replaces a removed word, or True for the tokenizer's mask token. By default the
        word is deleted.
    rng : int or Generator, optional
        The seed.
    features : object, optional
        How the input is cut, such as `xstab.features.Groups` or `xstab.features.Sentences`.
    max_queries : int, optional
        The most inputs that the model may evaluate, whatever the size of the background. It lowers a default
        budget. An explainer whose `n_samples` would cost more is refused.

    Returns
    -------
    Explanation
        The scores and their errors. It names the explainer that was used.

    Examples
    --------
    >>> model = lambda texts: [0.5 + 0.25 * ("good" in text) for text in texts]
    >>> explain(model, "a good film").top(1)
    [('good', 0.25)]
    """
    generator = stream(as_seed(rng))
    case = Case(model, x, explainer, background, split, mask, features, max_queries)
    with case.playing(label) as game:
        estimate, design = run(game, case.explainer, generator)
    return with_unread(case.explanation(game, estimate, design), game.features)
