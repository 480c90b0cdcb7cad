"""What an audit measured, as arrays over inputs. Every verdict, table and plot is derived from these."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from xstab.display.views import View

RESEED, INPUT, OUTPUT, SHARED_OUTPUT = "reseed", "input", "output (independent)", "output (shared)"
BACKGROUND, RETRAINING, MODEL_SAMPLING = "background", "retraining", "model sampling"
#: Why an input with scores counts in no figure. Each is the verdict if it holds for all inputs.
CONSTANT, MEMORY = "constant", "memory"
STABLE, INCONCLUSIVE = "stable", "inconclusive"
#: Whose fault it is that the seed or the input noise moves the scores too far.
MODEL, EXPLAINER, BOTH = "model", "explainer", "both"
#: Any other verdict is the name of a fragile source.
VERDICTS = (STABLE, INCONCLUSIVE, MODEL, EXPLAINER, BOTH, CONSTANT, MEMORY)
#: Enough inputs to hide the cost of a call to NumPy or to a tree explainer, and few enough to keep the memory flat.
BLOCK_SIZE = 2000


class Phase(IntEnum):
    PILOT = 0
    SAMPLE = 1
    #: Further runs of the same draws, which show whose fault a change is.
    BLAME = 2


class Condition(NamedTuple):
    """One source at one level. A source without levels has the level 0."""

    source: str
    level: float = 0.0


@dataclass(frozen=True, eq=False)
class Runs:
    """Perturbed explanations. Each is compared with the clean one of its input and seed."""

    #: The input's place in its block.
    inputs: np.ndarray
    #: Places in `Settings.conditions`.
    conditions: np.ndarray
    draws: np.ndarray
    #: How many draws this one stands for: the size of its stratum, or one and a half if it has a third seed.
    counts: np.ndarray
    #: A rare edit is forced, and its branch of the draw is weighted by its chance. What the branches leave of 1 is
    #: the chance that nothing changes.
    branches: np.ndarray
    chances: np.ndarray
    seeds: np.ndarray
    #: By (run, feature): those that were replaced outright. Their scores should move, so they are not judged.
    edited: np.ndarray
    #: By (run, explainer, feature). All are NaN where the source cannot reach an explainer.
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, chosen: np.ndarray) -> Runs:
        return Runs(*(getattr(self, column.name)[chosen] for column in fields(self)))

    @staticmethod
    def joined(parts: Sequence[Runs]) -> Runs:
        return Runs(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(Runs)))


@dataclass(frozen=True, eq=False)
class Scores:
    """The explanations of some inputs. A score is NaN where an explainer left a feature out."""

    #: By (input, explainer, seed, feature).
    clean: np.ndarray
    runs: Runs

    def __post_init__(self) -> None:
        self.clean.setflags(write=False)
        self.runs.scores.setflags(write=False)

    def under(self, condition: int) -> Runs:
        return self.runs.take(np.flatnonzero(self.runs.conditions == condition))

    def before_and_after(self, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
        """The two sides of each comparison, by (run, explainer, feature). Edited features keep their clean scores."""
        before = self.clean[runs.inputs, :, runs.seeds]
        return before, np.where(runs.edited[:, None], before, runs.scores)

    def take(self, places: np.ndarray) -> Scores:
        """Those of the inputs at some rising `places`."""
        runs = self.runs.take(np.isin(self.runs.inputs, places))
        return Scores(self.clean[places], replace(runs, inputs=np.searchsorted(places, runs.inputs)))

    @staticmethod
    def joined(parts: Sequence[Scores]) -> Scores:
        starts = np.cumsum([0, *(len(part.clean) for part in parts[:-1])])
        runs = [replace(part.runs, inputs=part.runs.inputs + start) for part, start in zip(parts, starts, strict=True)]
        return Scores(np.concatenate([part.clean for part in parts]), Runs.joined(runs))


@dataclass(frozen=True, eq=False)
class Case:
    """One audited input, without its scores."""

    position: int
    #: The explained column of the outputs, with its name and its value.
    label: int
    label_name: object
    prediction: float
    #: How to draw the input: `xstab.display.views.View.to_plain()`.
    view: dict[str, object]
    text: str | None = None
    #: The input's index label and its segment, as text.
    name: str | None = None
    segment: str | None = None
    #: `CONSTANT` or `MEMORY` if it counts in no figure.
    excluded: str = ""
    #: Whether the input noise changed the input or the model at all, and the features that it cannot change.
    is_perturbed: bool = True
    unperturbed: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    n_queries: int = 0

    @property
    def constant(self) -> bool:
        """Whether the model's output is the same whatever is removed."""
        return self.excluded == CONSTANT

    @property
    def is_row(self) -> bool:
        """Whether its features' names are those of columns, which say nothing of the input itself."""
        return self.text is None and self.drawing.lists_scores

    @cached_property
    def drawing(self) -> View:
        return View.from_plain(self.view)


@dataclass(frozen=True, eq=False, kw_only=True)
class Record(Case):
    """One input in `Audit.records`. A score is NaN where an explainer left a feature out.

    Attributes
    ----------
    position : int
        Where the input stands among those given.
    segment : str or None
        Its segment. Its index label is in ``name``.
    features : tuple of str
    text : str or None
    label, label_name, prediction : object
        The explained column of the outputs, its name, and its value.
    clean : ndarray
        The scores by (explainer, seed, feature).
    perturbed : dict
        For each (source, level) that was run, the scores by (explainer, run, feature).
    explainer_queries : ndarray
        The queries that one clean explanation took, for each explainer.
    faithfulness : dict
        By the measure's name, one value for each explainer.
    n_queries : int
    """

    features: tuple[str, ...]
    clean: np.ndarray
    perturbed: dict[Condition, np.ndarray]
    explainer_queries: np.ndarray
    faithfulness: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Block:
    """All that was measured on some inputs that have the same features. Each array's first axis is the input."""

    features: tuple[str, ...]
    cases: tuple[Case, ...]
    scores: Scores
    #: The units of each explainer's scores; None for those of the model's output.
    scales: tuple[str | None, ...]
    #: Of one clean explanation, by (input, explainer): "samples", "queries" and "condition_number".
    costs: dict[str, np.ndarray]
    #: By (input, condition): how often the prediction changes, is right, and whatever the kind of input adds.
    rates: dict[str, np.ndarray]
    #: By (input, condition): whether any run moved the model's output for the whole input.
    moved: np.ndarray
    #: By (input, explainer). Names that start with ``random_`` are those of random rankings.
    faithfulness: dict[str, np.ndarray]
    #: The model's Shapley values in the same runs of the input noise, as one explainer.
    reference: Scores | None = None
    #: By (input, explainer, condition). Formats 1 and 2 kept these in place of the scores under output noise.
    stored_measures: dict[str, np.ndarray] = field(default_factory=dict)
    phase: int = Phase.PILOT

    def __len__(self) -> int:
        return len(self.cases)

    @property
    def positions(self) -> list[int]:
        return [case.position for case in self.cases]

    def take(self, places: Iterable[int]) -> Block:
        """The inputs at some rising `places`."""
        chosen = np.fromiter(places, int)
        if len(chosen) == len(self):
            return self
        tables = {name: {key: rows[chosen] for key, rows in getattr(self, name).items()} for name in _TABLES}
        return replace(
            self,
            cases=tuple(self.cases[i] for i in chosen),
            scores=self.scores.take(chosen),
            moved=self.moved[chosen],
            reference=self.reference and self.reference.take(chosen),
            **tables,  # type: ignore[arg-type]
        )

    def records(self, conditions: Sequence[Condition]) -> Iterator[Record]:
        runs = self.scores.runs
        by_input = np.split(np.argsort(runs.inputs, kind="stable"), np.bincount(runs.inputs, None, len(self)).cumsum())
        for i, (case, places) in enumerate(zip(self.cases, by_input, strict=False)):
            under = runs.conditions[places]
            yield Record(
                **{fact.name: getattr(case, fact.name) for fact in fields(Case)},
                features=self.features,
                clean=self.scores.clean[i],
                perturbed={conditions[c]: runs.scores[places[under == c]].swapaxes(0, 1) for c in np.unique(under)},
                explainer_queries=self.costs["queries"][i].copy(),
                faithfulness={name: rows[i].copy() for name, rows in self.faithfulness.items()},
            )


_TABLES = ("costs", "rates", "faithfulness", "stored_measures")


@dataclass(frozen=True)
class Omission:
    """An input without results: `skipped` if it has nothing to explain, and otherwise it failed."""

    position: int
    reason: str
    skipped: bool


def merged(blocks: Iterable[Block]) -> tuple[Block, ...]:
    """The same inputs in as few blocks as their shapes and `BLOCK_SIZE` allow."""

    def layout(block: Block) -> tuple[object, ...]:
        shapes = block.scores.clean.shape[1:], block.reference and block.reference.clean.shape[1:]
        tables = [list(getattr(block, name)) for name in _TABLES]
        return block.positions[0] // BLOCK_SIZE, block.features, block.scales, block.phase, shapes, tables

    return tuple(_joined(list(alike)) for _, alike in groupby(blocks, layout))


def _joined(blocks: Sequence[Block]) -> Block:
    first = blocks[0]
    if len(blocks) == 1:
        return first
    tables = {
        name: {key: np.concatenate([getattr(block, name)[key] for block in blocks]) for key in getattr(first, name)}
        for name in _TABLES
    }
    references = [block.reference for block in blocks if block.reference]
    return replace(
        first,
        cases=tuple(case for block in blocks for case in block.cases),
        scores=Scores.joined([block.scores for block in blocks]),
        moved=np.concatenate([block.moved for block in blocks]),
        reference=Scores.joined(references) if references else None,
        **tables,  # type: ignore[arg-type]
    )


def mean_of_known(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean without NaN; NaN, and no warning, where nothing is known."""
    known = (~np.isnan(values)).sum(axis=axis)
    return np.where(known, np.nansum(values, axis=axis) / np.maximum(known, 1), np.nan)
