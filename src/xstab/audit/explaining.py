"""Run the explainers on the clean and the perturbed games of one draw, with as few queries as they allow."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xstab.audit.plan import OUTPUT_DRAWS, Request
from xstab.audit.records import INPUT
from xstab.explainers.design import scores_of, solve
from xstab.explainers.protocol import Design, Estimate, Explainer, ExplainsBatches, OffersDesign
from xstab.game import Game, mask_keys, play, queries_per_mask
from xstab.noise.sources.protocol import blaming_the_noise


@dataclass
class Facts:
    """What the first clean run showed about one explainer on one input."""

    scores: np.ndarray
    scale: str | None = None
    #: How many inputs it asked the model for, or None if that cannot be told.
    n_queries: int | None = None
    condition_number: float = np.nan


@dataclass
class Sheet:
    """One input's games for one draw, and the scores that `fill` writes."""

    game: Game
    seeds: tuple[int, ...]
    requests: Sequence[Request]
    rng_for: Callable[[int], np.random.Generator]
    #: By explainer. `fill` adds those that are missing.
    facts: dict[int, Facts]
    noise_name: str
    #: By (explainer, seed, feature): for the clean game, then for each request.
    scores: list[np.ndarray] = field(default_factory=list)

    def game_of(self, slot: int) -> Game:
        return self.requests[slot - 1].perturbation.game if slot else self.game

    def seeds_of(self, slot: int) -> tuple[int, ...]:
        return self.requests[slot - 1].seeds if slot else self.seeds

    def source_of(self, slot: int) -> str | None:
        return self.requests[slot - 1].arm.source if slot else None

    def blaming(self, slot: int) -> AbstractContextManager[None]:
        return blaming_the_noise(self.noise_name) if self.source_of(slot) == INPUT else nullcontext()


class _Cell(NamedTuple):
    """One explanation to make, and the places among its game's seeds that it fills."""

    sheet: Sheet
    explainer: int
    slot: int
    seed: int
    places: slice

    @property
    def game(self) -> Game:
        return self.sheet.game_of(self.slot)

    def write(self, scores: np.ndarray) -> None:
        self.sheet.scores[self.slot][self.explainer, self.places] = scores


def fill(sheets: Sequence[Sheet], explainers: Sequence[Explainer]) -> None:
    """Write every sheet's scores. They stay NaN where a perturbation cannot reach an explainer."""
    designing = {e: explainer for e, explainer in enumerate(explainers) if isinstance(explainer, OffersDesign)}
    for sheet in sheets:
        sizes = [len(sheet.seeds_of(slot)) for slot in range(1 + len(sheet.requests))]
        sheet.scores = [np.full((len(explainers), size, sheet.game.n_features), np.nan) for size in sizes]
        cells = [cell for e in designing for cell in _cells(sheet, e, explainers[e])]
        _solve_designs(sheet, cells, designing)
    for e, explainer in enumerate(explainers):
        if e not in designing:
            _run_opaque(explainer, [cell for sheet in sheets for cell in _cells(sheet, e, explainer)])


def _cells(sheet: Sheet, e: int, explainer: Explainer) -> list[_Cell]:
    """One run of a seedless explainer stands for all seeds, and on the clean game for all draws."""
    slots = range(len(sheet.scores))
    if sheet.game.predictor.is_random or not explainer.is_seedless(sheet.game):
        return [
            _Cell(sheet, e, slot, seed, slice(place, place + 1))
            for slot in slots
            for place, seed in enumerate(sheet.seeds_of(slot))
        ]
    if e in sheet.facts:
        sheet.scores[0][e] = sheet.facts[e].scores
        slots = slots[1:]
    return [_Cell(sheet, e, slot, sheet.seeds[0], slice(None)) for slot in slots]


def _solve_designs(sheet: Sheet, cells: Sequence[_Cell], explainers: Mapping[int, OffersDesign]) -> None:
    designs = {
        (e, seed): explainers[e].design_for(sheet.game, sheet.rng_for(seed))
        for e, seed in dict.fromkeys((cell.explainer, cell.seed) for cell in cells)
    }
    # Games that one set of queries serves are played together, on all their explainers' and seeds' masks at once.
    together: dict[tuple[Game, bool], list[_Cell]] = defaultdict(list)
    for cell in cells:
        asked = cell.game.shortcut.game if cell.game.shortcut else cell.game
        samples_rows = designs[cell.explainer, cell.seed].rows is not None
        # Such a design names rows of the clean background, which a background of another size lacks.
        if not samples_rows or asked.features.rows_per_mask == sheet.game.features.rows_per_mask:
            together[asked, samples_rows].append(cell)
    for group in sorted(together.values(), key=lambda group: group[0].slot):
        with sheet.blaming(group[0].slot):
            values = _play_together(group, designs)
        for cell, own in zip(group, values, strict=True):
            design = designs[cell.explainer, cell.seed]
            shortcut = cell.game.shortcut
            # A design that names its rows has their values apart, and so is the one to give them other shares.
            row_weights = shortcut.row_weights if shortcut and design.rows is not None else None
            cell.write(scores_of(design, own, row_weights))
            if cell.slot == 0 and cell.explainer not in sheet.facts:
                estimate = solve(design, own)
                cost = _cost(design, sheet.game)
                sheet.facts[cell.explainer] = Facts(estimate.values, estimate.scale, cost, design.condition_number())


def _play_together(cells: Sequence[_Cell], designs: dict[tuple[int, int], Design]) -> list[np.ndarray]:
    """The values of each cell's masks in its game."""
    games = list(dict.fromkeys(cell.game for cell in cells))
    keys = list(dict.fromkeys((cell.explainer, cell.seed) for cell in cells))
    used = [designs[key] for key in keys]
    rows = [design.rows for design in used if design.rows is not None]
    values = play(games, np.concatenate([design.masks for design in used]), np.concatenate(rows) if rows else None)
    ends = np.cumsum([len(design.masks) for design in used])
    parts = dict(zip(keys, np.split(values, ends[:-1], axis=1), strict=True))
    return [parts[cell.explainer, cell.seed][games.index(cell.game)] for cell in cells]


def _cost(design: Design, game: Game) -> int:
    if design.rows is not None:
        return len(design.rows)
    return len(np.unique(mask_keys(design.masks))) * queries_per_mask(game.features)


def _run_opaque(explainer: Explainer, cells: Sequence[_Cell]) -> None:
    """An adapter or a function queries the model as it pleases. The clean runs show whether it does at all."""
    clean = [cell for cell in cells if cell.slot == 0]
    for cell, (estimate, n_queries) in zip(clean, _explain(explainer, clean), strict=True):
        cell.write(estimate.values)
        cell.sheet.facts.setdefault(cell.explainer, Facts(estimate.values, estimate.scale, n_queries))
    reached = [cell for cell in cells if cell.slot and _is_reached(cell)]
    for cell, (estimate, _) in zip(reached, _explain(explainer, reached), strict=True):
        cell.write(estimate.values)


def _is_reached(cell: _Cell) -> bool:
    return cell.sheet.source_of(cell.slot) not in OUTPUT_DRAWS or cell.sheet.facts[cell.explainer].n_queries != 0


def _explain(explainer: Explainer, cells: Sequence[_Cell]) -> list[tuple[Estimate, int]]:
    """Each cell's estimate, and how many inputs it asked the audited model for."""
    groups = [cells] if isinstance(explainer, ExplainsBatches) else [[cell] for cell in cells]
    results = []
    for group in filter(None, groups):
        sheet = group[0].sheet
        games = [cell.game for cell in group]
        rngs = [cell.sheet.rng_for(cell.seed) for cell in group]
        with sheet.game.predictor.watching() as asked, sheet.blaming(group[0].slot):
            if isinstance(explainer, ExplainsBatches):
                estimates = explainer.explain_many(games, rngs)
            else:
                estimates = [explainer.explain(games[0], rngs[0])]
        results += [(estimate, asked.count // len(group)) for estimate in estimates]
    return results
