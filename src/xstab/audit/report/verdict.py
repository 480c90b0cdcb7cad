"""The verdict in plain sentences: what was seen, what it means, what to do."""

from collections.abc import Iterator, Sequence

import numpy as np

from xstab.audit import blame
from xstab.audit.blame import BLAMES, Blame
from xstab.audit.evidence import NEARLY_NO_FLIPS, Evidence
from xstab.audit.records import MODEL_SAMPLING, Record
from xstab.conditioning import WELL_CONDITIONED
from xstab.display.words import count, listed, percent, span
from xstab.explainers.design import largest_budget

_MEANINGS = {
    "stable": "the explanations hold still",
    "model": "the model makes the explanations fragile",
    "explainer": "its sampling makes the explanations fragile",
    "both": "the model and the explainer share the blame",
    "constant": "the model's output never changes, so there is nothing to explain",
    blame.FEW_DRAWS: "there is too little evidence to tell",
    blame.UNCLEAR_SHARE: "the explanations are fragile, but there is too little evidence to place the blame",
    blame.AT_TOLERANCE: "the change is at the tolerance",
    blame.UNREACHED: "the noise moved no score, so it tested nothing",
    blame.MOSTLY_EDITED: "the noise replaced most features, which left too few to judge",
    blame.NO_SCORES: "the explainer gave every feature a score of 0",
    blame.MOSTLY_FAILED: "the rest look stable, but most inputs failed",
}
_LISTED = 5
_MOVING_INPUTS = 3
# A feature is named as moving if it moves at least this share as far as its input's furthest.
_CLEAR_MOVEMENT = 0.25


def headline(evidence: Evidence) -> str:
    """The verdict on a new seed and input noise, with whatever it would otherwise hide."""
    overall = evidence.overall
    meaning = _MEANINGS[overall.doubt if overall.verdict == "inconclusive" else overall.verdict]
    if overall.verdict == "explainer" and overall.is_the_method:
        meaning = "its method makes the explanations fragile"
    line = f"Verdict: {overall.verdict} ({meaning})"
    verdicts = [own.verdict for own in evidence.by_explainer]
    if len(set(verdicts)) > 1:
        names = evidence.settings.explainers
        line += "; " + ", ".join(f"{name}: {verdict}" for name, verdict in zip(names, verdicts, strict=True))
    if evidence.failed:
        line += f"; {len(evidence.failed):,} of {len(evidence.records) + len(evidence.omissions):,} inputs failed"
    return line


def conclusions(evidence: Evidence) -> Iterator[str]:
    if evidence.verdict == "constant":
        yield "Removing features never changed the model's output. Check that the model reads these inputs."
        return
    yield _change(evidence)
    yield from _meaning(evidence)
    yield from _remedies(evidence)
    yield from _radius(evidence)
    yield from _coverage(evidence)
    if len(evidence.settings.explainers) > 1:
        yield from _disagreement(evidence)


def _change(evidence: Evidence) -> str:
    overall = evidence.overall
    flips = "" if np.isnan(evidence.flip_rate) else f", where {evidence.flip_rate:.0%} of predicted labels flip"
    names = evidence.settings.explainers
    deciding = [names[e] for e in evidence.deciding]
    whose = "" if len(deciding) == len(names) else f" from {listed(deciding)}"
    interval = f"95% interval for these very inputs: {span(overall.change_low, overall.change_high)}"
    sentence = (
        f"Under {evidence.level_words}{flips}, the scores of {count(len(evidence.varying), 'input')}{whose} change "
        f"by {percent(overall.change)} of their size ({interval}); up to {percent(evidence.settings.tolerance)} "
        "counts as stable."
    )
    if overall.previewed:
        return (
            f"{sentence} That rests on {overall.previewed} draws of the noise. The tables and curves use the "
            f"{len(evidence.settings.draws) * len(evidence.varying)} that were explained in full."
        )
    if not overall.reseed_change:
        return sentence
    return (
        f"{sentence} That includes a new seed, which alone changes them by {percent(overall.reseed_change)}. With "
        f"the seed held fixed, as in the tables and curves, the noise changes them by "
        f"{percent(overall.fixed_seed_change)}."
    )


def _meaning(evidence: Evidence) -> Iterator[str]:
    overall = evidence.overall
    if not evidence.level:
        yield "No input level is above 0, so the model's side is untested and the verdict covers sampling alone."
    elif overall.doubt == blame.AT_TOLERANCE:
        yield (
            "The explanations are about as stable as you asked, and another seed may put them on either side of the "
            "tolerance. Decide whether that is enough, or set another tolerance or level."
        )
    elif overall.doubt == blame.FEW_DRAWS:
        yield (
            "The draws of the noise do not show on which side of the tolerance the change lies, as happens when it is "
            "near the tolerance or comes in rare jumps. To settle it, audit more inputs or raise repeats."
        )
    elif overall.doubt == blame.MOSTLY_EDITED:
        yield "Pass a lower level=, or cut the input into smaller features."
    elif overall.verdict in BLAMES or overall.doubt == blame.UNCLEAR_SHARE:
        yield from _shares(overall)


def _shares(overall: Blame) -> Iterator[str]:
    if overall.model_share < 1:
        rest = "and sampling the rest"
        if overall.method_share:
            rest = f"the explainer's method {overall.method_share:.0%} and sampling {overall.sampling_share:.0%}"
        yield (
            f"The model causes {overall.model_share:.0%} of the squared change (95% interval "
            f"{overall.model_share_low:.0%} to {overall.model_share_high:.0%}), {rest}."
        )
    if overall.doubt == blame.UNCLEAR_SHARE:
        yield "To settle it, audit more inputs or raise repeats."


def _remedies(evidence: Evidence) -> Iterator[str]:
    settings = evidence.settings
    for e, own in enumerate(evidence.by_explainer):
        is_blamed = own.verdict in ("explainer", "both")
        if is_blamed and own.is_the_method:
            yield (
                f"{settings.explainers[e]} moves by {percent(own.change)} where the model's own Shapley values move "
                f"by {percent(own.change * own.model_share**0.5)}. More samples will not cure that: use another "
                "method, such as xstab's default explainer."
            )
        elif is_blamed or (own.verdict != "stable" and own.reseed_change > settings.tolerance):
            yield _more_samples(evidence, e)
    blamed = [e for e, own in enumerate(evidence.by_explainer) if own.verdict in ("model", "both")]
    if blamed and any(source.name == MODEL_SAMPLING for source in settings.sources):
        yield "The model samples its answer, and that randomness counts as the model's part. See sources()."
    elif blamed:
        yield _moving_features(evidence, settings.explainers[blamed[0]])
        is_strongest = evidence.level == settings.input_levels[-1] and np.count_nonzero(settings.input_levels) > 1
        if settings.level is None and is_strongest:
            yield (
                "Even this level, the strongest tried, leaves nearly all predictions as they are. If it is more noise "
                'than your inputs meet, pass a weaker one as level=, or read it in blame("level").'
            )


def _more_samples(evidence: Evidence, e: int) -> str:
    name = evidence.settings.explainers[e]
    tolerance = evidence.settings.tolerance
    goal = f"two runs should then differ by under {percent(tolerance)}"
    if name in evidence.recommended_n_samples:
        return (
            f"{name} is short of samples. Use n_samples={evidence.recommended_n_samples[name]}: {goal}. "
            "If only the top features matter, xstab.certify may settle them with fewer."
        )
    needed = evidence.cost_needed(e, [record.budgets[e] for record in evidence.varying])
    most = largest_budget(max(len(record.features) for record in evidence.varying))
    if needed > most:
        return (
            f"{name} would need more samples than it takes to keep two runs within {percent(tolerance)}. Its most, "
            f"n_samples={most}, should reach {percent(tolerance * (needed / most) ** 0.5)}. Raise the tolerance, or "
            f"average {np.ceil(needed / most):,.0f} runs of that size."
        )
    factor = max(evidence.cost_needed(e, [1.0] * len(evidence.varying)), 2)
    return (
        f"{name} is noisy by itself. Give it about {factor:.0f} times the samples, or average that many runs: {goal}."
    )


def _moving_features(evidence: Evidence, explainer: str) -> str:
    movers = evidence.movers()
    movers = movers[(movers.explainer == explainer) & (movers.movement > 0)]
    records = {record.position: record for record in evidence.varying}
    places = []
    for position in (movers.movement**2).groupby(movers.input).sum().nlargest(_MOVING_INPUTS).index:
        features = movers[movers.input == position].head(3)
        clear = features[features.movement > _CLEAR_MOVEMENT * features.movement.max()]
        places.append(f"{_inputs([records[position]])} ({_quoted(list(clear.feature))})")
    return (
        f"The model's own reasoning shifts under noise, most in {'; '.join(places)}. More samples will not cure "
        "that: read those scores with caution, or train the model to withstand this noise."
    )


def _radius(evidence: Evidence) -> Iterator[str]:
    if evidence.settings.level is None or not evidence.radius > 0 or evidence.overall.doubt == blame.UNREACHED:
        return
    low, high = (end / evidence.level for end in evidence.radius_interval)
    if np.isinf(evidence.radius):
        yield f"The change stays within the tolerance up to at least {low:.2g} times this level."
    else:
        reach = f"{_times(low)} to {_times(high)}" if np.isfinite(high) else f"at least {_times(low)}"
        yield (
            f"The change reaches the tolerance at level={evidence.radius:.2g}, which is "
            f"{_times(evidence.radius / evidence.level)} times this audit's level={evidence.level:.2g} "
            f"(95% interval: {reach} times)."
        )


def _coverage(evidence: Evidence) -> Iterator[str]:
    """What the verdict leaves out."""
    if evidence.overall.edited_change:
        yield (
            "A feature that the noise replaced should get a new score, so only the untouched features are judged. The "
            f"replaced ones' own scores change by {percent(evidence.overall.edited_change)} on the same scale."
        )
    untouched = dict.fromkeys(name for record in evidence.varying for name in record.unperturbed)
    if untouched:
        yield f"The noise could not perturb {_quoted(list(untouched))}, for some or all inputs."
    if evidence.skipped:
        yield f"Skipped for having no words: {_positions(list(evidence.skipped))}."


def _disagreement(evidence: Evidence) -> Iterator[str]:
    tau = evidence.agreement().to_numpy()
    if np.isfinite(tau).all():
        between = _range(tau[np.triu_indices(len(tau), 1)])
        within = _range(np.diag(tau))
        yield f"Kendall's τ is {between} between explainers, and {within} between two seeds of one."


def caveats(evidence: Evidence) -> Iterator[str]:
    """What casts doubt on the audit itself."""
    settings = evidence.settings
    if evidence.failed:
        first = next(iter(evidence.failed.values()))
        yield f"Left out after an error: {_positions(list(evidence.failed))}. See Audit.failed. The first: {first}"
    if constant := [record for record in evidence.records if record.constant]:
        yield f"The model's output is constant on {_inputs(constant)}. Those count in no figure."
    if settings.level is None and evidence.flip_rate > NEARLY_NO_FLIPS:
        yield (
            f"Even the weakest input level flips {evidence.flip_rate:.0%} of predicted labels, so part of the change "
            "belongs to changed predictions. Add a lower level, or leave input_levels None."
        )
    unreached = [e for e, own in enumerate(evidence.by_explainer) if own.doubt == blame.UNREACHED]
    if unreached and evidence.level:
        whose = "" if len(settings.explainers) == 1 else f" of {', '.join(settings.explainers[e] for e in unreached)}"
        yield (
            f"{settings.input_noise} at level {evidence.level:g} changed no score at all{whose}, so the model's side "
            "is untested. Check that the explainer reads the model and the input that it is given, or try a stronger "
            "level or another input_noise."
        )
    yield from _ill_conditioned(evidence)
    raised = sorted({*settings.warnings, *(message for record in evidence.records for message in record.warnings)})
    # Messages that differ only in their numbers are one warning.
    without_digits = str.maketrans("", "", "0123456789")
    yield from {message.translate(without_digits): message for message in raised}.values()


def _ill_conditioned(evidence: Evidence) -> Iterator[str]:
    for e, name in enumerate(evidence.settings.explainers):
        ill = [record for record in evidence.records if record.condition_numbers[e] > WELL_CONDITIONED]
        if not ill:
            continue
        is_starved = any(len(record.features) >= record.budgets[e] for record in ill)
        cause = " It has more features than samples." if is_starved else ""
        yield (
            f"{name} solves an ill-conditioned system on {_inputs(ill)}: κ reaches "
            f"{max(record.condition_numbers[e] for record in ill):.3g}, above the usual limit of "
            f"{WELL_CONDITIONED}.{cause} Raise n_samples."
        )


def _times(factor: float) -> str:
    return f"{factor:#.2g}" if factor < 9.95 else f"{factor:.0f}"


def _range(values: np.ndarray) -> str:
    low = f"{values.min():.2f}"
    high = f"{values.max():.2f}"
    return low if low == high else f"{low} to {high}"


def _some(items: Sequence[str]) -> str:
    listed = ", ".join(items[:_LISTED])
    return f"{listed} and {len(items) - _LISTED:,} more" if len(items) > _LISTED else listed


def _quoted(names: Sequence[str]) -> str:
    return _some([f"“{name}”" for name in names])


def _inputs(records: Sequence[Record]) -> str:
    return _positions([record.position if record.name is None else record.name for record in records])


def _positions(names: Sequence[object]) -> str:
    return f"{'input' if len(names) == 1 else 'inputs'} {_some(list(map(str, names)))}"
