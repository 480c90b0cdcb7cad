"""From the records to one figure and one interval for each source. Everything that an audit says reads these."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xstab.audit.records import (
    BACKGROUND,
    INPUT,
    MODEL_SAMPLING,
    RESEED,
    RETRAINING,
    Block,
    Case,
    Condition,
    Omission,
    Runs,
    Scores,
    mean_of_known,
)
from xstab.audit.settings import Settings
from xstab.metrics.pooling import Comparisons, Pooled, compare, pooled_figures

_USUAL_ORDER = (RESEED, BACKGROUND, INPUT, RETRAINING)
# Relative squared changes below this are round-off.
_ROUND_OFF = 1e-20


class Effect(NamedTuple):
    """What one source, at one level, does to one explainer's scores on some inputs."""

    explainer: int
    condition: Condition
    change: Pooled
    top_k_overlap: Pooled
    top_k_changed: Pooled
    #: The overlap of two unrelated rankings.
    chance_overlap: float
    n_inputs: int

    @property
    def source(self) -> str:
        return self.condition.source


class Draws:
    """Groups runs of one condition by input and draw. A draw's seeds are averaged, and its branches weighted."""

    def __init__(self, runs: Runs) -> None:
        keys = runs.inputs * (runs.draws.max() + 1) + runs.draws
        _, first, self.of_run = np.unique(keys, return_index=True, return_inverse=True)
        self.inputs = runs.inputs[first]
        self.numbers = runs.draws[first]
        #: Each draw's place among those of its input, and its share of that input's mean.
        self.columns = np.arange(len(first)) - np.searchsorted(self.inputs, self.inputs)
        self.counts = runs.counts[first]
        self.weights = self.counts / np.bincount(self.inputs, self.counts)[self.inputs]
        n_seeds = np.bincount(self.of_run, runs.branches == 0)
        self._shares = runs.chances / n_seeds[self.of_run]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """By (draw, ...), from values by (run, ...) that are 0 where nothing changes."""
        sums = np.zeros((len(self.inputs), *values.shape[1:]))
        np.add.at(sums, self.of_run, (values.T * self._shares).T)
        return sums


class _Table(NamedTuple):
    """By (input, draw, explainer), with NaN where there is no such comparison."""

    squared_change: np.ndarray
    #: The share of the top k that is lost.
    lost: np.ndarray
    top_k_changed: np.ndarray
    weights: np.ndarray


class Estimates:
    """An audit's records, and the effect of any condition on any group of its inputs.

    Attributes
    ----------
    blocks : list of Block
        Only the inputs that count in the figures. `cases` lists them, and groups of inputs are places among those.
    """

    def __init__(self, settings: Settings, blocks: Sequence[Block], omissions: Sequence[Omission] = ()) -> None:
        self.settings = settings
        self.all_blocks = tuple(blocks)
        self.omissions = tuple(omissions)
        counted = [[i for i, case in enumerate(block.cases) if not case.excluded] for block in blocks]
        self.blocks = [block.take(places) for block, places in zip(blocks, counted, strict=True) if places]
        self.cases = [case for block in self.blocks for case in block.cases]
        self.explainers = range(len(settings.explainers))
        self._tables: dict[Condition, _Table] = {}

    @cached_property
    def all_cases(self) -> list[Case]:
        return [case for block in self.all_blocks for case in block.cases]

    @cached_property
    def tried(self) -> list[Condition]:
        """One for each source that tested something. That of the input noise is at the verdict's level."""
        settings = self.settings
        conditions = {RESEED: Condition(RESEED)} | {note.name: Condition(note.name) for note in settings.sources}
        noise = Condition(INPUT, settings.level)
        if settings.level and (any(case.is_perturbed for case in self.cases) or self.moved_the_scores(noise).any()):
            conditions[INPUT] = noise
        ordered = [conditions[name] for name in dict.fromkeys([*_USUAL_ORDER, *conditions]) if name in conditions]
        return [one for one in ordered if any(self.runs(one)) and not self._is_the_same_model(one)]

    @property
    def untested(self) -> tuple[str, ...]:
        names = [*([INPUT] if self.settings.input_noise else []), *(note.name for note in self.settings.sources)]
        return tuple(name for name in names if name not in {condition.source for condition in self.tried})

    @cached_property
    def overall(self) -> list[Effect]:
        """For each explainer, the effect of each source on all inputs."""
        return self.effects(self.tried)

    @cached_property
    def segments(self) -> dict[str, list[int]]:
        members = defaultdict(list)
        for i, case in enumerate(self.cases):
            if case.segment is not None:
                members[case.segment].append(i)
        return {name: members[name] for name in sorted(members, key=_in_natural_order)}

    @cached_property
    def by_segment(self) -> dict[str, list[Effect]]:
        return {name: self.effects(self.tried, inputs) for name, inputs in self.segments.items()}

    @cached_property
    def change_names(self) -> list[str]:
        """The rates that the kind of input adds, such as "answer_changed"."""
        return list(dict.fromkeys(name for block in self.blocks for name in block.rates if name.endswith("_changed")))

    def effects(self, conditions: Sequence[Condition], inputs: Sequence[int] | None = None) -> list[Effect]:
        """A source that cannot reach an explainer, or has no draw for these inputs, has none."""
        found = (self.effect(e, condition, inputs) for e in self.explainers for condition in conditions)
        return [effect for effect in found if effect is not None]

    def effect(
        self, e: int, condition: Condition, inputs: Sequence[int] | None = None, *, fixes_draws: bool = False
    ) -> Effect | None:
        """Several inputs are a sample of such inputs. A single one is the subject, and only its draws vary."""
        settings = self.settings
        chosen = np.arange(len(self.cases)) if inputs is None else np.asarray(inputs)
        table = self._table(condition)
        chosen = chosen[~np.isnan(table.squared_change[chosen, :, e]).all(axis=1)]
        if not len(chosen):
            return None
        squared_change, lost, changed, weights = (values[chosen, :, e] for values in table)
        size = np.broadcast_to(self.sizes[chosen, e, None], weights.shape)
        comparisons = Comparisons(squared_change, size, 1 - lost, changed)
        note = settings.note(condition.source)
        if len(chosen) == 1:
            by_draw = Comparisons(*(values[0] for values in comparisons))
            figures = pooled_figures(by_draw, settings.k, weights=weights[0])
            if note.is_exhaustive or (note.shares_draws and weights.size == 1):
                figures = tuple(Pooled(*[figure.value] * 3) for figure in figures)  # type: ignore[assignment]
        else:
            unseen = 0.0
            if condition.source == INPUT and settings.largest_step:
                # What steps add to so many inputs. One that lies right on a step crosses it in half of its draws.
                unseen = settings.largest_step[e] * min(len(chosen) * settings.step_rate, 0.5)
            shares_draws = note.shares_draws and not note.is_exhaustive and not fixes_draws
            figures = pooled_figures(comparisons, settings.k, weights=weights, shares_draws=shares_draws, unseen=unseen)
        chance = float(np.minimum(settings.k / self.widths[chosen], 1).mean())
        return Effect(e, condition, *figures, chance, len(chosen))

    def by_input(self, condition: Condition) -> Comparisons:
        """Each input's means over its draws, by (input, explainer)."""
        table = self._table(condition)
        is_known = ~np.isnan(table.squared_change).all(axis=1)
        means = [np.where(is_known, np.nansum(values * table.weights, axis=1), np.nan) for values in table[:3]]
        return Comparisons(means[0], self.sizes, 1 - means[1], means[2])

    @cached_property
    def sizes(self) -> np.ndarray:
        """The squared size of the clean scores, by (input, explainer)."""
        return self.joined([np.nansum(block.scores.clean**2, axis=3).mean(axis=2) for block in self.blocks])

    @cached_property
    def widths(self) -> np.ndarray:
        """Each input's number of features."""
        return np.repeat([len(block.features) for block in self.blocks], [len(block) for block in self.blocks])

    @cached_property
    def model_sampling(self) -> np.ndarray:
        """By (input, explainer): the squared change that asking a random model again puts into any comparison."""
        if Condition(MODEL_SAMPLING) not in self.settings.conditions:
            return np.zeros_like(self.sizes)
        return np.nan_to_num(self.by_input(Condition(MODEL_SAMPLING)).squared_change)

    @property
    def n_queries(self) -> int:
        return self.settings.n_queries + sum(case.n_queries for case in self.all_cases)

    def n_draws(self, condition: Condition) -> int:
        """The most that were explained for one input."""
        return self._table(condition).weights.shape[1]

    def n_searched(self, condition: Condition) -> int:
        """The draws over all inputs that the explained ones stand for."""
        return round(sum(Draws(runs).counts.sum() for _, _, runs in self.runs(condition)))

    def cost(self, name: str) -> np.ndarray:
        """One of `Block.costs`, by (input, explainer)."""
        return self.joined([block.costs[name] for block in self.blocks])

    def rates(self, condition: Condition) -> dict[str, np.ndarray]:
        """Each of `Block.rates`, by input."""
        place = self.settings.place(*condition)
        return {
            name: np.concatenate(
                [block.rates[name][:, place] if name in block.rates else [np.nan] * len(block) for block in self.blocks]
            )
            for name in dict.fromkeys(name for block in self.blocks for name in block.rates)
        }

    def rate(self, name: str, condition: Condition) -> float:
        return float(mean_of_known(self.rates(condition).get(name, np.empty(0))))

    def moved_the_model(self, condition: Condition) -> bool:
        return any(block.moved[:, self.settings.place(*condition)].any() for block in self.blocks)

    def moved_the_scores(self, condition: Condition) -> np.ndarray:
        """For each explainer, whether any score moved, those of edited features included."""
        squared = np.zeros(len(self.explainers))
        for _, scores, runs in self.runs(condition):
            squared += np.nansum((runs.scores - scores.clean[runs.inputs, :, runs.seeds]) ** 2, axis=(0, 2))
        return squared > _ROUND_OFF * self.sizes.sum(axis=0)

    def runs(self, condition: Condition, *, of_reference: bool = False) -> Iterator[tuple[int, Scores, Runs]]:
        """For each block that has any: the place of its first input, its scores, and the runs under `condition`."""
        start = 0
        for block in self.blocks:
            if scores := block.reference if of_reference else block.scores:
                runs = (
                    _other_seeds(scores.clean)
                    if condition.source == RESEED
                    else scores.under(self.settings.place(*condition))
                )
                if len(runs):
                    yield start, scores, runs
            start += len(block)

    def joined(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        """The blocks' tables by (input, explainer), as one."""
        return np.concatenate([np.empty((0, len(self.explainers))), *tables])

    def _is_the_same_model(self, condition: Condition) -> bool:
        if condition.source != RETRAINING:
            return False
        return not self.moved_the_model(condition) and not self.moved_the_scores(condition).any()

    def _table(self, condition: Condition) -> _Table:
        if condition not in self._tables:
            self._tables[condition] = self._without_model_sampling(condition)
        return self._tables[condition]

    def _without_model_sampling(self, condition: Condition) -> _Table:
        """A random model answers anew in every run. That is a source apart, and no fault of the seed or the noise."""
        if condition.source not in (RESEED, INPUT) or not self.model_sampling.any():
            return self._compared(condition)
        whole = self._compared(condition)
        squared = self._compared(condition, less=self.model_sampling).squared_change
        left, total = (np.nansum(values * whole.weights, axis=(0, 1)) for values in (squared, whole.squared_change))
        # The top k are compared after a move of the size that is left.
        kept = np.sqrt(left.clip(min=0) / np.where(total, total, 1))
        return self._compared(condition, kept=kept)._replace(squared_change=squared)

    def _compared(self, condition: Condition, less: np.ndarray | None = None, kept: np.ndarray | None = None) -> _Table:
        parts = []
        for start, scores, runs in self.runs(condition):
            before, after = scores.before_and_after(runs)
            if kept is not None:
                after = before + kept[:, None] * (after - before)
            # A feature that an explainer left out counts as 0.
            squared = np.sum((np.nan_to_num(after) - np.nan_to_num(before)) ** 2, axis=2)
            squared[np.isnan(runs.scores).all(axis=2)] = np.nan
            if less is not None:
                squared -= less[start + runs.inputs]
            top = compare(before, after, self.settings.k, self.settings.by)
            draws = Draws(runs)
            means = [draws.mean(values) for values in (squared, 1 - top.top_k_overlap, top.top_k_changed)]
            columns = draws.numbers if self.settings.note(condition.source).shares_draws else draws.columns
            parts.append((start + draws.inputs, columns, [*means, draws.weights[:, None]]))
        n_draws = max((columns.max() + 1 for _, columns, _ in parts), default=1)
        table = _Table(*np.full((len(_Table._fields), len(self.cases), n_draws, len(self.explainers)), np.nan))
        table.weights[:] = 0
        for inputs, columns, values in parts:
            for whole, part in zip(table, values, strict=True):
                whole[inputs, columns] = part
        return table


def _other_seeds(clean: np.ndarray) -> Runs:
    """The clean scores of each second seed, as runs of the first. An odd count begins with a chain of three."""
    n_inputs, _, n_seeds, n_features = clean.shape
    pairs = np.array([pair for seeds in np.array_split(np.arange(n_seeds), n_seeds // 2) for pair in pairwise(seeds)])
    inputs = np.repeat(np.arange(n_inputs), len(pairs))
    first, second = np.tile(pairs, (n_inputs, 1)).T
    zeros = np.zeros(len(inputs), int)
    ones = np.ones(len(inputs))
    unedited = np.zeros((len(inputs), n_features), bool)
    return Runs(inputs, zeros, first, ones, zeros, ones, first, unedited, clean[inputs, :, second])


def _in_natural_order(text: str) -> list[str | float]:
    """Puts "(5, 10]" before "(10, 20]"."""
    return [float(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+(?:\.[0-9]+)?)", text))]


def largest_first(effects: Sequence[Effect]) -> list[Effect]:
    return sorted(effects, key=lambda effect: -effect.change.value)


def largest_of_each_source(effects: Sequence[Effect]) -> list[Effect]:
    """For each source its effect on the explainer that it moves most, largest first."""
    found: dict[str, Effect] = {}
    for effect in largest_first(effects):
        found.setdefault(effect.source, effect)
    return list(found.values())
