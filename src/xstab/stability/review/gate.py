"""A gate for continuous integration."""

from collections.abc import Iterator, Sequence

from xstab._checks import real_number
from xstab.stability.audit.records import BACKGROUND, INPUT, MODEL_SAMPLING, RETRAINING
from xstab.stability.review.sources import Sources
from xstab.stability.review.words import count

_HOW_TO_TEST = {
    BACKGROUND: " It needs a table with a background= of several rows.",
    INPUT: " It needs a level above 0, and a noise that changes these inputs.",
    RETRAINING: " Pass retrained= to audit.",
    MODEL_SAMPLING: " Only a model that answers at random has it.",
}


def require(
    sources: Sources, max_change: float | None, min_top_k_overlap: float | None, names: str | Sequence[str] | None
) -> None:
    evidence = sources.evidence
    if max_change is None and min_top_k_overlap is None:
        max_change = evidence.settings.tolerance
    most = None if max_change is None else real_number("max_change", max_change)
    least = None if min_top_k_overlap is None else real_number("min_top_k_overlap", min_top_k_overlap, 0, 1)
    if not evidence.varying:
        raise AssertionError("The model's output is constant on every input, so the audit shows nothing.")

    failures = list(_missed_bounds(sources, _chosen(sources, names), most, least))
    if evidence.failed:
        failures.append(f"{count(len(evidence.failed), 'input')} failed, and no figure covers them. See Audit.failed.")
    if failures:
        raise AssertionError("\n- ".join(["The explanations do not meet the requirement:", *failures]))


def _chosen(sources: Sources, names: str | Sequence[str] | None) -> list[str]:
    tested = sources.overall.source.unique().tolist()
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
    rows = sources.overall[sources.overall.source.isin(chosen)].sort_values("change", ascending=False, kind="stable")
    for row in rows.itertuples():
        subject = f"{row.source}, {row.explainer}" if len(settings.explainers) > 1 else row.source
        # Written so that NaN fails.
        if most is not None and not row.change_high <= most:
            seen = _figure(row.change, row.change_low, row.change_high)
            miss = _miss(row.change - most, row.change_high - most, f"above max_change={most:g}")
            yield f"{subject}: the change is {seen}, {miss}"
        if least is not None and not row.top_k_overlap_low >= least:
            seen = _figure(row.top_k_overlap, row.top_k_overlap_low, row.top_k_overlap_high)
            miss = _miss(least - row.top_k_overlap, least - row.top_k_overlap_low, f"below min_top_k_overlap={least:g}")
            yield f"{subject}: the top-{settings.k} overlap is {seen}, {miss}"


def _figure(value: float, low: float, high: float) -> str:
    return f"{value:.3f} (95% interval {low:.3f} to {high:.3f})"


def _miss(by_estimate: float, by_limit: float, bound: str) -> str:
    if by_estimate > 0:
        return f"which is {by_estimate:.2g} {bound}."
    return f"and the interval reaches {by_limit:.2g} {bound}. More inputs would narrow it."
