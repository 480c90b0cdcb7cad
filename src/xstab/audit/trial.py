"""Audit a few inputs side by side: bring their records up to what the plan asks for."""

import math
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from xstab._utils.checks import holding_warnings, warn
from xstab.audit import predictions
from xstab.audit.explaining import Facts, Sheet, fill
from xstab.audit.measuring import Measures, Scores, measure_arms
from xstab.audit.plan import FAITHFULNESS, MASKS, OUTPUT_DRAWS, Job, Plan, Request
from xstab.audit.preview import preview
from xstab.audit.records import INPUT, Arm, Omission, Outcome, Record, Runs
from xstab.audit.screen import screen
from xstab.diagnostics.faithfulness import for_audit
from xstab.explainers.explain import warn_of_hard_labels
from xstab.features.protocol import NoFeatures
from xstab.game import Game
from xstab.noise.sources.protocol import whole_outputs

Tick = Callable[[float], object]
# Masks for each input's faithfulness: a few percent of what its explanations take.
_FAITHFULNESS_MASKS = 200
_FAITHFULNESS_MASKS_IF_COSTLY = 40
# Explainers that ask the model nothing, as TreeSHAP, cost far less than those masks. This many inputs then rank them.
_FAITHFULNESS_INPUTS_IF_FREE = 25


def run(plan: Plan, jobs: Sequence[Job], tick: Tick = lambda _: None) -> list[Record | Exception]:
    """Each job's record, or the error that it raised. `tick` is told the inputs' worth of work done."""
    try:
        return list(_run_together(plan, jobs, tick))
    except Exception as error:
        if len(jobs) == 1:
            return [error]
    # Halving finds the few inputs that fail, and keeps the rest in batches.
    middle = len(jobs) // 2
    return run(plan, jobs[:middle]) + run(plan, jobs[middle:])


def omission(position: int, error: Exception) -> Omission:
    if isinstance(error, NoFeatures):
        return Omission(position, str(error), skipped=True)
    return Omission(position, " ".join("".join(traceback.format_exception_only(error)).split()), skipped=False)


class _Scores:
    """The clean and perturbed scores of some explainers on one input, as they come in."""

    def __init__(self, clean: np.ndarray | None, runs: dict[Arm, Runs | None]) -> None:
        self.facts: dict[int, Facts] = {}
        self.n_earlier_seeds = 0 if clean is None else clean.shape[1]
        self._clean = [] if clean is None else [clean]
        self._runs: dict[Arm, list[Runs]] = defaultdict(list, {arm: [own] for arm, own in runs.items() if own})

    def add(self, sheet: Sheet) -> None:
        self._clean.append(sheet.scores[0])
        for request, scores in zip(sheet.requests, sheet.scores[1:], strict=True):
            self._runs[request.arm].append(_as_runs(request, scores))

    def clean(self) -> np.ndarray:
        return np.concatenate(self._clean, axis=1)

    def runs(self) -> dict[Arm, Runs]:
        return {arm: Runs.joined(parts) if len(parts) > 1 else parts[0] for arm, parts in self._runs.items()}


class _Subject:
    """One input under way."""

    def __init__(self, job: Job, game: Game, outputs: np.ndarray) -> None:
        self.job = job
        self.game = game
        self.outputs = outputs
        self.own = _Scores(None, {})
        self.reference = _Scores(None, {})
        if earlier := job.earlier:
            outcomes = earlier.outcomes.items()
            self.own = _Scores(earlier.clean, {arm: outcome.runs for arm, outcome in outcomes})
            self.reference = _Scores(earlier.reference_clean, {arm: outcome.reference for arm, outcome in outcomes})
        self.first_requests: Sequence[Request] = ()


def _run_together(plan: Plan, jobs: Sequence[Job], tick: Tick) -> list[Record]:
    predictor = plan.predictor
    # An empty cache keeps memory flat, and makes the batches the same in any order and on any worker.
    predictor.forget()
    with holding_warnings() as warnings, predictor.counting() as counter:
        subjects = _start(plan, jobs)
        with predictor.watching() as answers:
            _explain_draws(plan, subjects, tick)
        warn_of_hard_labels(answers)
        new = [subject for subject in subjects if subject.job.earlier is None]
        first_records = iter(_first_records(plan, new))
        earlier = [subject.job.earlier or next(first_records) for subject in subjects]
        scores = [_to_measure(subject, record) for subject, record in zip(subjects, earlier, strict=True)]
        measures = measure_arms(plan.settings, scores)
        records = [_updated(plan, *own) for own in zip(subjects, earlier, measures, strict=True)]
    # Inputs that shared their calls share the count.
    shares = np.diff(np.linspace(0, counter.n_queries, len(jobs) + 1).round()).astype(int).tolist()
    return [
        replace(record, n_queries=record.n_queries + share, warnings=tuple(sorted({*record.warnings, *warnings})))
        for record, share in zip(records, shares, strict=True)
    ]


def _start(plan: Plan, jobs: Sequence[Job]) -> list[_Subject]:
    predictor = plan.predictor
    cut = [plan.space.of(job.x) for job in jobs]
    outputs = predictor(cut[0].originals(cut))
    subjects = []
    for job, features, own in zip(jobs, cut, outputs, strict=True):
        # A random model may predict another class in a later round.
        label = job.earlier.label if job.earlier else predictor.label_index(plan.label, own)
        subjects.append(_Subject(job, Game(predictor, features, label), own))
    return subjects


def _explain_draws(plan: Plan, subjects: Sequence[_Subject], tick: Tick) -> None:
    draws = plan.settings.draws
    for draw, own_seeds in enumerate(draws):
        seeds = tuple(own_seeds.tolist())
        due = [subject for subject in subjects if seeds[0] >= subject.own.n_earlier_seeds]
        sheets = [_sheet(plan, subject, subject.own, plan.requests, draw, seeds) for subject in due]
        fill(sheets, plan.explainers)
        for subject, sheet in zip(due, sheets, strict=True):
            subject.own.add(sheet)
            subject.first_requests = subject.first_requests or sheet.requests
        for subject in subjects if plan.settings.has_reference else ():
            if seeds[0] >= subject.reference.n_earlier_seeds:
                sheet = _sheet(plan, subject, subject.reference, plan.input_requests, draw, seeds)
                fill([sheet], [plan.reference])
                subject.reference.add(sheet)
        tick(len(subjects) / len(draws))


def _sheet(
    plan: Plan,
    subject: _Subject,
    scores: _Scores,
    requests_for: Callable[[Game, int, int, tuple[int, ...]], list[Request]],
    draw: int,
    seeds: tuple[int, ...],
) -> Sheet:
    position = subject.job.position
    requests = requests_for(subject.game, position, draw, seeds)
    rng_for = partial(plan.stream, position, MASKS)
    return Sheet(subject.game, seeds, requests, rng_for, scores.facts, plan.settings.input_noise)


def _as_runs(request: Request, scores: np.ndarray) -> Runs:
    _, n_seeds, n_features = scores.shape
    edited = request.perturbation.edited
    return Runs(
        scores,
        seeds=np.array(request.seeds),
        draws=np.full(n_seeds, request.draw),
        weights=np.full(n_seeds, request.perturbation.weight),
        edited=np.zeros((n_seeds, n_features), bool) if edited is None else np.tile(edited, (n_seeds, 1)),
    )


def _to_measure(subject: _Subject, record: Record) -> Scores:
    """The scores under output noise are not kept, so their measures from an earlier round stand."""
    runs = subject.own.runs()
    arms = [arm for arm in record.outcomes if subject.job.earlier is None or arm.source not in OUTPUT_DRAWS]
    return Scores(subject.own.clean(), {arm: runs.get(arm) for arm in arms})


def _updated(plan: Plan, subject: _Subject, record: Record, measures: dict[Arm, Measures]) -> Record:
    """The record with all the scores so far, their measures, and the screen or the preview if one is due."""
    settings = plan.settings
    clean = subject.own.clean()
    runs = subject.own.runs()
    references = subject.reference.runs()
    outcomes = {
        arm: replace(
            outcome,
            measures=measures.get(arm, outcome.measures),
            runs=None if arm.source in OUTPUT_DRAWS else runs.get(arm),
            reference=references.get(arm),
        )
        for arm, outcome in record.outcomes.items()
    }
    if settings.screen_level is not None and plan.lacks_screen(record):
        arm = Arm(INPUT, settings.screen_level)
        outcomes[arm] = replace(outcomes[arm], screen=screen(plan, subject.game, record.position, arm.level))
    if settings.preview_draws and settings.level and subject.job.earlier is None and not record.constant:
        arm = Arm(INPUT, settings.level)
        outcomes[arm] = replace(outcomes[arm], preview=preview(plan, subject.game, record.position, arm.level))
    reference_clean = subject.reference.clean() if settings.has_reference else None
    return replace(record, clean=clean, outcomes=outcomes, reference_clean=reference_clean)


def _first_records(plan: Plan, subjects: Sequence[_Subject]) -> list[Record]:
    """What is measured only once for each input."""
    if not subjects:
        return []
    jobs = [subject.job for subject in subjects]
    games = [subject.game for subject in subjects]
    tables = predictions.under_noise(plan, jobs, games, [subject.outputs for subject in subjects])
    for source in plan.sources:
        arm = Arm(source.name)
        perturbed = [[r.perturbation.game for r in subject.first_requests if r.arm == arm] for subject in subjects]
        outputs = np.split(whole_outputs([game for own in perturbed for game in own]), len(jobs))
        for subject, table, own, own_outputs in zip(subjects, tables, perturbed, outputs, strict=True):
            table[arm] = predictions.under_source(plan, subject.job, subject.outputs, own, own_outputs)
    return [_first_record(plan, subject, table) for subject, table in zip(subjects, tables, strict=True)]


def _first_record(plan: Plan, subject: _Subject, rates: dict[Arm, predictions.Rates]) -> Record:
    job = subject.job
    game = subject.game
    features = game.features
    clean = subject.own.clean()
    facts = [subject.own.facts[e] for e in range(len(plan.explainers))]
    names = plan.predictor.class_names
    for explainer, own in zip(plan.explainers, facts, strict=True):
        if plan.wants_output_noise and own.n_queries == 0:
            warn(f"{explainer.name} never calls predict_proba, so output noise cannot reach it.")
    return Record(
        position=job.position,
        features=features.names,
        text=features.text,
        spans=features.spans,
        label=game.label,
        label_name=names and names[game.label],
        constant=_is_constant(plan, game, clean),
        clean=clean,
        outcomes={arm: Outcome({}, *rates[arm]) for arm in plan.settings.arms},
        budgets=np.array([explainer.budget(game.n_features) for explainer in plan.explainers], float),
        condition_numbers=np.array([own.condition_number for own in facts]),
        n_queries=0,
        warnings=(),
        name=job.name,
        segment=job.segment,
        prediction=float(subject.outputs[game.label]),
        view=features.view().to_plain(),
        scales=tuple(own.scale for own in facts),
        explainer_queries=np.array([own.n_queries for own in facts], float),
        faithfulness=_faithfulness(plan, job.position, game, clean, facts),
        follows_game=tuple(explainer.follows_game for explainer in plan.explainers),
        perturbed=_is_perturbed(subject),
        unperturbed=plan.input_source.unperturbed(features),
        arms=tuple(plan.settings.arms),
    )


def _faithfulness(
    plan: Plan, position: int, game: Game, clean: np.ndarray, facts: Sequence[Facts]
) -> dict[str, np.ndarray]:
    is_free = not plan.is_costly and all(own.n_queries == 0 for own in facts)
    if is_free and position % math.ceil(plan.n_inputs / _FAITHFULNESS_INPUTS_IF_FREE):
        return {}
    max_masks = _FAITHFULNESS_MASKS_IF_COSTLY if plan.is_costly else _FAITHFULNESS_MASKS
    return for_audit(game, clean[:, 0], plan.settings.k, plan.stream(position, FAITHFULNESS), max_masks)


def _is_constant(plan: Plan, game: Game, clean: np.ndarray) -> bool:
    """Whether the model's output is the same whatever is removed."""
    has_scores = np.nan_to_num(clean).any(axis=(1, 2))
    if not game.features.can_remove:  # Only the explainers can say that nothing matters.
        return not has_scores.any()
    if any(own and explainer.follows_game for own, explainer in zip(has_scores, plan.explainers, strict=True)):
        return False
    with game.predictor.watching() as answers:
        game(np.tri(game.n_features + 1, game.n_features, -1, dtype=bool))
    return answers.constant


def _is_perturbed(subject: _Subject) -> bool:
    """Whether the first draw of the input noise changed the model or the input at all."""
    clean = subject.game
    noisy = [request.perturbation.game for request in subject.first_requests if request.arm.source == INPUT]
    return any(
        game.predictor is not clean.predictor or clean.features.differs_from(game.features).any() for game in noisy
    )
