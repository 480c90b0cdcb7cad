"""What each condition does to the prediction itself: how often it changes, and how often it is right."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from xstab.audit.records import INPUT, RESEED, Scores
from xstab.audit.settings import OUTPUT_DRAWS, Experiment, Job, Stream
from xstab.features import Features
from xstab.game import Game
from xstab.models import Task
from xstab.noise.sources.input import predictions
from xstab.noise.sources.protocol import Perturbation

# Output noise costs no query, so its rates can be close to exact.
_OUTPUT_FLIP_DRAWS = 400
# Outputs that differ by less than this share of their size are equal in single precision.
_ROUND_OFF = 1e-6


class Draw(NamedTuple):
    """One branch of one draw for one input, to be explained with each of `seeds`."""

    input: int
    condition: int
    draw: int
    #: How many draws it stands for.
    weight: float
    branch: int
    seeds: Sequence[int]
    perturbation: Perturbation


class Predictions:
    """The model's clean `outputs` for some inputs, and the `games` that explain them."""

    def __init__(self, experiment: Experiment, jobs: Sequence[Job], cut: Sequence[Features]) -> None:
        self._experiment = experiment
        self._settings = experiment.settings
        self.jobs = jobs
        predictor = experiment.predictor
        whole = cut[0].originals(cut)
        self.outputs = predictor(whole)
        self._decided = _as_decided(predictor.task, self.outputs, predictor.decide(whole, self.outputs))
        labels = predictor.targets(whole, experiment.label, self.outputs).tolist()
        self.games = [Game(predictor, features, label) for features, label in zip(cut, labels, strict=True)]

    def rates(self, draws: Sequence[Draw], scores: Scores) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """What each condition does to the prediction itself, and whether it moves the output at all."""
        settings = self._settings
        shape = (len(self.games), len(settings.conditions))
        moved = np.zeros(shape, bool)
        unchanged = self._outcomes(np.arange(shape[0]), self._decided)
        rates = {name: np.full(shape, np.nan) for name in unchanged}
        asked = [draw for draw in draws if settings.conditions[draw.condition].source not in OUTPUT_DRAWS]
        if asked:
            inputs, conditions = np.array([(draw.input, draw.condition) for draw in asked]).T
            outputs, decided = self._predictions(asked)
            clean = self.outputs[inputs]
            is_moved = np.abs(outputs - clean).max(axis=1) > _ROUND_OFF * np.abs(clean).max(axis=1)
            moved[inputs[is_moved], conditions[is_moved]] = True
            outcomes = self._outcomes(inputs, decided) | self._changes(asked, scores)
            rates |= _weighted_rates(asked, outcomes, unchanged, shape)
        for c, (source, level) in enumerate(settings.conditions):
            if source == RESEED or (not level and (source == INPUT or source in OUTPUT_DRAWS)):
                for name, values in unchanged.items():
                    rates[name][:, c] = values
        if self._experiment.predictor.task.has_classes:
            for i, c, found in self._curve_rates():
                for name, values in found.items():
                    rates[name][i, c] = values.mean()
        return rates, moved

    def _predictions(self, draws: Sequence[Draw]) -> tuple[np.ndarray, np.ndarray]:
        """The outputs for each draw's whole input, and the same as the model decides on them."""
        inputs = [draw.input for draw in draws]
        outputs = self.outputs[inputs]
        decided = self._decided[inputs]
        games = [draw.perturbation.game for draw in draws]
        # A game that only weighs the clean answers differently has the clean prediction.
        others = [i for i, game in enumerate(games) if not game.shortcut or game.shortcut.outputs]
        if others:
            with self._experiment.naming_the_noise():
                outputs[others], decisions = predictions([games[i] for i in others])
            decided[others] = _as_decided(self._experiment.predictor.task, outputs[others], decisions)
        return outputs, decided

    def _outcomes(self, inputs: np.ndarray, decided: np.ndarray) -> dict[str, np.ndarray]:
        task = self._experiment.predictor.task
        unknown = np.full(len(inputs), np.nan)
        if not task.has_classes:
            return {"flip_rate": unknown, "accuracy": unknown}
        accuracy = unknown
        if self.jobs[0].truth is not None:
            accuracy = task.correct(decided, np.array([self.jobs[i].truth for i in inputs]))
        return {"flip_rate": task.changed(self._decided[inputs], decided).astype(float), "accuracy": accuracy}

    def _changes(self, draws: Sequence[Draw], scores: Scores) -> dict[str, np.ndarray]:
        """What the kind of input says has changed in each draw, under the first explainer."""
        runs = scores.runs
        keys = zip(
            *(column.tolist() for column in (runs.inputs, runs.conditions, runs.draws, runs.branches)), strict=True
        )
        places = {key: run for run, key in enumerate(keys)}
        changes: dict[str, np.ndarray] = {}
        for d, draw in enumerate(draws):
            run = places[draw.input, draw.condition, draw.draw, draw.branch]
            before = scores.clean[draw.input, 0, runs.seeds[run]]
            found = self.games[draw.input].features.changes(
                draw.perturbation.game.features, before, runs.scores[run, 0]
            )
            if not found and not changes:
                break
            for name, value in found.items():
                changes.setdefault(name, np.zeros(len(draws)))[d] = value
        return changes

    def _curve_rates(self) -> Iterator[tuple[int, int, dict[str, np.ndarray]]]:
        """A prediction costs far less than an explanation, so the curves' rates rest on more draws."""
        experiment = self._experiment
        settings = self._settings
        task = experiment.predictor.task
        inputs = [i for i, job in enumerate(self.jobs) if job.position % settings.curve_step == 0]
        if experiment.input_source is None or not inputs:
            return
        n_draws = math.ceil(experiment.effort.flips / experiment.n_inputs)
        seeds = []
        for i in inputs:
            rng = experiment.stream(self.jobs[i].position, Stream.FLIPS)
            normal = settings.output_unit * rng.standard_normal((_OUTPUT_FLIP_DRAWS, self.outputs.shape[1]))
            seeds += rng.integers(2**63, size=n_draws).tolist()
            for level in filter(None, settings.output_levels):
                noisy = task.add_noise(self.outputs[i, None], math.sqrt(level) * normal, settings.clip)
                found = self._outcomes(np.full(len(noisy), i), noisy)
                found["flip_rate"] = task.changed(np.broadcast_to(self.outputs[i], noisy.shape), noisy)
                # The whole input is one query, so shared and per-query noise do the same to it.
                yield from ((i, settings.place(source, level), found) for source in OUTPUT_DRAWS)
        copies = np.repeat(inputs, n_draws)
        for level in filter(None, settings.input_levels):
            answers = experiment.input_source.predictions([self.games[i] for i in copies], level, seeds)
            found = self._outcomes(copies, _as_decided(task, *answers))
            for i in inputs:
                yield i, settings.place(INPUT, level), {name: values[copies == i] for name, values in found.items()}


def _as_decided(task: Task, outputs: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    """The outputs, made certain where a model decides on another class than `task` would read from them."""
    if not task.has_classes:
        return outputs
    certain = np.eye(outputs.shape[1])[decisions]
    return np.where((task.decide(outputs) == decisions)[:, None], outputs, certain)


def _weighted_rates(
    draws: Sequence[Draw],
    outcomes: Mapping[str, np.ndarray],
    unchanged: Mapping[str, np.ndarray],
    shape: tuple[int, int],
) -> dict[str, np.ndarray]:
    """Means by (input, condition). Where a draw makes no edit, the outcome is the clean one."""
    inputs = np.array([draw.input for draw in draws])
    cells = np.ravel_multi_index((inputs, [draw.condition for draw in draws]), shape)
    sums: Callable[[object], np.ndarray] = partial(np.bincount, cells, minlength=math.prod(shape))
    n_draws = sums([draw.weight * (draw.branch == 0) for draw in draws]).reshape(shape)
    weights = np.array([draw.weight * draw.perturbation.chance for draw in draws])
    rates = {}
    for name, values in outcomes.items():
        clean = unchanged.get(name, np.zeros(shape[0]))
        shifts = sums(weights * (values - clean[inputs])).reshape(shape)
        rates[name] = clean[:, None] + shifts / np.where(n_draws, n_draws, np.nan)
    return rates
