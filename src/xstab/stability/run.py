"""Run a stability audit."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from xstab._checks import holding_warnings, one_of, real_number, warn, whole_number
from xstab._seeds import Rng, as_seed
from xstab.explainers import SurrogateShapley
from xstab.explainers.choice import ExplainerLike, as_explainer
from xstab.explainers.explain import feature_space
from xstab.features.choice import as_inputs
from xstab.features.words import Splitter
from xstab.metrics.measures import RANKINGS
from xstab.models import as_predictor
from xstab.noise.calibration import N_PROBES, Probes, as_labels, checked_levels
from xstab.noise.sampling import InputNoise, default_noise, usable_features
from xstab.stability.audit.records import Omission, Record, Settings
from xstab.stability.audit.trial import Plan
from xstab.stability.audit.workers import Job, run_all
from xstab.stability.result import Audit
from xstab.stability.storage.checkpoint import Checkpoint, open_checkpoint

# Draws of the noise over all inputs: enough to settle a clear case, and enough for a close one.
_ENOUGH_DRAWS, _MOST_DRAWS = 10, 36
_BAR = {"delay": 3, "mininterval": 1, "leave": False, "bar_format": "Auditing: {l_bar}{bar}| {elapsed}<{remaining}"}


def audit(
    model: Any,
    inputs: Any,
    explainer: ExplainerLike | Sequence[ExplainerLike] | None = None,
    *,
    y: Any = None,
    background: Any = None,
    input_noise: InputNoise | None = None,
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
) -> Audit:
    """Measure how far explanations move under a new seed, output noise and input noise, and say why.

    Each input costs up to ``repeats * (1 + non-zero input levels) * n_samples`` masks for each explainer.
    Output noise costs none. The explained class is the one predicted on the clean input.

    Parameters
    ----------
    model
        Anything that `as_predictor` takes.
    inputs
        One or more texts, or a table. A text without words is skipped, and an input that fails is reported.
    explainer : optional
        An explainer as in `explain`, or a list of them.
    y : sequence, optional
        True labels, as the model's class names or as column indices. They add accuracy to the table, and
        the two sides' levels are then matched by it.
    background, split, mask
        As in `explain`.
    input_noise : callable, optional
        A function ``(model, x, level, rng) -> (model, x)``. The default is `xstab.noise.EmbeddingNoise` for
        a torch model, `xstab.noise.Typos` for other text models and `xstab.noise.GaussianNoise` for tables.
    input_levels, output_levels : sequence of float or "paper", optional
        By default they are fitted to the model, as `xstab.noise.calibrate` describes. "paper" is Table 3
        of Tang, Chen and Ji. Output levels are variances.
    repeats : int, optional
        Seeds for each input, at least 2. Every two share a draw of the noise. The default gives at least
        ten draws over all inputs: 20 seeds for one input, and 2 from ten inputs on. If that is
        inconclusive, it starts again with 36 draws.
    k, by
        As in `discrepancy`.
    clip : bool
        As in `ProbabilityPerturber`.
    tolerance : float
        The relative L2 change up to which explanations count as stable.
    n_jobs : int, optional
        joblib workers to spread the inputs over. Results do not depend on it.
    checkpoint : path, optional
        A file that stores finished inputs. Repeating the call resumes from it.
    progress : bool
        Show a bar once the run has taken a few seconds.
    rng : int or Generator, optional
    """
    explainers = [
        as_explainer(SurrogateShapley() if one is None else one)
        for one in (explainer if isinstance(explainer, list | tuple) else [explainer])
    ]
    if not explainers:
        raise ValueError("explainer is an empty list. Pass at least one, or None for the default.")
    if input_noise is not None and (isinstance(input_noise, type) or not callable(input_noise)):
        raise TypeError(
            f"input_noise must be a function (model, x, level, rng), such as xstab.noise.Typos(); got {input_noise!r}."
        )
    predictor = as_predictor(model)
    space = feature_space(predictor, explainers, background, split, mask)
    xs = as_inputs(inputs, space.background is not None)
    labels = as_labels(y, inputs, len(xs))
    noise = input_noise or default_noise(predictor, usable_features(space, xs))
    levels = checked_levels("input", input_levels), checked_levels("output", output_levels)
    options: dict[str, Any] = {
        "repeats": 2 * math.ceil(_ENOUGH_DRAWS / len(xs)) if repeats is None else whole_number("repeats", repeats, 2),
        "k": whole_number("k", k),
        "by": one_of("by", by, RANKINGS),
        "clip": one_of("clip", clip, (True, False)),
        "tolerance": real_number("tolerance", tolerance, strict=True),
    }
    seed = as_seed(rng)

    with ExitStack() as stack:
        with holding_warnings() as held:
            queries_before = predictor.n_queries
            probes = Probes(predictor, xs, space, labels, noise, seed)
            arguments = {
                "inputs": xs,
                "y": labels,
                "explainer": explainer,
                "input_noise": input_noise,
                "levels": levels,
            }
            arguments |= {**vars(space), **options, "rng": None if rng is None else seed}
            store = stack.enter_context(open_checkpoint(checkpoint, arguments, predictor, xs, space))
            settings = store.settings
            if settings is None:
                chosen = probes.levels(*levels, clip)
                settings = Settings(
                    explainers=_distinct([one.name for one in explainers]),
                    enumerates=tuple(one.enumerates for one in explainers),
                    input_noise=getattr(noise, "__name__", type(noise).__name__),
                    input_levels=chosen.input,
                    output_levels=chosen.output,
                    seed=seed,
                    n_queries=predictor.n_queries - queries_before,
                    warnings=tuple(sorted(held)),
                    **options,
                )
                if store:
                    store.start(settings)

        for message in held - set(settings.warnings):
            if message.startswith("The checkpoint"):
                warn(message)
        truths = [None] * len(xs) if probes.columns is None else probes.columns.tolist()
        jobs = dict(enumerate(zip(xs, truths, strict=True)))
        plan = Plan(predictor, store.space, explainers, noise, settings, math.ceil(N_PROBES / len(xs)))
        result = _carry_out(plan, jobs, n_jobs, store, progress)
        most_repeats = 2 * math.ceil(_MOST_DRAWS / len(xs))
        if repeats is None and result.verdict == "inconclusive" and result.level and settings.repeats < most_repeats:
            plan = replace(plan, settings=replace(settings, repeats=most_repeats, n_queries=result.n_queries))
            if store:
                store.start(plan.settings)
            result = _carry_out(plan, jobs, n_jobs, store, progress)
    for message in result.warnings:
        warn(message)
    return result


def _carry_out(plan: Plan, jobs: dict[int, Job], n_jobs: int | None, store: Checkpoint | None, progress: bool) -> Audit:
    """Run the inputs that the checkpoint does not hold."""
    from tqdm import tqdm

    outcomes: dict[int, Record | Omission] = {record.position: record for record in store.records} if store else {}
    errors: list[Exception] = []
    pending = {position: job for position, job in jobs.items() if position not in outcomes}
    with tqdm(total=len(jobs) * plan.steps, initial=len(outcomes) * plan.steps, disable=not progress, **_BAR) as bar:
        for outcome in run_all(plan, pending, n_jobs, bar.update, errors):
            outcomes[outcome.position] = outcome
            if store and isinstance(outcome, Record):
                store.add(outcome)
            bar.update(len(outcomes) * plan.steps - bar.n)
    records = tuple(outcome for i in jobs if isinstance(outcome := outcomes[i], Record))
    omissions = tuple(outcome for i in jobs if isinstance(outcome := outcomes[i], Omission))
    if not records:
        reason = min(omissions, key=lambda omission: omission.skipped).reason
        raise errors[0] if errors else RuntimeError(f"No input could be audited. {reason}")
    return Audit(plan.settings, records, omissions)


def _distinct(names: list[str]) -> tuple[str, ...]:
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} #{i + 1}" for i, name in enumerate(names))
