"""A gate for continuous integration. Without bounds it passes exactly when the verdict is stable."""

import math
from collections.abc import Iterator, Sequence

from xstab._utils.checks import real_number
from xstab.audit.estimate import largest_first
from xstab.audit.report import Report
from xstab.metrics.pooling import Pooled


def require(
    report: Report,
    max_change: float | None,
    min_top_k_overlap: float | None,
    max_top_k_changed: float | None,
    names: str | Sequence[str] | None,
) -> None:
    __tracebackhide__ = True  # pytest then shows the user's line.
    estimates = report.estimates
    if max_change is None and min_top_k_overlap is None and max_top_k_changed is None:
        max_change = estimates.settings.tolerance
    bounds = {"max_change": max_change, "min_top_k_overlap": min_top_k_overlap, "max_top_k_changed": max_top_k_changed}
    given = {
        name: real_number(name, bound, 0, math.inf if name == "max_change" else 1)
        for name, bound in bounds.items()
        if bound is not None
    }
    if not estimates.cases:
        raise AssertionError(report.verdict_line)

    chosen = _chosen(report, names)
    failures = [
        *_missed_bounds(report, chosen, given),
        *(report.why_untested(name) for name in chosen if name in estimates.untested),
        *(report.about(obstacle) for obstacle in report.judge.obstacles if obstacle.source in (None, *chosen)),
    ]
    if report.top_k_tests_nothing and set(given) - {"max_change"}:
        failures.append(report.k_is_too_large)
    if failures:
        raise AssertionError("\n- ".join(["The explanations do not meet the requirement:", *dict.fromkeys(failures)]))


def _chosen(report: Report, names: str | Sequence[str] | None) -> list[str]:
    estimates = report.estimates
    tried = [condition.source for condition in estimates.tried]
    if names is None:
        return tried + [obstacle.source for obstacle in report.judge.obstacles if obstacle.source]
    chosen = [names] if isinstance(names, str) else list(names)
    if not chosen:
        raise ValueError(f"sources is empty, so nothing would be checked. Pass some of {tried}, or None for all.")
    for name in chosen:
        if name not in (*tried, *estimates.untested):
            raise ValueError(f"This audit has no source {name!r}; it has {tried}.")
    return chosen


def _missed_bounds(report: Report, chosen: Sequence[str], bounds: dict[str, float]) -> Iterator[str]:
    settings = report.estimates.settings
    for effect in largest_first([effect for effect in report.estimates.overall if effect.source in chosen]):
        subject = effect.source
        if len(settings.explainers) > 1:
            subject += f", {settings.explainers[effect.explainer]}"
        figures = {
            "max_change": ("the change", effect.change),
            "min_top_k_overlap": (f"the top-{settings.k} overlap", effect.top_k_overlap),
            "max_top_k_changed": (f"the share of cases whose top {settings.k} changes", effect.top_k_changed),
        }
        for name, bound in bounds.items():
            what, figure = figures[name]
            if miss := _miss(figure, name, bound):
                interval = f"95% interval {figure.low:.3f} to {figure.high:.3f}"
                yield f"{subject}: {what} is {figure.value:.3f} ({interval}), {miss}"


def _miss(figure: Pooled, name: str, bound: float) -> str:
    """How the figure misses the bound, or "" if its whole interval meets it. NaN misses."""
    is_most = name.startswith("max")
    by_estimate, by_limit = (
        (figure.value - bound, figure.high - bound) if is_most else (bound - figure.value, bound - figure.low)
    )
    side = f"{'above' if is_most else 'below'} {name}={bound:g}"
    if by_limit <= 0:
        return ""
    if by_estimate > 0:
        return f"which is {by_estimate:.2g} {side}."
    if not math.isfinite(by_limit):
        return f"so it may be {side}. Audit more inputs."
    return f"and the interval reaches {by_limit:.2g} {side}. More inputs or models would narrow it."
