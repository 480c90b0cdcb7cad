"""Run a stability audit."""

import os
from collections.abc import Sequence
from dataclasses import replace

from xstab._utils.checks import holding_warnings, warn
from xstab._utils.seeds import Rng
from xstab._utils.types import Label, Model, TableLike
from xstab.audit.arguments import Arguments, Checked
from xstab.audit.plan import Job, Plan
from xstab.audit.preparing import Preparation
from xstab.audit.records import Omission, Record
from xstab.audit.result import Audit
from xstab.audit.rounds import next_settings
from xstab.audit.storage.checkpoint import Checkpoint, open_checkpoint
from xstab.audit.workers import run_all
from xstab.explainers import SurrogateShapley
from xstab.explainers.choice import ExplainerLike
from xstab.features import Cutter, Splitter
from xstab.features.protocol import InputNoise
from xstab.features.space import feature_space
from xstab.models import as_predictor
from xstab.noise import Source

_BAR = {"delay": 3, "mininterval": 1, "leave": False, "bar_format": "{l_bar}{bar}| {elapsed}<{remaining}"}


def audit(
    model: Model,
    inputs: object,
    explainer: ExplainerLike | Sequence[ExplainerLike] | None = None,
    *,
    y: object = None,
    background: TableLike = None,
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
    features: Cutter | None = None,
    level: float | None = None,
    label: Label = None,
    retrained: Sequence[Model] | None = None,
    segments: object = None,
    sources: Sequence[Source] = (),
) -> Audit:
    """Find out whether explanations can be trusted, what moves them, and what to do about it.

    Each input is explained again with a new seed, under slight noise on the input, under noise on the model's
    output, against another background, and with each retrained model.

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
        curves then run over calibrated levels, with input and output noise matched by accuracy.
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
        Seeds for each input, from 2 to 10,000. Every two share a draw of the noise. By default, draws are added in
        rounds until the verdict is settled or a cap is met.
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
        spread. If it declares none, or `input_levels` is given, it is the strongest level that flips at most 5% of
        the labels.
    label : int or str, optional
        The class or output to explain for every input. The default is each input's predicted class.
    retrained : list of fitted models, optional
        Other fits of the model, such as `xstab.noise.refit` makes, or last month's version.
    segments : sequence, optional
        A group for each input, by which `Audit.sources` can be split.
    sources : list of xstab.noise.Source
        Further sources of instability, of your own.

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
    >>> report.verdict, report.level_words
    ('stable', "noise of 2% of each column's spread")
    """
    predictor = as_predictor(model)
    space = feature_space(
        background=background,
        split=split,
        mask=mask,
        features=features,
        mask_token=predictor.mask_token,
        special_tokens=predictor.special_tokens,
    )
    given = Arguments(
        predictor=predictor,
        space=space,
        inputs=inputs,
        explainer=explainer,
        y=y,
        input_noise=input_noise,
        input_levels=input_levels,
        output_levels=output_levels,
        repeats=repeats,
        k=k,
        by=by,
        clip=clip,
        tolerance=tolerance,
        level=level,
        label=label,
        retrained=retrained,
        segments=segments,
        sources=sources,
        rng=rng,
    )
    result = _carry_out(Checked(given), checkpoint, n_jobs, progress)
    for message in result.warnings:
        warn(message)
    return result


def _carry_out(
    arguments: Checked, checkpoint: str | os.PathLike[str] | None, n_jobs: int | None, progress: bool
) -> Audit:
    predictor = arguments.predictor
    with holding_warnings() as warnings, predictor.counting() as probing:
        preparation = Preparation(arguments)
    with open_checkpoint(checkpoint, arguments.identity(), predictor, arguments.xs, arguments.given.space) as store:
        settings = store.settings
        if settings is None:
            with holding_warnings() as later_warnings, predictor.counting() as spent:
                settings = preparation.settings()
                settings = replace(settings, n_queries=probing.n_queries + spent.n_queries)
            settings = replace(settings, warnings=tuple(sorted(warnings | later_warnings)))
            store.start(settings)
        # A checkpoint of the first release goes on with that release's default, and its records lack what rounds need.
        is_first_release = settings.xstab_version == "0.1.0"
        plan = preparation.plan(settings, store.space, SurrogateShapley() if is_first_release else None)
        jobs = preparation.jobs()
        omissions: dict[int, Omission] = {}
        title = "Auditing"
        while True:
            result = _run_round(plan, jobs, omissions, store, n_jobs, title if progress else None)
            following = next_settings(
                result,
                preparation.effort(settings.level),
                may_draw=arguments.repeats is None,
                can_remove=preparation.can_remove and not is_first_release,
            )
            if following is None:
                return result
            store.update(following)
            plan = replace(plan, settings=following)
            title = "Auditing further, to settle the verdict"


def _run_round(
    plan: Plan,
    jobs: Sequence[Job],
    omissions: dict[int, Omission],
    store: Checkpoint,
    n_jobs: int | None,
    title: str | None,
) -> Audit:
    """Bring every record up to the plan. An input that fails joins `omissions`, and is not tried again."""
    from tqdm import tqdm

    earlier = {record.position: record for record in store.records}
    pending = [
        job._replace(earlier=earlier.get(job.position))
        for job in jobs
        if job.position not in omissions and not plan.is_finished(earlier.get(job.position))
    ]
    errors: list[Exception] = []
    with tqdm(desc=title, total=len(pending), disable=title is None, **_BAR) as bar:

        def tick(work: float) -> None:
            bar.update(min(work, len(pending) - bar.n))

        for n_done, outcome in enumerate(run_all(plan, pending, n_jobs, tick, errors), 1):
            if isinstance(outcome, Record):
                store.add(outcome)
            else:
                omissions[outcome.position] = outcome
            tick(max(n_done - bar.n, 0))
    records = tuple(record for record in store.records if record.position not in omissions)
    if not records:
        reason = min(omissions.values(), key=lambda omission: omission.skipped).reason
        raise errors[0] if errors else RuntimeError(f"No input could be audited. {reason}")
    return Audit(plan.settings, records, tuple(omissions[position] for position in sorted(omissions)))
