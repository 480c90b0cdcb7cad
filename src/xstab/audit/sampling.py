"""What an audit does to its inputs in each phase: which perturbed games it explains, and with which seeds."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from xstab._utils.checks import holding_warnings, warn
from xstab._utils.seeds import stream
from xstab.audit import jumps
from xstab.audit.explaining import Cost, Explained, Request
from xstab.audit.predictions import Draw, Predictions
from xstab.audit.records import CONSTANT, INPUT, MEMORY, Block, Case, Phase, Runs, Scores
from xstab.audit.settings import CHEAP, OUTPUT_DRAWS, Experiment, Job, Stream
from xstab.diagnostics.faithfulness import for_audit
from xstab.explainers.explain import warn_of_hard_labels
from xstab.explainers.protocol import Explainer
from xstab.game import Game
from xstab.noise.output import with_output_noise
from xstab.noise.sources.protocol import Perturbation, Source

# Explainers that ask the model nothing cost far less than their faithfulness. This many inputs then rank them.
_FAITHFULNESS_INPUTS = 25
# Inputs that are walked from in search of a step. Together they cross a split near a tree's root nine times in ten.
_WALKED_INPUTS = 12


def run_phase(experiment: Experiment, phase: Phase, jobs: Sequence[Job], earlier: Block | None) -> list[Block]:
    """Take some inputs through a phase. After the pilot, `earlier` is their block so far."""
    predictor = experiment.predictor
    # An empty cache keeps memory flat, and makes the batches the same in any order and on any worker.
    predictor.forget()
    blocks = []
    with holding_warnings() as warnings, predictor.counting() as counter:
        cut = [(job, experiment.space.of(job.x)) for job in jobs]
        if earlier is None:
            for _, alike in groupby(cut, lambda pair: pair[1].names):
                clean = Predictions(experiment, *zip(*alike, strict=True))
                blocks.append(_Trial(experiment, clean.jobs, clean.games).pilot(clean))
        else:  # With the stored labels, since a random model may predict another class now.
            games = [Game(predictor, pair[1], case.label) for pair, case in zip(cut, earlier.cases, strict=True)]
            trial = _Trial(experiment, jobs, games)
            blocks.append(trial.sample(earlier) if phase == Phase.SAMPLE else trial.blame(earlier))
    # Inputs that shared their calls share the count.
    shares = iter(np.diff(np.linspace(0, counter.n_queries, len(jobs) + 1).round()).astype(int).tolist())

    def charged(case: Case) -> Case:
        return replace(
            case, n_queries=case.n_queries + next(shares), warnings=tuple(sorted({*case.warnings, *warnings}))
        )

    return [replace(block, cases=tuple(map(charged, block.cases)), phase=phase) for block in blocks]


def largest_steps(
    experiment: Experiment, jobs: Sequence[Job], cases: Sequence[Case]
) -> tuple[tuple[float, ...], float]:
    """`Settings.largest_step` and `Settings.step_rate`, from walks that start at some of the `cases`.

    The few inputs that lie beside a step carry nearly all of a tree's change, and a small audit often has none.
    So walks also start at background rows that a rare rule sets apart.
    """
    source = experiment.input_source
    predictor = experiment.predictor
    if source is None or experiment.effort != CHEAP or predictor.is_random or len(cases) < 2:
        return (), 0.0
    starts = [cases[turn * len(cases) // _WALKED_INPUTS] for turn in range(_WALKED_INPUTS)]
    games = [Game(predictor, experiment.space.of(jobs[case.position].x), case.label) for case in starts]
    if not games[0].features.can_remove:
        return (), 0.0
    for row in jumps.rows_set_apart(games[0]):
        starts.append(starts[0])
        games.append(replace(games[0], features=experiment.space.of(*experiment.space.inputs(row))))
    steps = []
    for turn, (case, game) in enumerate(zip(starts, games, strict=True)):
        with suppress(Exception):  # A walk may leave the inputs that the model takes.
            sketch = jumps.Sketch(
                game, experiment.effort.search_masks, experiment.stream(case.position, Stream.WALK, turn)
            )
            seed = experiment.seed(case.position, Stream.WALK, turn)
            steps.append(jumps.largest_step(sketch, game, source, experiment.settings.level, seed))
    walks = [step for step in steps if step]
    step = max(walks, key=lambda step: step.size, default=None)
    if step is None or not step.size:
        return (), 0.0
    requests = [Request(game, 0, 0) for game in step.games]
    squares = []
    for explainer in experiment.explainers:
        scores = Explained(explainer, step.games[:1], partial(_masks_rng, experiment, [0])).scores(requests)
        squares.append(step.chance * float(np.sum(np.diff(np.nan_to_num(scores), n=2, axis=0) ** 2)))
    return tuple(squares), float(np.mean([walk.mean_size for walk in walks]) / step.size)


def first_scores(experiment: Experiment, job: Job, label: int) -> np.ndarray:
    """An input's clean scores under its first seed, by (explainer, feature)."""
    game = Game(experiment.predictor, experiment.space.of(job.x), label)
    rng_for = partial(_masks_rng, experiment, [job.position])
    return np.vstack([Explained(one, [game], rng_for).scores([Request(game, 0, 0)]) for one in experiment.explainers])


def _masks_rng(experiment: Experiment, positions: Sequence[int], place: int, seed: int) -> np.random.Generator:
    return experiment.stream(positions[place], Stream.MASKS, seed)


class _Trial:
    """Some inputs that have the same features, side by side."""

    def __init__(self, experiment: Experiment, jobs: Sequence[Job], games: Sequence[Game]) -> None:
        self._experiment = experiment
        self._settings = experiment.settings
        self._jobs = jobs
        self._games = games
        self._explained = [self._explaining(explainer) for explainer in experiment.explainers]

    def pilot(self, predictions: Predictions) -> Block:
        """A few seeds and draws of the noise, the curves, and all draws of the other sources."""
        settings = self._settings
        inputs = range(len(self._games))
        draws = [draw for i in inputs for draw in self._pilot_draws(i)]
        draws += [draw for source in self._experiment.sources for draw in self._source_draws(source)]
        with self._experiment.predictor.watching() as answers:
            scores = self._scores(self._explained, range(settings.repeats), draws)
        warn_of_hard_labels(answers)
        costs = np.array([[explained.costs[i] for explained in self._explained] for i in inputs], float)
        for name, queries in zip(settings.explainers, costs[0, :, 1], strict=True):
            if self._experiment.wants_output_noise and not queries:
                warn(f"{name} never calls predict_proba, so output noise cannot reach it.")
        rates, moved = predictions.rates(draws, scores)
        perturbed = {draw.input for draw in draws if self._is_input_noise(draw) and self._differs(draw)}
        return Block(
            features=self._games[0].features.names,
            cases=tuple(self._case(i, predictions.outputs[i], scores.clean[i], i in perturbed) for i in inputs),
            scores=scores,
            scales=tuple(explained.scale for explained in self._explained),
            costs=dict(zip(Cost._fields, np.moveaxis(costs, 2, 0), strict=True)),
            rates=rates,
            moved=moved,
            faithfulness=self._faithfulness(scores.clean, asks_model=bool(costs[:, :, 1].any())),
        )

    def sample(self, block: Block) -> Block:
        """Further seeds, and further independent repeats of the pilot's draws at the verdict's level."""
        settings = self._settings
        known = block.scores
        n_known = known.clean.shape[2]
        n_seeds = max(settings.repeats * settings.times_the_seeds, n_known)
        draws: list[Draw] = []
        for i in _counted(block):
            for turn in range(1, settings.times_the_draws):
                # Numbers beyond those of any draw that a checkpoint of an earlier release may hold.
                first = turn * settings.n_searched + n_known
                draws += self._stratified(i, first, n_seeds)
        added = self._scores(self._explained, range(n_known, n_seeds), draws)
        clean = np.concatenate([known.clean, added.clean], axis=2)
        return replace(block, scores=Scores(clean, Runs.joined([known.runs, added.runs])))

    def blame(self, block: Block) -> Block:
        """A second seed for each draw of the input noise, and Shapley values beside an explainer that is not linear."""
        settings = self._settings
        known = block.scores
        n_seeds = known.clean.shape[2]
        draws = list(self._input_draws_again(known.runs))
        unpaired = [draw._replace(seeds=[draw.seeds[0] ^ 1]) for draw in draws if len(draw.seeds) == 1]
        added = self._scores(self._explained, (), [draw for draw in unpaired if not self._is_seedless(draw.input)])
        reference = None
        if not all(settings.is_linear) and self._games[0].features.can_remove:
            paired = [draw for draw in draws if len(draw.seeds) > 1]
            paired += [draw._replace(seeds=[draw.seeds[0] ^ 1, *draw.seeds]) for draw in unpaired]
            reference = self._scores([self._explaining(self._experiment.reference)], range(n_seeds), paired)
        return replace(block, scores=Scores(known.clean, Runs.joined([known.runs, added.runs])), reference=reference)

    def _pilot_draws(self, i: int) -> Iterator[Draw]:
        settings = self._settings
        if not settings.level:
            return
        levels = [level for level in settings.input_levels if level]
        if settings.is_sized:
            yield from self._stratified(i, 0, settings.repeats)
            levels.remove(settings.level)
        if self._jobs[i].position % settings.curve_step:
            return
        for draw, seeds in enumerate(np.array_split(np.arange(settings.repeats), settings.repeats // 2)):
            # Curves cost an explanation a level, so only the user's `repeats` pay for a second seed.
            chosen = seeds[: 1 if settings.is_sized else None].tolist()
            for level, branches in zip(levels, self._noisy(i, draw, levels), strict=True):
                yield from _branches(i, settings.place(INPUT, level), draw, len(seeds) / 2, chosen, branches)
            yield from self._output_draws(i, draw, len(seeds) / 2, chosen)

    def _stratified(self, i: int, first: int, n_seeds: int) -> Iterator[Draw]:
        """One draw from each stratum of those that are searched, which are numbered from `first`."""
        settings = self._settings
        searched = [self._noisy(i, first + j, [settings.level])[0] for j in range(settings.n_searched)]
        strata = [jumps.Stratum(j, 1) for j in range(settings.n_searched)]
        if settings.n_searched > settings.n_strata:
            rng = self._experiment.stream(self._jobs[i].position, Stream.SEARCH, first)
            sketch = jumps.Sketch(self._games[i], self._experiment.effort.search_masks, rng)
            with self._experiment.naming_the_noise():
                strata = jumps.strata(sketch, searched, settings.n_strata)
        for turn, (j, count) in enumerate(strata):
            yield from _branches(
                i, settings.place(INPUT, settings.level), first + j, count, [turn % n_seeds], searched[j]
            )

    def _noisy(self, i: int, draw: int, levels: Sequence[float]) -> list[list[Perturbation]]:
        source = self._experiment.input_source
        if source is None or not levels:
            return []
        seed = self._experiment.seed(self._jobs[i].position, Stream.INPUT_NOISE, draw)
        return source.perturbations(self._games[i], levels, seed)

    def _output_draws(self, i: int, draw: int, count: float, seeds: Sequence[int]) -> Iterator[Draw]:
        settings = self._settings
        seed = self._experiment.seed(self._jobs[i].position, Stream.OUTPUT_NOISE, draw)
        for source, kind in OUTPUT_DRAWS.items():
            for level in dict.fromkeys(filter(None, settings.output_levels)):
                noisy = with_output_noise(
                    self._games[i], level, draw=kind, clip=settings.clip, seed=seed, unit=settings.output_unit
                )
                yield Draw(i, settings.place(source, level), draw, count, 0, seeds, Perturbation(noisy))

    def _source_draws(self, source: Source) -> Iterator[Draw]:
        """These are explained with the first seed."""
        condition = self._settings.place(source.name)
        n_draws = [source.draws_for(game) if source.applies_to(game) else 0 for game in self._games]
        turns = min(math.ceil(self._experiment.n_inputs * max(n_draws) / source.most_runs), max(n_draws))
        for draw in range(max(n_draws)):
            inputs = [i for i, n in enumerate(n_draws) if draw < n and (self._jobs[i].position + draw) % turns == 0]
            if not inputs:
                continue
            rng_for = partial(self._source_rng, source, draw, inputs)
            for i, game in zip(
                inputs, source.perturb_all([self._games[i] for i in inputs], draw, rng_for), strict=True
            ):
                if not isinstance(game, Game) or game.n_features != self._games[i].n_features:
                    raise TypeError(f"The source {source.name!r} must return a Game with the same features.")
                yield Draw(i, condition, draw, 1, 0, (0,), Perturbation(game))

    def _source_rng(self, source: Source, draw: int, inputs: Sequence[int], member: int) -> np.random.Generator:
        owner = () if source.shares_draws else (self._jobs[inputs[member]].position,)
        return stream(self._settings.seed, *owner, Stream.SOURCES, draw, zlib.crc32(source.name.encode()))

    def _input_draws_again(self, runs: Runs) -> Iterator[Draw]:
        """The draws of the input noise that were explained, with the seeds that they had."""
        seeds = defaultdict(set)
        columns = runs.inputs, runs.conditions, runs.draws, runs.counts, runs.seeds
        for i, condition, draw, count, seed in zip(*(column.tolist() for column in columns), strict=True):
            seeds[i, condition, draw, count].add(seed)
        for (i, condition, draw, count), used in seeds.items():
            source, level = self._settings.conditions[condition]
            if source == INPUT:
                yield from _branches(i, condition, draw, count, sorted(used), self._noisy(i, draw, [level])[0])

    def _explaining(self, explainer: Explainer) -> Explained:
        positions = [job.position for job in self._jobs]
        return Explained(explainer, self._games, partial(_masks_rng, self._experiment, positions))

    def _scores(self, explainers: Sequence[Explained], seeds: Iterable[int], draws: Sequence[Draw]) -> Scores:
        """The clean scores under `seeds`, and those of the draws."""
        n_inputs = len(self._games)
        n_features = self._games[0].n_features
        clean = [Request(game, i, seed) for seed in seeds for i, game in enumerate(self._games)]
        seedless = [all(explained.is_seedless[i] for explained in explainers) for i in range(n_inputs)]
        runs = [(draw, seed) for draw in draws for seed in draw.seeds[: 1 if seedless[draw.input] else None]]
        # For each condition: where its errors come from, and whether it reaches only an explainer that asks the model.
        options = [
            (self._experiment.naming_the_noise if source == INPUT else nullcontext, source in OUTPUT_DRAWS)
            for source, _ in self._settings.conditions
        ]
        requests = [Request(draw.perturbation.game, draw.input, seed, *options[draw.condition]) for draw, seed in runs]
        scores = np.stack([explained.scores(clean + requests) for explained in explainers], axis=1)

        edited = np.zeros((len(runs), n_features), bool)
        for row, (draw, _) in zip(edited, runs, strict=True):
            if draw.perturbation.edited is not None:
                row[:] = draw.perturbation.edited
        table = Runs(
            inputs=np.array([draw.input for draw, _ in runs], int),
            conditions=np.array([draw.condition for draw, _ in runs], int),
            draws=np.array([draw.draw for draw, _ in runs], int),
            counts=np.array([draw.weight for draw, _ in runs], float),
            branches=np.array([draw.branch for draw, _ in runs], int),
            chances=np.array([draw.perturbation.chance for draw, _ in runs], float),
            seeds=np.array([seed for _, seed in runs], int),
            edited=edited,
            scores=scores[len(clean) :],
        )
        by_seed = scores[: len(clean)].reshape(-1, n_inputs, len(explainers), n_features)
        return Scores(by_seed.transpose(1, 2, 0, 3).copy(), table)

    def _case(self, i: int, outputs: np.ndarray, clean: np.ndarray, is_perturbed: bool) -> Case:
        job = self._jobs[i]
        game = self._games[i]
        features = game.features
        names = game.predictor.class_names
        source = self._experiment.input_source
        is_on_curves = job.position % self._settings.curve_step == 0
        return Case(
            position=job.position,
            label=game.label,
            label_name=names and names[game.label],
            prediction=float(outputs[game.label]),
            view=features.view().to_plain(),
            text=features.text,
            name=job.name,
            segment=job.segment,
            excluded=MEMORY if features.from_memory else CONSTANT if self._is_constant(game, clean) else "",
            is_perturbed=is_perturbed,
            unperturbed=source.noise.unperturbed(features.x) if source and is_on_curves else (),
            notes=tuple(features.notes),
        )

    def _is_constant(self, game: Game, clean: np.ndarray) -> bool:
        """Whether the model's output is the same whatever is removed."""
        has_scores = (np.abs(clean) > 0).any(axis=(1, 2))
        if not game.features.can_remove:  # Only the explainers can say that nothing matters.
            return not has_scores.any()
        if (has_scores & self._settings.is_linear).any():
            return False
        with game.predictor.watching() as answers:
            game(np.tri(game.n_features + 1, game.n_features, -1, dtype=bool))
        return answers.constant

    def _faithfulness(self, clean: np.ndarray, *, asks_model: bool) -> dict[str, np.ndarray]:
        experiment = self._experiment
        is_free = experiment.effort == CHEAP and not asks_model
        step = math.ceil(experiment.n_inputs / _FAITHFULNESS_INPUTS) if is_free else 1
        tables: dict[str, np.ndarray] = {}
        for i, (job, game) in enumerate(zip(self._jobs, self._games, strict=True)):
            if job.position % step == 0:
                rng = experiment.stream(job.position, Stream.FAITHFULNESS)
                found = for_audit(game, clean[i, :, 0], self._settings.k, rng, experiment.effort.faithfulness_masks)
                for name, values in found.items():
                    tables.setdefault(name, np.full(clean.shape[:2], np.nan))[i] = values
        return tables

    def _is_seedless(self, i: int) -> bool:
        return all(explained.is_seedless[i] for explained in self._explained)

    def _is_input_noise(self, draw: Draw) -> bool:
        return self._settings.conditions[draw.condition] == (INPUT, self._settings.level)

    def _differs(self, draw: Draw) -> bool:
        clean = self._games[draw.input]
        game = draw.perturbation.game
        is_moved = game.features.in_given_order() is not game.features
        return (
            game.predictor is not clean.predictor or is_moved or bool(clean.features.differs_from(game.features).any())
        )


def _branches(
    i: int, condition: int, draw: int, count: float, seeds: Sequence[int], branches: Sequence[Perturbation]
) -> list[Draw]:
    return [Draw(i, condition, draw, count, b, seeds, branch) for b, branch in enumerate(branches)]


def _counted(block: Block) -> list[int]:
    return [i for i, case in enumerate(block.cases) if not case.excluded]
