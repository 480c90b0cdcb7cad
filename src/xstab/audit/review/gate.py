"""A gate for continuous integration."""

import math
from collections.abc import Iterator, Sequence

from xstab._utils.checks import real_number
from xstab.audit.blame import NO_SCORES, UNREACHED
from xstab.audit.records import BACKGROUND, INPUT, MODEL_SAMPLING, RETRAINING
from xstab.audit.review.sources import Sources, largest_first
from xstab.display.words import count
from xstab.metrics.pooling import Pooled

_HOW_TO_TEST = {
    BACKGROUND: " It needs a table with a background= of several rows.",
    INPUT: " It needs a level above 0, and a noise that changes these inputs.",
    RETRAINING: " Pass retrained= to audit.",
    MODEL_SAMPLING: " Only a model that answers at random has it.",
}


def require(
    sources: Sources, max_change: float | None, min_top_k_overlap: float | None, names: str | Sequence[str] | None
) -> None:
    __tracebackhide__ = True  # pytest then shows the user's own line.
    evidence = sources.evidence
    if max_change is None and min_top_k_overlap is None:
        max_change = evidence.settings.tolerance
    most = None if max_change is None else real_number("max_change", max_change)
    least = None if min_top_k_overlap is None else real_number("min_top_k_overlap", min_top_k_overlap, 0, 1)
    if not evidence.varying:
        raise AssertionError("The model's output is constant on every input, so the audit shows nothing.")

    chosen = _chosen(sources, names)
    failures = [*_missed_bounds(sources, chosen, most, least), *_untested_explainers(sources, chosen)]
    if evidence.failed:
        failures.append(f"{count(len(evidence.failed), 'input')} failed, and no figure covers them. See Audit.failed.")
    if failures:
        raise AssertionError("\n- ".join(["The explanations do not meet the requirement:", *failures]))


def _chosen(sources: Sources, names: str | Sequence[str] | None) -> list[str]:
    tested = list(dict.fromkeys(effect.source for effect in sources.overall))
    if names is None:
        return tested
    chosen = [names] if isinstance(names, str) else list(names)
    if not chosen:
        raise ValueError(f"sources is empty, so nothing would be checked. Pass some of {tested}, or None for all.")
    for name in chosen:
        if name not in tested:
            raise ValueError(f"This audit has no source {name!r}; it has {tested}.{_HOW_TO_TEST.get(name, '')}")
    return chosen


def _missed_bounds(sources: Sources, chosen: list[str], most: float | None, least: float | None) -> Iterator[str]:
    settings = sources.evidence.settings
    for effect in largest_first([effect for effect in sources.overall if effect.source in chosen]):
        subject = f"{effect.source}, {effect.explainer}" if len(settings.explainers) > 1 else effect.source
        change = effect.change
        overlap = effect.top_k_overlap
        # Written so that NaN fails.
        if most is not None and not change.high <= most:
            miss = _miss(change.value - most, change.high - most, f"above max_change={most:g}")
            yield f"{subject}: the change is {_figure(change)}, {miss}"
        if least is not None and not overlap.low >= least:
            miss = _miss(least - overlap.value, least - overlap.low, f"below min_top_k_overlap={least:g}")
            yield f"{subject}: the top-{settings.k} overlap is {_figure(overlap)}, {miss}"


def _untested_explainers(sources: Sources, chosen: list[str]) -> Iterator[str]:
    """An explainer that ignores what it is given would otherwise pass every bound."""
    evidence = sources.evidence
    for name, blame in zip(evidence.settings.explainers, evidence.by_explainer, strict=True):
        if blame.doubt == NO_SCORES:
            yield f"{name} gave every feature a score of 0."
        elif blame.doubt == UNREACHED and INPUT in chosen:
            yield f"input: the noise moved no score of {name}, so it tested nothing. Leave it out of sources= to go on."


def _figure(figure: Pooled) -> str:
    return f"{figure.value:.3f} (95% interval {figure.low:.3f} to {figure.high:.3f})"


def _miss(by_estimate: float, by_limit: float, bound: str) -> str:
    if by_estimate > 0:
        return f"which is {by_estimate:.2g} {bound}."
    if not math.isfinite(by_limit):
        return f"so it may be {bound}. Audit more inputs."
    return f"and the interval reaches {by_limit:.2g} {bound}. More inputs or models would narrow it."
