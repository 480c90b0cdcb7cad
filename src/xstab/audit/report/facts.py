"""What was audited, and how."""

from collections.abc import Iterator

from xstab.audit.evidence import Evidence
from xstab.audit.records import RETRAINING, Arm
from xstab.audit.report.markup import Html, tag
from xstab.audit.review.comparisons import runs_of
from xstab.display.words import count, percent
from xstab.models.tasks import task_named


def what_was_audited(evidence: Evidence) -> Html:
    return tag("dl", *(part for name, text in _facts(evidence) for part in (tag("dt", name), tag("dd", text))))


def _facts(evidence: Evidence) -> Iterator[tuple[str, str]]:
    settings = evidence.settings
    first = evidence.records[0]
    task = task_named(settings.task)
    if settings.model:
        yield "Model", settings.model
    if settings.label is None and task.has_classes:
        yield "Explained", "the class that the model predicts for each input"
    else:
        yield "Explained", task.title(first.label, first.label_name)
    scales = first.scales or (None,) * len(settings.explainers)
    explainers = [
        f"{name}, in {scale}" if scale else name for name, scale in zip(settings.explainers, scales, strict=True)
    ]
    yield "Explainer" if len(explainers) == 1 else "Explainers", "; ".join(explainers)
    yield "Inputs", _inputs(evidence)
    if settings.n_background:
        yield "Background", f"{count(settings.n_background, 'row')}, whose values stand in for a removed feature"
    if runs := runs_of(first, Arm(RETRAINING)):
        yield "Retraining", count(len(set(runs.draws.tolist())), "other fit") + " of the model"
    if evidence.level:
        yield "Input noise", _noise(evidence)
    order = "highest score" if settings.by == "value" else "largest magnitude"
    yield (
        "Settings",
        f"top {settings.k} by {order}; tolerance {percent(settings.tolerance)}; "
        f"{settings.repeats} seeds an input; rng={settings.seed}",
    )
    yield "Made with", f"xstab {settings.xstab_version}, in {evidence.n_queries:,} model queries"


def _noise(evidence: Evidence) -> str:
    by_name = f"{evidence.settings.input_noise} at level {evidence.level:g}"
    return by_name if evidence.level_words == by_name else f"{by_name}: {evidence.level_words}"


def _inputs(evidence: Evidence) -> str:
    sizes = [len(record.features) for record in evidence.records]
    features = count(sizes[0], "feature") if min(sizes) == max(sizes) else f"{min(sizes):,} to {max(sizes):,} features"
    left_out = {
        "failed": len(evidence.failed),
        "had nothing to explain": len(evidence.skipped),
        "had a constant output": len(evidence.records) - len(evidence.varying),
    }
    return "; ".join(
        [f"{len(evidence.varying):,}, with {features}", *(f"{n:,} more {why}" for why, n in left_out.items() if n)]
    )
