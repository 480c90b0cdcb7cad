"""Audit one input: all its clean and perturbed explanations."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from xstab._checks import holding_warnings, warn
from xstab._seeds import stream
from xstab.explainers.design import Design, solve
from xstab.explainers.explain import warn_of_hard_labels
from xstab.explainers.protocol import Explainer, OffersDesign
from xstab.features import Features, FeatureSpace, NoWords
from xstab.game import Game, Shortcut, play
from xstab.metrics.comparison import MEASURES, measure
from xstab.models import Predictor
from xstab.noise import ProbabilityPerturber
from xstab.noise.embedding import SideBySide
from xstab.noise.output import DRAWS, add_noise
from xstab.noise.sampling import InputNoise, apply, noisy_predictions
from xstab.stability.audit.records import INPUT, Arm, Omission, Outcome, Record, Runs, Settings, mean_of_known

# Each purpose draws from a stream of its own, so that adding a level or an explainer changes no other number.
_MASKS, _INPUT_NOISE, _OUTPUT_NOISE, _FLIPS = range(4)
_OUTPUT_FLIP_DRAWS = 400
Designs = dict[tuple[int, int], Design]  # By explainer and seed.


@dataclass(frozen=True)
class Plan:
    """What every input's audit needs. It travels to each worker once."""

    predictor: Predictor
    space: FeatureSpace
    explainers: Sequence[Explainer]
    noise: InputNoise
    settings: Settings
    flip_draws: int

    @property
    def steps(self) -> int:
        """How often `run` ticks."""
        return len(self.settings.draws) * (1 + len(self.settings.input_levels))

    def run(self, position: int, x: Any, truth: int | None, tick: Callable[[], Any] = lambda: None) -> Record:
        # An empty cache keeps memory flat, and makes the batches the same in any order and on any worker.
        self.predictor.forget()
        return _Trial(self, position, self.space.of(x)).record(truth, tick)


def omission(position: int, error: Exception) -> Omission:
    reason = " ".join("".join(traceback.format_exception_only(error)).split())
    return Omission(position, str(error) if isinstance(error, NoWords) else reason, isinstance(error, NoWords))


class _Trial:
    def __init__(self, plan: Plan, position: int, features: Features) -> None:
        self.plan, self.settings, self.position, self.features = plan, plan.settings, position, features
        self.queries_before = plan.predictor.n_queries
        self.answer = plan.predictor(features.original())[0]
        self.game = Game(plan.predictor, features, int(self.answer.argmax()))
        self.constant = True
        self.condition_numbers = np.full(len(plan.explainers), np.nan)

    def record(self, truth: int | None, tick: Callable[[], Any]) -> Record:
        settings, label, names = self.settings, self.game.label, self.plan.predictor.class_names
        with holding_warnings() as warnings:
            runs = np.concatenate([self._run_draw(i, seeds, tick) for i, seeds in enumerate(settings.draws)], axis=2)
            predictions = self._predictions()
        clean = runs[:, 0]
        return Record(
            position=self.position,
            features=self.features.names,
            text=self.features.text,
            spans=self.features.spans,
            label=label,
            label_name=names and names[label],
            constant=self.constant,
            clean=clean.copy(),
            outcomes=self._outcomes(runs, predictions, truth),
            budgets=np.array(
                [e.budget(self.game.n_features) for e in self.plan.explainers],
                float,
            ),
            condition_numbers=self.condition_numbers,
            n_queries=self.plan.predictor.n_queries - self.queries_before,
            warnings=tuple(sorted(warnings)),
            arms=tuple(settings.arms),
        )

    def _outcomes(self, runs: np.ndarray, predictions: list[np.ndarray], truth: int | None) -> dict[Arm, Outcome]:
        measures = np.array([self._measures(own) for own in runs])
        seeds = np.arange(self.settings.repeats)
        draws = np.concatenate([np.full(len(shared), i) for i, shared in enumerate(self.settings.draws)])
        unedited = np.zeros((len(seeds), self.game.n_features), bool)
        return {
            arm: Outcome(
                dict(zip(MEASURES, measures[:, i].T, strict=True)),
                float(np.mean(predicted != self.game.label)),
                np.nan if truth is None else float(np.mean(predicted == truth)),
                Runs(runs[:, i].copy(), seeds, draws, np.ones(len(seeds)), unedited)
                if arm.source == INPUT and arm.level
                else None,
            )
            for i, (arm, predicted) in enumerate(zip(self.settings.arms, predictions, strict=True))
        }

    def _stream(self, purpose: int, index: int = 0) -> np.random.Generator:
        return stream(self.settings.seed, self.position, purpose, index)

    def _seed(self, purpose: int, index: int) -> int:
        return int(self._stream(purpose, index).integers(2**63))

    def _run_draw(self, draw: int, seeds: np.ndarray, tick: Callable[[], Any]) -> np.ndarray:
        """Scores by (explainer, arm, seed, feature) under one draw of each noise. Arm 0 is the clean run."""
        settings, predictor = self.settings, self.plan.predictor
        designs = {
            (e, seed): explainer.design_for(self.game, self._stream(_MASKS, seed))
            for e, explainer in enumerate(self.plan.explainers)
            if isinstance(explainer, OffersDesign)
            for seed in seeds.tolist()
        }
        if draw == 0:
            for e in {e for e, _ in designs}:
                self.condition_numbers[e] = designs[e, 0].condition_number()
        perturbers = [
            ProbabilityPerturber(predictor, level, draw=kind, clip=settings.clip, rng=self._seed(_OUTPUT_NOISE, draw))
            for kind in DRAWS
            for level in settings.output_levels
            if level
        ]
        games = [
            self.game,
            *(
                Game(
                    p, self.features, self.game.label, Shortcut(self.game, lambda a, p=p: p.noise(a.digests, a.outputs))
                )
                for p in perturbers
            ),
        ]
        with predictor.watching() as seen:
            clean, *outputs = self._explain(games, designs, seeds)
            if seen.constant and not designs:
                self._probe()
        # Without a background nothing can be removed, and only the explainer can say that nothing matters.
        self.constant &= seen.constant and (self.features.can_remove or not np.nan_to_num(clean).any())
        warn_of_hard_labels(seen)
        tick()
        arms, inputs = [clean], self._under_input_noise(draw, designs, seeds)
        for level in settings.input_levels:
            arms.append(next(inputs) if level else clean)
            tick()
        arms += [outputs.pop(0) if level else clean for level in settings.output_levels * len(DRAWS)]
        return np.stack(arms, axis=1)

    def _under_input_noise(self, draw: int, designs: Designs, seeds: np.ndarray) -> Iterator[np.ndarray]:
        """The scores at each input level but 0."""
        noise, predictor, label = self.plan.noise, self.plan.predictor, self.game.label
        levels, seed = [level for level in self.settings.input_levels if level], self._seed(_INPUT_NOISE, draw)
        games = (Game(*apply(noise, predictor, self.features, level, seed), label) for level in levels)
        if designs and len(levels) > 1 and SideBySide.suits(noise, predictor):
            together = list(games)
            joint = SideBySide([game.predictor for game in together])
            asked = Game(joint, self.features, label)
            together = [replace(game, shortcut=Shortcut(asked, joint.part(i))) for i, game in enumerate(together)]
            yield from self._explain(together, designs, seeds)
        else:
            for game in games:
                yield from self._explain([game], designs, seeds)

    def _explain(self, games: list[Game], designs: Designs, seeds: np.ndarray) -> list[np.ndarray]:
        """Scores by (explainer, seed, feature) for each game. `source` and its views give all their values at once."""
        scores = np.empty((len(games), len(self.plan.explainers), len(seeds), self.game.n_features))
        if designs:
            # All explainers' and seeds' masks go in one call, which fills batches and finds duplicates.
            masks = [design.masks for design in designs.values()]
            values = play(games, np.concatenate(masks))
            parts = np.split(values, np.cumsum([len(part) for part in masks[:-1]]), axis=1)
            for ((e, seed), design), part in zip(designs.items(), parts, strict=True):
                scores[:, e, seed - seeds[0]] = [solve(design, row).values for row in part]
        for e, explainer in enumerate(self.plan.explainers):
            for seed in () if isinstance(explainer, OffersDesign) else seeds.tolist():
                with games[0].predictor.watching() as seen:
                    scores[:, e, seed - seeds[0]] = [
                        explainer.explain(g, self._stream(_MASKS, seed)).values for g in games
                    ]
                if not seen.count and games[0] is self.game and len(games) > 1:
                    warn(f"{explainer.name} never calls predict_proba, so output noise cannot reach it.")
        return list(scores)

    def _probe(self) -> None:
        """An opaque explainer may ask too little to show whether the model is constant."""
        if self.features.can_remove:
            self.game(np.tri(self.game.n_features + 1, self.game.n_features, -1, dtype=bool))

    def _measures(self, runs: np.ndarray) -> np.ndarray:
        """By (arm, measure). A perturbed run is compared with the clean run of its own seed."""
        clean, k, by = runs[0], self.settings.k, self.settings.by
        reseeded = [(clean[s], clean[t]) for seeds in self.settings.draws for s, t in pairwise(seeds)]
        table = []
        for pairs in [reseeded, *(zip(clean, arm, strict=True) for arm in runs[1:])]:
            results = [measure(a, b, k, by)[0] for a, b in pairs]
            table.append(mean_of_known(np.array([[result[name] for name in MEASURES] for result in results])))
        return np.array(table)

    def _predictions(self) -> list[np.ndarray]:
        """For each arm, the labels that the whole input gets under several draws."""
        settings, rng = self.settings, self._stream(_FLIPS)
        normal = rng.standard_normal((_OUTPUT_FLIP_DRAWS, len(self.answer)))
        seeds = rng.integers(2**63, size=self.plan.flip_draws).tolist()
        clean, copies = self.answer[None], [self.features] * len(seeds)
        inputs = [
            noisy_predictions(self.plan.noise, self.plan.predictor, copies, level, seeds) if level else clean
            for level in settings.input_levels
        ]
        outputs = [add_noise(clean, np.sqrt(level) * normal, settings.clip) for level in settings.output_levels]
        return [answers.argmax(axis=1) for answers in [clean, *inputs, *outputs * len(DRAWS)]]
