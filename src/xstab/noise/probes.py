"""A sample of the inputs with their clean predictions, from which an audit learns what it is about to audit."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from xstab._utils.seeds import stream
from xstab._utils.tables import check_same_order
from xstab._utils.types import Input, Label
from xstab.features import Features, FeatureSpace
from xstab.features.protocol import NoFeatures
from xstab.game import Game
from xstab.models import Predictor
from xstab.models.batches import join

# Enough to place a 2% share of flips.
_MOST_INPUTS = 300
_STREAM = 0xCA1
# A model that may sample is asked twice about this many inputs with features removed, made from a few of the probes.
_N_ASKED_TWICE = 64
_N_HALVED_INPUTS = 16
_SAMPLING_STREAM = 0x5A3
# Of the shares that a model gives which counts votes or prints few decimals.
_DENOMINATORS = np.array([*range(1, 101), 10_000])
_SINGLE_PRECISION = 1e-7
_ALL_BUT_CERTAIN = 1e-5


class Probes:
    """Inputs that fail are left out: the audit reports those when it reaches them.

    Attributes
    ----------
    positions : list of int
        Where the probes stand among the inputs. `features`, `outputs` and `games` go with them.
    truths : ndarray or None
        The true label of every input, not only of the probes.
    """

    def __init__(
        self, predictor: Predictor, xs: Sequence[Input], space: FeatureSpace, y: list[object] | None, seed: int
    ) -> None:
        self.predictor = predictor
        self.rng = stream(seed, _STREAM)
        chosen = sorted(self.rng.permutation(len(xs))[:_MOST_INPUTS].tolist())
        usable, self.outputs = _predict_usable(predictor, {i: xs[i] for i in chosen}, space)
        self.positions = list(usable)
        self.features = list(usable.values())
        self.games = [Game(predictor, features, 0) for features in self.features]
        self.truths = None if y is None else predictor.task.truths(y, predictor.class_names, self.outputs.shape[1])

    def column(self, label: Label) -> int:
        """The output that `label` names. Without one it is the first probe's default."""
        return int(self.predictor.targets(self.features[0].original(), label, self.outputs[:1])[0])

    def output_unit(self, label: Label) -> float:
        """The unit of output noise. One input has no spread, so the background lends one."""
        first = self.features[0]
        task = self.predictor.task
        column = self.column(label)
        if task.has_classes or not first.can_remove:
            return task.noise_unit(self.outputs[:, column])
        rows = np.arange(min(first.rows_per_mask, _MOST_INPUTS))
        emptied = self.predictor(first.build_against(np.zeros((len(rows), len(first.names)), bool), rows))
        return task.noise_unit(np.concatenate([self.outputs, emptied])[:, column])


def one_for_each_input(
    name: str, values: object, inputs: object, n_inputs: int, *, allows_rows: bool = False
) -> list[object] | None:
    """Labels or segments as a list, checked against the inputs. A model of several outputs has a row of labels each."""
    if values is None:
        return None
    check_same_order(values, name, getattr(inputs, "index", None))
    array = np.array(list(values) if isinstance(values, Iterator) else values, object)
    is_row_each = allows_rows and array.ndim == 2 and len(array) == n_inputs and array.shape[1] > 1
    listed = (array if is_row_each else array.ravel()).tolist()
    if len(listed) != n_inputs:
        raise ValueError(f"{name} must have one label for each input: got {len(listed)} for {n_inputs} inputs.")
    return listed


def _predict_usable(
    predictor: Predictor, xs: dict[int, Input], space: FeatureSpace
) -> tuple[dict[int, Features], np.ndarray]:
    usable: dict[int, Features] = {}
    errors: list[Exception] = []
    for i, x in xs.items():
        try:
            usable[i] = space.of(x)
        except ValueError as error:
            errors.append(error)
    if usable:
        cut = list(usable.values())
        # Inputs that fail are sought one by one below, and reported by the audit.
        with suppress(Exception):
            look_for_sampling(predictor, cut)
        with suppress(Exception):
            return usable, predictor(cut[0].originals(cut))
    answers: dict[int, np.ndarray] = {}
    for i, features in usable.items():
        try:
            if not answers:
                predictor.verify(features.original())
            answers[i] = predictor(features.original())[0]
        except Exception as error:
            errors.append(error)
    if not answers:
        raise next((error for error in errors if not isinstance(error, NoFeatures)), errors[0])
    return {i: usable[i] for i in answers}, np.array(list(answers.values()))


def look_for_sampling(predictor: Predictor, inputs: Sequence[Features]) -> None:
    """Set ``is_random`` if the model samples. It shows that where it is unsure, as with half the features removed."""
    predictor.verify(inputs[0].whole_and_empty())
    if predictor.is_random or not _could_repeat_by_chance(predictor(inputs[0].original())):
        return
    rng = stream(0, _SAMPLING_STREAM)
    chosen = inputs[:: max(len(inputs) // _N_HALVED_INPUTS, 1)][:_N_HALVED_INPUTS]
    probes = []
    for turn in range(_N_ASKED_TWICE):
        features = chosen[turn % len(chosen)]
        if features.can_remove:
            mask = rng.random((1, len(features.names))) < 0.5
            probes.append(features.build_against(mask, rng.integers(features.rows_per_mask, size=1)))
        else:
            probes.append(features.original())
    predictor.verify(join(probes), thorough=True)


def _could_repeat_by_chance(answer: np.ndarray) -> bool:
    """Labels, ratings, short decimals and shares of some votes can, and so can any answer that is all but certain."""
    multiples = np.outer(_DENOMINATORS, answer)
    is_round = np.abs(multiples - multiples.round()) <= _SINGLE_PRECISION * _DENOMINATORS[:, None]
    return bool(is_round.all(axis=1).any() or np.abs(answer - answer.round()).max() < _ALL_BUT_CERTAIN)
