"""Run a stability audit: a pilot, one sized sample, and then, if the seed or the noise is too much, the blame."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from xstab._utils.checks import holding_warnings, real_number, warn
from xstab._utils.seeds import Rng, as_seed
from xstab._utils.types import Label, Model, TableLike
from xstab.audit import sampling
from xstab.audit.estimate import Estimates
from xstab.audit.records import INPUT, RESEED, Condition, Omission, Phase, merged
from xstab.audit.result import Audit
from xstab.audit.settings import (
    Experiment,
    Job,
    Settings,
    checked_explainers,
    checked_sources,
    set_up,
    with_levels,
    with_pilot,
)
from xstab.audit.storage.checkpoint import Checkpoint, open_checkpoint
from xstab.audit.storage.identity import Call
from xstab.audit.verdict import Judge
from xstab.audit.workers import run_all
from xstab.explainers.choice import ExplainerLike
from xstab.features import Cutter, Splitter, feature_space
from xstab.features.input_noise import InputNoise, NoiseFunction, as_input_noise
from xstab.models import as_predictor
from xstab.noise.calibration import checked_levels
from xstab.noise.probes import Probes, one_for_each_input
from xstab.noise.sources.builtin import Retraining, built_in_sources
from xstab.noise.sources.protocol import Source

# The most queries that the sample may add: some minutes of a random forest.
_MOST_QUERIES = 40_000_000
# Scores of one method differ by less between releases and machines.
_SAME_SCORES = 1e-4


def audit(
    model: Model,
    inputs: object,
    explainer: ExplainerLike | Sequence[ExplainerLike] | None = None,
    *,
    y: object = None,
    background: TableLike = None,
    input_noise: InputNoise | NoiseFunction | None = None,
    input_levels: Sequence[float] | str | None = None,
    output_levels: Sequence[float] | str | None = None,
    repeats: int | None = None,
    k: int = 5,
    by: str = "value",
    clip: bool = True,
    tolerance: float = 0.1,
    split: Splitter | None = None,
    mask: str | bool | None = None,
    n_jobs: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
    rng: Rng = None,
    features: Cutter | None = None,
    level: float | None = None,
    label: Label = None,
    retrained: Sequence[Model] | None = None,
    segments: object = None,
    sources: Sequence[Source | str] = (),
) -> Audit:
    """Find out whether explanations can be trusted, what moves them, and what to do about it.

    Each input is explained again with a new seed, under slight noise, against another background, and with each
    retrained model. One verdict covers them all. Noise on the model's output is tried too, for the curves.

    Parameters
    ----------
    model : object
        Anything that `as_predictor` takes.
    inputs : object
        One or more texts, pairs or images, or a table. An input with nothing to explain is skipped, and one that
        fails is reported.
    explainer : explainer or list of them, optional
        As in `explain`. Several are audited side by side, and ranked.
    y : sequence, optional
        True labels, as the model's class names or as column indices. They add accuracy to the table, and the
        curves then run over calibrated levels, with input and output noise matched by accuracy. The verdict is
        the same without them.
    background : table, optional
        As in `explain`.
    input_noise : callable, optional
        A function ``(model, x, level, rng) -> (model, x)``. The default is `xstab.noise.EmbeddingNoise` for a torch
        text model, `xstab.noise.Typos` for other text models, `xstab.noise.GaussianNoise` for tables and
        `xstab.noise.PixelNoise` for images.
    input_levels : sequence of float, "calibrated" or "paper", optional
        The levels of the curves. By default they lie around `level`. "calibrated" fits them to the model, as
        `xstab.noise.calibrate` describes, and "paper" is Table 3 of Tang, Chen and Ji.
    output_levels : sequence of float or "paper", optional
        Variances of output noise. By default each has the effect of the input level beside it.
    repeats : int, optional
        Seeds for each input, from 2 to 10,000. Every two share a draw of the noise, and nothing is added, so
        the cost is known. By default, a pilot searches for rare jumps and then sizes the sample.
    k : int
        How many top features to compare.
    by : {"value", "magnitude"}
        Rank by signed or by absolute score.
    clip : bool
        As in `ProbabilityPerturber`.
    tolerance : float
        The relative L2 change up to which explanations count as stable.
    split : str or callable, optional
        As in `explain`.
    mask : str or True, optional
        As in `explain`.
    n_jobs : int, optional
        joblib workers to spread the inputs over. None is one, unless `joblib.parallel_config` says otherwise; in
        the analogy search, None is every core. Results do not depend on it.
    checkpoint : path, optional
        A file that stores finished inputs. Repeating the call resumes from it.
    progress : bool
        Show a bar once the run has taken a few seconds.
    rng : int or Generator, optional
        Fixes every number.
    features : Cutter, optional
        As in `explain`.
    level : float, optional
        The input level of the verdict. The default is the one that the noise declares, such as 2% of each column's
        spread. If it declares none, it is the strongest level that flips at most 2% of the labels.
    label : int or str, optional
        The class or output to explain for every input. The default is each input's predicted class.
    retrained : list of fitted models, optional
        Other fits of the model, such as `xstab.noise.refit` makes, or last month's version.
    segments : sequence, optional
        A group for each input, by which `Audit.sources` can be split.
    sources : list of xstab.noise.Source or str
        Further sources of instability. If any are names, such as ``"retraining"``, the built-in sources that are
        not named stay untested. A new seed and the input noise are always tried.

    Returns
    -------
    Audit
        Print it, or show it in a notebook.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = LogisticRegression(max_iter=500).fit(X, y)
    >>> report = audit(model, X[::30], background=X, rng=0)
    >>> report.level_words, report.untested
    ("noise of 2% of each column's spread", ('retraining',))
    """
    predictor = as_predictor(model)
    space = feature_space(model=predictor, background=background, split=split, mask=mask, features=features)
    levels = checked_levels("input", input_levels), checked_levels("output", output_levels)
    settings = Settings(
        k=k,
        by=by,
        clip=clip,
        tolerance=tolerance,
        seed=as_seed(rng),
        level=0.0 if level is None else real_number("level", level, strict=True),
        input_levels=levels[0] or (),
        output_levels=levels[1] or (),
        repeats=2 if repeats is None else repeats,
        is_sized=repeats is None,
        label=None if label is None else str(label),
    )
    explainers = checked_explainers(explainer)
    noise = None if input_noise is None else as_input_noise(input_noise)
    retraining = Retraining(retrained, predictor)
    all_sources, left_out = checked_sources(sources, built_in_sources(retraining))
    xs = space.inputs(inputs)
    names = space.labels(inputs)
    truths = one_for_each_input("y", y, inputs, len(xs), allows_rows=True)
    groups = _as_text(one_for_each_input("segments", segments, inputs, len(xs)))
    is_calibrated = isinstance(input_levels, str) and levels[0] is None
    # Everything that decides the results, by the name under which a checkpoint reports a difference.
    arguments = {
        "y": truths,
        "explainer": explainer,
        "input_noise": input_noise,
        "levels": levels,
        "input_levels": "calibrated" if is_calibrated else None,
        "repeats": repeats,
        "k": settings.k,
        "by": by,
        "clip": clip,
        "tolerance": settings.tolerance,
        "rng": None if rng is None else settings.seed,
        "level": settings.level or None,
        "label": label,
        "retrained": retraining.predictors or None,
        "segments": groups,
        "sources": sources or None,
        "index": names,
    }

    with holding_warnings() as warnings, predictor.counting() as probing:
        probes = Probes(predictor, xs, space, truths, settings.seed)
        experiment = set_up(
            settings,
            probes,
            space,
            explainers=explainers,
            noise=noise,
            sources=all_sources,
            left_out=left_out,
            label=label,
            n_inputs=len(xs),
        )
    columns = [[None] * len(xs) if column is None else column for column in (probes.truths, names, groups)]
    jobs = [Job(position, *facts) for position, facts in enumerate(zip(xs, *columns, strict=True))]
    with open_checkpoint(checkpoint, Call(arguments, predictor, xs, space)) as store:
        if not _can_resume(store, experiment, jobs):
            with holding_warnings() as more_warnings, predictor.counting() as calibrating:
                settings = with_levels(
                    experiment,
                    probes,
                    chooses_input_levels=levels[0] is None,
                    chooses_output_levels=levels[1] is None,
                    # True labels ask for the paper's curves, which follow the accuracy down.
                    calibrates=is_calibrated or y is not None,
                )
            n_queries = probing.n_queries + calibrating.n_queries
            store.start(replace(settings, n_queries=n_queries, warnings=tuple(sorted(warnings | more_warnings))))
        elif store.settings.phase == Phase.PILOT:  # An earlier release planned its pilot otherwise.
            store.settings = with_pilot(
                store.settings, experiment.effort, len(xs), can_remove=probes.features[0].can_remove
            )
        result = _carry_out(experiment, jobs, store, n_jobs, progress)
    for message in result.warnings:
        warn(message)
    return result


def _carry_out(
    experiment: Experiment, jobs: Sequence[Job], store: Checkpoint, n_jobs: int | None, progress: bool
) -> Audit:
    """Each phase is planned from the results so far. An input that fails is left out, and not tried again."""
    omissions: dict[int, Omission] = {}
    planned = [note.name for note in store.settings.sources]  # An earlier release may have had fewer.
    experiment = replace(experiment, sources=[source for source in experiment.sources if source.name in planned])
    for phase in Phase:
        if store.settings.phase < phase:
            estimates = Estimates(store.settings, merged(store.blocks(without=omissions)))
            store.update(_with_sample(experiment, jobs, estimates) if phase == Phase.SAMPLE else _with_blame(estimates))
        experiment = replace(experiment, settings=store.settings)
        if _has_work(store.settings, phase):
            pending = [job for job in jobs if job.position not in omissions]
            for outcome in run_all(experiment, phase, pending, store.blocks(omissions), n_jobs, progress):
                if isinstance(outcome, Omission):
                    omissions[outcome.position] = outcome
                else:
                    store.add(outcome)
    # `Audit` derives the verdict from these records, by estimate.py and then verdict.py.
    return Audit(store.settings, store.blocks(without=omissions), [omissions[key] for key in sorted(omissions)])


def _has_work(settings: Settings, phase: Phase) -> bool:
    if phase == Phase.SAMPLE:
        return max(settings.times_the_seeds, settings.times_the_draws) > 1
    return phase == Phase.PILOT or settings.places_blame


def _with_sample(experiment: Experiment, jobs: Sequence[Job], pilot: Estimates) -> Settings:
    """The settings with as many seeds and draws as the pilot says would settle both, within the effort's caps."""
    settings = replace(pilot.settings, phase=Phase.SAMPLE)
    if not pilot.cases:
        return settings
    experiment.predictor.forget()  # So that the count is the same after a resume.
    with holding_warnings(), experiment.predictor.counting() as walking:
        largest_step, step_rate = sampling.largest_steps(experiment, jobs, pilot.cases)
    n_queries = settings.n_queries + walking.n_queries
    settings = replace(settings, largest_step=largest_step, step_rate=step_rate, n_queries=n_queries)
    if not settings.is_sized:
        return settings

    effort = experiment.effort
    n_inputs = len(pilot.cases)
    affordable = 1 + _MOST_QUERIES // max(settings.n_strata * np.nansum(pilot.cost("queries")), 1)
    most = min(max(effort.most // (settings.n_strata * n_inputs), effort.growth), affordable)
    searchable = max(effort.growth * effort.most_searched // (settings.n_searched * n_inputs), effort.growth)

    def times(condition: Condition, cap: float) -> int:
        effects = pilot.effects([condition] if condition in pilot.tried else [])
        return math.ceil(min(max([1, *map(Judge(pilot).times_more, effects)]), cap))

    return replace(
        settings,
        times_the_seeds=times(Condition(RESEED), most),
        times_the_draws=times(Condition(INPUT, settings.level), min(most, searchable)),
    )


def _with_blame(estimates: Estimates) -> Settings:
    """The blame costs further runs only if an explainer that samples, or is not linear, moves too far."""
    settings = estimates.settings
    effects = estimates.effects([condition for condition in estimates.tried if condition.source in (RESEED, INPUT)])
    fragile = {effect.explainer for effect in effects if effect.change.value > settings.tolerance}
    sampled = {effect.explainer for effect in effects if effect.source == RESEED and effect.change.value}
    is_open = any(not settings.is_linear[e] or (settings.is_sized and e in sampled) for e in fragile)
    return replace(settings, phase=Phase.BLAME, places_blame=is_open and bool(settings.level))


def _can_resume(store: Checkpoint, experiment: Experiment, jobs: Sequence[Job]) -> bool:
    """Scores from another release are pooled with new ones only if the explainers still give them."""
    blocks = store.blocks()
    if not store.is_from_another_release:
        return store.is_started
    if not blocks or experiment.predictor.is_random:
        return bool(blocks)
    widest = max(blocks, key=lambda block: len(block.features))
    stored = widest.scores.clean[0, :, 0]
    first = widest.cases[0]
    cases = [case for block in blocks for case in block.cases]
    with holding_warnings():
        today = sampling.first_scores(replace(experiment, settings=store.settings), jobs[first.position], first.label)
        cut = [experiment.space.of(jobs[case.position].x) for case in cases]
        labels = experiment.predictor.targets(cut[0].originals(cut), experiment.label)
    margin = _SAME_SCORES * np.abs(np.nan_to_num(stored)).max()
    is_same_output = labels.tolist() == [case.label for case in cases]
    are_same_scores = today.shape == stored.shape and np.allclose(today, stored, rtol=0, atol=margin, equal_nan=True)
    if is_same_output and are_same_scores:
        return True
    warn(
        f"The checkpoint {store.path} is from a release that gave other scores, so its inputs are audited "
        "again. The earlier results stay in the file."
    )
    return False


def _as_text(segments: list[object] | None) -> list[str] | None:
    return segments and ["(missing)" if pd.isna(segment) else str(segment) for segment in segments]  # type: ignore[return-value]
