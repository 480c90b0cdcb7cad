"""What the sources, the segments and the global ranking show, in plain sentences."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from xstab.audit.blame import BLAMES
from xstab.audit.evidence import Evidence
from xstab.audit.records import BACKGROUND, INPUT, RESEED, RETRAINING, Arm, mean_of_known
from xstab.audit.review.sources import Effect, Sources, largest_of_each_source
from xstab.audit.review.words import source_words
from xstab.display.words import count, percent, quoted, sentence_case, span

#: The verdict has a rule of its own for these.
IN_THE_VERDICT = (RESEED, INPUT)
_FOR_INPUT_NOISE = {
    "model": "The model is the cause: read the scores that move with caution, or train a smoother model.",
    "explainer": "The explainer is the cause: give it more samples.",
    "method": "The explainer's method is the cause: use another.",
    "both": "Improve the explainer first, and then audit again.",
}
_NAMED_FEATURES = 5


def remedies(sources: Sources) -> list[str]:
    """For each source beyond the tolerance, largest first, what it does and what to do."""
    return [
        f"{_what_it_does(sources.evidence, effect)} {_remedy(sources, effect)}".strip()
        for effect in sources.beyond_tolerance
    ]


def unsettled(sources: Sources) -> list[Effect]:
    """The sources that are within the tolerance, but not surely."""
    tolerance = sources.evidence.settings.tolerance
    settled = {*IN_THE_VERDICT, *(effect.source for effect in sources.beyond_tolerance)}
    return largest_of_each_source(
        [effect for effect in sources.overall if effect.source not in settled and effect.change.high > tolerance]
    )


def near_misses(sources: Sources) -> Iterator[str]:
    for effect in unsettled(sources):
        reach = f": the change may reach {percent(effect.change.high)}" if np.isfinite(effect.change.high) else ""
        more = "inputs or models" if effect.source == RETRAINING else "inputs"
        yield (
            f"{_what_it_does(sources.evidence, effect)} That is within the tolerance, but not surely{reach}. "
            f"More {more} would narrow that."
        )


def hidden_in_segments(sources: Sources) -> list[Effect]:
    """For each source that is within the tolerance overall, the worst segment that is surely beyond it."""
    tolerance = sources.evidence.settings.tolerance
    named = {effect.source for effect in sources.beyond_tolerance}
    return largest_of_each_source(
        [effect for effect in sources.by_segment if effect.source not in named and effect.change.low > tolerance]
    )


def segments(sources: Sources) -> Iterator[str]:
    """The segments that fare surely worse than all inputs together, where that is beyond the tolerance."""
    evidence = sources.evidence
    overall = {(effect.explainer, effect.source): effect.change.value for effect in sources.overall}
    worse = [
        effect
        for effect in sources.by_segment
        if effect.change.low > max(evidence.settings.tolerance, overall[effect.explainer, effect.source])
    ]
    for effect in largest_of_each_source(worse):
        yield (
            f"The segment {quoted(effect.group)} ({count(effect.n_inputs, 'input')}) fares worse: "
            f"{source_words(effect.source)} moves {_scores(evidence, effect)} by {percent(effect.change.value)} "
            f"({span(effect.change.low, effect.change.high)}), against "
            f"{percent(overall[effect.explainer, effect.source])} overall."
        )


def global_ranking(importance: pd.DataFrame, k: int) -> str:
    """Whether the top `k` of one explainer's `importance` survives retraining."""
    sure = importance.feature[importance.rank_high <= k].tolist()
    n_rivals = (importance.rank_low <= k).sum() - len(sure)
    if not n_rivals:
        return f"Over all inputs, the same {count(len(sure), 'feature')} matter most, whichever fit is used."
    rivals = f"{n_rivals:,} features compete for"
    if not sure:
        return f"Over all inputs, no feature is sure to stay in the top {k} after retraining: {rivals} those places."
    named = quoted(sure) if len(sure) <= _NAMED_FEATURES else count(len(sure), "feature")
    places = "the other place" if k - len(sure) == 1 else "the other places"
    return (
        f"Over all inputs, only {named} {'is' if len(sure) == 1 else 'are'} sure to stay in the top {k} after "
        f"retraining; {rivals} {places}."
    )


def _what_it_does(evidence: Evidence, effect: Effect) -> str:
    sentence = f"{sentence_case(source_words(effect.source))} moves {_scores(evidence, effect)} by "
    sentence += percent(effect.change.value)
    if effect.top_k_changed.value > 0:
        sentence += f", and changes the top {evidence.settings.k} in {percent(effect.top_k_changed.value)} of cases"
    if effect.source == RETRAINING and (flips := _flip_rate(evidence, Arm(RETRAINING))) > 0:
        sentence += f" (the predicted class in {percent(flips)})"
    return f"{sentence}."


def _flip_rate(evidence: Evidence, arm: Arm) -> float:
    return float(mean_of_known(np.array([record.outcomes[arm].flip_rate for record in evidence.varying])))


def _scores(evidence: Evidence, effect: Effect) -> str:
    return f"the scores of {effect.explainer}" if len(evidence.settings.explainers) > 1 else "the scores"


def _remedy(sources: Sources, effect: Effect) -> str:
    evidence = sources.evidence
    settings = evidence.settings
    if effect.source == RESEED:
        enough = evidence.recommended_n_samples.get(effect.explainer)
        return f"Use n_samples={enough}." if enough else "Give the explainer more samples, or average several runs."
    if effect.source == INPUT:
        own = evidence.by_explainer[settings.explainers.index(effect.explainer)]
        # Whose change it is may be clear even if its side of the tolerance is not.
        blamed = "model" if own.verdict not in BLAMES and own.model_share_low > 0.5 else own.verdict
        if blamed == "explainer" and own.is_the_method:
            blamed = "method"
        return _FOR_INPUT_NOISE.get(blamed, "More inputs would show whether the model or the explainer is the cause.")
    if effect.source == BACKGROUND and (rows := sources.enough_background_rows):
        return f"Use about {rows:,} background rows instead of {settings.n_background:,}."
    return next(note.remedy for note in settings.sources if note.name == effect.source)
