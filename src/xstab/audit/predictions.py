"""What each arm does to the prediction itself: how often it changes, and how often it is right."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xstab.audit.plan import FLIPS, OUTPUT_DRAWS, Job, Plan
from xstab.audit.records import INPUT, RESEED, Arm
from xstab.game import Game
from xstab.models import Task
from xstab.noise.sources.protocol import blaming_the_noise

# Output noise costs no query, so its rates can be close to exact.
_OUTPUT_FLIP_DRAWS = 400


class Rates(NamedTuple):
    flip_rate: float
    accuracy: float


def rates(plan: Plan, job: Job, clean: np.ndarray, perturbed: np.ndarray, deciding: Task | None = None) -> Rates:
    """From the clean outputs of one input, and its outputs under some draws, on which `deciding` may decide instead."""
    task = plan.predictor.task
    if not task.has_classes:
        return Rates(np.nan, np.nan)
    if deciding is None or deciding == task:
        flipped = task.changed(np.broadcast_to(clean, perturbed.shape), perturbed)
    else:
        flipped = task.decide(clean) != deciding.decide(perturbed)
    truths = np.array([job.truth] * len(perturbed))
    correct = np.nan if job.truth is None else (deciding or task).correct(perturbed, truths)
    return Rates(float(np.mean(flipped)), float(np.mean(correct)))


def under_source(plan: Plan, job: Job, clean: np.ndarray, games: Sequence[Game], outputs: np.ndarray) -> Rates:
    """The mean over a source's games. A retrained model may have a threshold of its own."""
    tasks = [game.predictor.task for game in games]
    if all(task == plan.predictor.task for task in tasks):
        return rates(plan, job, clean, outputs)
    each = [rates(plan, job, clean, own[None], task) for own, task in zip(outputs, tasks, strict=True)]
    return Rates(*np.mean(each, axis=0).tolist())


def under_noise(
    plan: Plan, jobs: Sequence[Job], games: Sequence[Game], clean: Sequence[np.ndarray]
) -> list[dict[Arm, Rates]]:
    """For each input, the rates of the clean model and of every level of input and output noise."""
    settings = plan.settings
    task = plan.predictor.task
    n_draws = math.ceil(settings.flip_draws / plan.n_inputs)
    tables = []
    seeds = []
    for job, own in zip(jobs, clean, strict=True):
        rng = plan.stream(job.position, FLIPS)
        normal = settings.output_unit * rng.standard_normal((_OUTPUT_FLIP_DRAWS, len(own)))
        seeds += rng.integers(2**63, size=n_draws).tolist()
        table = dict.fromkeys([Arm(RESEED), *settings.arms], rates(plan, job, own, own[None]))
        for level in filter(None, settings.output_levels):
            noisy = task.add_noise(own[None], math.sqrt(level) * normal, settings.clip)
            # The whole input is one query, so shared and per-query noise do the same to it.
            table |= dict.fromkeys([Arm(source, level) for source in OUTPUT_DRAWS], rates(plan, job, own, noisy))
        tables.append(table)
    copies = [game for game in games for _ in range(n_draws)]
    for level in filter(None, settings.input_levels) if task.has_classes else ():
        with blaming_the_noise(settings.input_noise):
            outputs = np.split(plan.input_source.outputs(copies, level, seeds), len(jobs))
        for job, table, own, noisy in zip(jobs, tables, clean, outputs, strict=True):
            table[Arm(INPUT, level)] = rates(plan, job, own, noisy)
    return tables
