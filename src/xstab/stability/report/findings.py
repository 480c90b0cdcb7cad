"""An audit in plain sentences: what was seen, what it means, what to do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from xstab.stability.conditioning import WELL_CONDITIONED

if TYPE_CHECKING:
    from xstab.stability.result import Audit

_HEADLINES = {
    "stable": "the explanations hold still",
    "model": "the model makes the explanations fragile",
    "explainer": "its sampling makes the explanations fragile",
    "both": "the model and the explainer's sampling share the blame",
    "inconclusive": "there is too little evidence to place the blame",
    "constant": "the model's output never changes, so there is nothing to explain",
}


def headline(audit: Audit) -> str:
    return f"Verdict: {audit.verdict} ({_HEADLINES[audit.verdict]})"


def conclusions(audit: Audit) -> Iterator[str]:
    if audit.verdict == "constant":
        yield "Removing features never changed the probabilities. Check that the model reads these inputs."
        return
    overall, settings = audit._overall, audit.settings
    yield (
        f"With {settings.input_noise} at level {audit.level:g}, where {audit.flip_rate:.0%} of predicted labels flip, "
        f"the scores of {_count(len(audit.varying), 'input')} change by {overall.change:.0%} of their size; up to "
        f"{settings.tolerance:.0%} counts as stable. A new seed alone changes them by {overall.reseed_change:.0%}."
    )
    if not audit.level:
        yield "No input level is above 0, so the model's side is untested and the verdict covers sampling alone."
    elif overall.change <= settings.tolerance and audit.verdict == "inconclusive":
        yield "The draws of the noise do not yet show that the change stays within that limit."
    elif audit.verdict != "stable":
        low, high = audit.model_share_interval
        yield (
            f"The model causes {audit.model_share:.0%} of the squared change (95% interval {low:.0%} to {high:.0%}), "
            f"and sampling the rest. With the seed held fixed, the model causes {audit.fixed_seed_share:.0%}."
        )
    is_strongest = audit.level == settings.input_levels[-1] and np.count_nonzero(settings.input_levels) > 1
    if is_strongest and audit.verdict in ("model", "both"):
        yield (
            "Even this level, the strongest tried, leaves nearly all labels as they are. If it is more noise than "
            'your inputs meet, read a weaker one in blame("level").'
        )
    rows = audit.blame("explainer")
    if len(rows) > 1:
        yield ("By explainer: " + "; ".join(f"{row.explainer}: {row.verdict}" for row in rows.itertuples()) + ".")
        yield from _disagreement(audit)
    for e, row in enumerate(rows.itertuples()):
        if row.verdict in ("explainer", "both") or (row.verdict != "stable" and row.reseed_change > settings.tolerance):
            yield _more_samples(audit, e)
    if blamed := [row.explainer for row in rows.itertuples() if row.verdict in ("model", "both")]:
        yield _moving_features(audit, blamed[0])
    if audit.verdict == "inconclusive" and audit.level:
        yield "To settle it, audit more inputs or raise repeats."
    if audit.condition_number <= WELL_CONDITIONED:
        yield f"The linear systems are well conditioned: κ is at most {audit.condition_number:.1f}."
    if audit.skipped:
        yield f"Skipped for having no words: {_inputs(list(audit.skipped))}."


def _more_samples(audit: Audit, e: int) -> str:
    name, goal = (
        audit.settings.explainers[e],
        f"two runs should then differ by under {audit.settings.tolerance:.0%}",
    )
    if name in audit.recommended_n_samples:
        return (
            f"{name} is short of samples. Use n_samples={audit.recommended_n_samples[name]}: {goal}. "
            "If only the top features matter, xstab.certify may settle them with fewer."
        )
    factor = audit._needed(e, np.ones(len(audit.varying)))
    return (
        f"{name} is noisy by itself. Give it about {factor:.0f} times the samples, or average that many runs: {goal}."
    )


def _moving_features(audit: Audit, explainer: str) -> str:
    movers = audit.movers()
    movers = movers[(movers.explainer == explainer) & (movers.movement > 0)]
    places = []
    for position in (movers.movement**2).groupby(movers.input).sum().nlargest(3).index:
        features = movers[movers.input == position].head(3)
        clear = features[features.movement > 0.25 * features.movement.max()]
        places.append(f"input {position} ({', '.join(f'“{name}”' for name in clear.feature)})")
    return (
        f"The model's own reasoning shifts under noise, most in {'; '.join(places)}. More samples will not cure "
        "that: read those scores with caution, or train the model to withstand this noise."
    )


def _disagreement(audit: Audit) -> Iterator[str]:
    tau = audit.agreement().to_numpy()
    own, between = np.diag(tau), tau[np.triu_indices(len(tau), 1)]
    if np.isfinite(tau).all():
        yield f"Kendall's τ is {_span(between)} between explainers, and {_span(own)} between two seeds of one."


def caveats(audit: Audit) -> Iterator[str]:
    settings = audit.settings
    if audit.failed:
        first = next(iter(audit.failed.values()))
        yield f"Left out after an error: {_inputs(list(audit.failed))}. See Audit.failed. The first: {first}"
    if constant := [record.position for record in audit.records if record.constant]:
        yield f"The model's output is constant on {_inputs(constant)}. Those count in no figure."
    if audit.flip_rate > 0.05 + 1e-12:
        yield (
            f"Even the weakest input level flips {audit.flip_rate:.0%} of predicted labels, so part of the change "
            "belongs to changed predictions. Add a lower level, or leave input_levels None."
        )
    if (
        audit.varying
        and audit.level
        and all(np.array_equal(r.noisy[:, audit._level], r.clean, equal_nan=True) for r in audit.varying)
    ):
        yield (
            f"{settings.input_noise} at level {audit.level:g} changed no score at all, so the model's side is "
            "untested unless the model truly ignores this noise. Try a stronger level or another input_noise."
        )
    for e, name in enumerate(settings.explainers):
        if ill := [record for record in audit.records if record.condition_numbers[e] > WELL_CONDITIONED]:
            starved = " It has more features than samples." * any(len(r.features) >= r.budgets[e] for r in ill)
            yield (
                f"{name} solves an ill-conditioned system on {_inputs([record.position for record in ill])}: κ reaches "
                f"{max(record.condition_numbers[e] for record in ill):.3g}, above the usual limit of "
                f"{WELL_CONDITIONED}.{starved} Raise n_samples."
            )
    raised = sorted({*settings.warnings, *(message for record in audit.records for message in record.warnings)})
    # Messages that differ only in their numbers are one warning.
    yield from {message.translate(dict.fromkeys(range(48, 58))): message for message in raised}.values()


def _span(values: np.ndarray) -> str:
    low, high = f"{values.min():.2f}", f"{values.max():.2f}"
    return low if low == high else f"{low} to {high}"


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}" + "s" * (n != 1)


def _inputs(positions: list[int]) -> str:
    more = f" and {len(positions) - 5:,} more" * (len(positions) > 5)
    return "input" + "s" * (len(positions) > 1) + f" {', '.join(map(str, positions[:5]))}{more}"
