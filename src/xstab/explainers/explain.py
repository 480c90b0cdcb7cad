"""Explain one prediction."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from xstab._utils.checks import warn, whole_number
from xstab._utils.seeds import Rng, as_seed, stream
from xstab._utils.types import Input, Label, Model, TableLike
from xstab.explainers.choice import ExplainerLike, as_explainer, default_explainer, default_method, within
from xstab.explainers.design import solve
from xstab.explainers.explanation import Explanation
from xstab.explainers.ledger import Ledger
from xstab.explainers.protocol import Design, Estimate, Explainer, OffersDesign
from xstab.features import Cutter, Features, Splitter, feature_space
from xstab.game import MAX_AVERAGED_ROWS, Game
from xstab.models import Predictor, as_predictor
from xstab.models.batches import Batch, rows_within_bytes
from xstab.models.querying import Seen

# A model that samples hard labels shows it best on inputs with features removed. They get a small part of a cap.
_MAX_PROBES = 24
_PROBES_SHARE = 0.05


class Case:
    """Checks the arguments, then the model, and settles on an explainer that keeps within `max_queries`.

    With `may_exceed`, an explainer's own `n_samples` is not held against the cap: the caller sets the budgets.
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
        space = feature_space(
            background=background,
            split=_one_split(split, chosen),
            mask=mask,
            features=features,
            mask_token=self.predictor.mask_token,
            special_tokens=self.predictor.special_tokens,
        )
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
        if chosen.averages_background:
            self.features = Game(self.predictor, self.features, label=0).averaged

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
        with self.predictor.watching() as seen, self.predictor.counting() as spent:
            self._n_played = lambda: spent.n_queries
            seen.add(self._outputs[None])
            yield Game(self.predictor, self.features, self.predictor.label_index(label, self._outputs))
        if seen.constant and seen.count > 2:
            warn("The model's output is constant, whatever is removed from this input, so the scores mean nothing.")
        if self.predictor.task.has_classes:
            warn_of_hard_labels(seen)

    def explanation(self, game: Game, estimate: Estimate, design: Design | None) -> Explanation:
        """The result, with all the queries so far."""
        return _explanation(game, self.explainer, estimate, design, self._outputs, self.n_queries)

    def _check_model(self) -> tuple[np.ndarray, int]:
        """The outputs for the whole input, and the queries that they and the check for a random model took."""
        with self.predictor.counting() as spent:
            self.predictor.verify(_probes(self.features, min(_MAX_PROBES, _PROBES_SHARE * self.max_queries)))
            outputs = self.predictor(self.features.original())[0]
        return outputs, spent.n_queries


def explain_game(game: Game, explainer: Explainer, rng: np.random.Generator) -> Explanation:
    """Explain a game whose model has been checked."""
    with game.predictor.counting() as spent:
        outputs = game.predictor(game.features.original())[0]
        game, estimate, design = run(game, explainer, rng)
    return _explanation(game, explainer, estimate, design, outputs, spent.n_queries)


def run(game: Game, explainer: Explainer, rng: np.random.Generator) -> tuple[Game, Estimate, Design | None]:
    """The estimate, with the design and the `Ledger` that it came from if the explainer offers one."""
    if not isinstance(explainer, OffersDesign):
        return game, explainer.explain(game, rng), None
    ledger = Ledger.of(game, explainer.budget(game.n_features))
    design = explainer.design_for(ledger, rng)
    return ledger, solve(design, ledger(design.masks, design.rows)), design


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
            f"mask; a fixed sample of {MAX_AVERAGED_ROWS:,} is used. The default explainer takes all the rows at "
            "the cost of a few. To choose the rows yourself, pass fewer: 20 to 100 are usual."
        )


def _one_split(split: Splitter | None, explainer: Explainer | None) -> Splitter | None:
    own = getattr(explainer, "split", None)
    if split is not None and own is not None and own != split:
        raise ValueError("split= and the explainer's split_expression differ. Give the words once, as split=.")
    return split or own


def _probes(features: Features, n_probes: float) -> Batch:
    """The whole input, then some with features removed."""
    whole = features.original()
    d = len(features.names)
    n_probes = int(min(n_probes, d, rows_within_bytes(whole)))
    if not features.can_remove or n_probes < 2:
        return whole
    masks = np.arange(d) >= np.linspace(0, d, n_probes)[:, None]
    return features.build_against(masks, np.arange(n_probes) % features.rows_per_mask)


def _explanation(
    game: Game, explainer: Explainer, estimate: Estimate, design: Design | None, outputs: np.ndarray, n_queries: int
) -> Explanation:
    features = game.features
    predictor: Predictor = game.predictor
    # Masks follow the background's columns, and results those of the user's row.
    order = features.given_order
    baseline = estimate.baseline
    background_stderr = np.full(game.n_features, np.nan)
    if design is not None and isinstance(game, Ledger):
        baseline = game.baseline() if np.isnan(baseline) else baseline
        background_stderr = game.background_stderr(design)
    if estimate.row_spread is not None and features.row_weights is None:
        background_stderr = estimate.row_spread / np.sqrt(features.rows_per_mask)
    return Explanation(
        features=tuple(features.names[j] for j in order.tolist()),
        values=estimate.values[order],
        stderr=estimate.stderr[order],
        label=game.label,
        label_name=predictor.class_names and predictor.class_names[game.label],
        n_queries=n_queries,
        explainer=explainer.name,
        condition_number=np.nan if design is None else design.condition_number(),
        text=features.text,
        spans=features.spans,
        prediction=float(outputs[game.label]),
        baseline=baseline,
        background_stderr=None if features.background is None else background_stderr[order],
        scale=estimate.scale,
        view=features.view().take(order),
        task=predictor.task.name,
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
        gives Shapley values, by a method that suits the kind of model and the size of the background.
    label : int or str, optional
        The class or output, as a column index or a name. The default is the predicted class.
    background : table, optional
        For a row: the rows whose values stand in for a removed column. The default explainer takes all the
        training rows, and samples them. With any other, each row costs one query a mask.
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
        budget. An explainer whose own `n_samples` would cost more is refused.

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
        outcome = run(game, case.explainer, generator)
    return case.explanation(*outcome)
