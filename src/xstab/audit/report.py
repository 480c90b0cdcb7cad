"""An audit in sentences: one verdict line, the table, and one remedy for each source that needs one.

A figure is given once. The table holds each source's change and overlap, so no sentence repeats them.
"""

import math
import textwrap
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from xstab.audit import advice, ranking, verdict
from xstab.audit.estimate import Effect, largest_of_each_source
from xstab.audit.importance import has_common_features, importance
from xstab.audit.records import (
    BACKGROUND,
    BOTH,
    CONSTANT,
    EXPLAINER,
    INCONCLUSIVE,
    INPUT,
    MEMORY,
    MODEL,
    RESEED,
    RETRAINING,
    STABLE,
    Case,
    Condition,
)
from xstab.audit.verdict import Judge, Obstacle
from xstab.conditioning import WELL_CONDITIONED
from xstab.diagnostics.faithfulness.result import REMOVAL_CAVEAT
from xstab.display.words import count, listed, percent, quoted, sentence_case, span
from xstab.models.tasks import task_named

_WIDTH = 100
_LISTED = 5
_MOVING_INPUTS = 3
# A feature is named as moving if it moves at least this share as far as its input's furthest.
_CLEAR_MOVEMENT = 0.25
# The name of a smaller segment is as good as a value of its inputs.
_SMALLEST_SEGMENT = 5
# With more flips than this, much of the change belongs to changed predictions.
_MANY_FLIPS = 0.1
# A number of inputs or draws beyond this many times the present one says only that there are far too few.
_MOST_TIMES = 100
# Each holds the source's name in `Audit.sources`, or is close to it.
_SOURCES = {RESEED: "reseeding", BACKGROUND: "another background", INPUT: "input noise"}
_AT_FAULT = {
    MODEL: "The model is at fault.",
    EXPLAINER: "The explainer is at fault.",
    BOTH: "The model and the explainer are both at fault.",
}
_WITHOUT_FIGURES = {
    CONSTANT: "Verdict: constant. The model's output never changes, so there is nothing to explain.",
    MEMORY: "Verdict: memory. The model gives its answers without any passage, so there is no citation to trust.",
}
_OBSTACLES = {
    verdict.NOT_REACHED: "A source moved no score, so it tested nothing.",
    verdict.MOSTLY_EDITED: "The noise replaced most features, which left too few to judge.",
    verdict.NO_SCORES: "An explainer gave every feature a score of 0.",
    verdict.FAILED: "Some inputs failed, and no figure covers them.",
}


def source_words(source: str) -> str:
    return _SOURCES.get(source, source)


class Report:
    """The sentences that a printed audit and its page share.

    Without `shows_values` they hold nothing of the inputs: no cell, word, index label or error message.
    """

    def __init__(self, judge: Judge, *, shows_values: bool = True) -> None:
        self.judge = judge
        self.estimates = judge.estimates
        self.settings = judge.estimates.settings
        self.task = task_named(self.settings.task)
        self.shows_values = shows_values
        #: Whether features may be named: columns may always, and words only with the values.
        self.names_features = shows_values or has_common_features(self.estimates)
        #: For each source its effect on the explainer that it moves most.
        self.largest = largest_of_each_source(self.estimates.overall)

    def __str__(self) -> str:
        leading = [*self.remedies, *self.main_findings, *self.warnings]
        bullets = [textwrap.fill(text, _WIDTH, initial_indent="- ", subsequent_indent="  ") for text in leading]
        blocks = (
            [textwrap.fill(line, _WIDTH) for line in self.headline],
            [*self._sources_table(), textwrap.fill(self.context, _WIDTH, initial_indent="  ", subsequent_indent="  ")]
            if self.largest
            else [],
            self._ranking_table(),
            bullets,
        )
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)

    @cached_property
    def headline(self) -> list[str]:
        """The verdict, and then whatever must never be read apart from it."""
        estimates = self.estimates
        untested = estimates.untested if estimates.cases else ()
        from_memory = [case for case in estimates.all_cases if case.excluded == MEMORY and estimates.cases]
        lines = [self.verdict_line, *map(self.why_untested, untested)]
        if from_memory:
            lines.append(
                f"{len(from_memory):,} of {len(estimates.all_cases):,} answers come from the model's memory: it gives "
                "them without any passage, so they have no citation to trust and count in no figure."
            )
        return lines + ranking.flags(estimates)

    @cached_property
    def verdict_line(self) -> str:
        word, effect, reason = self.judge.verdict
        if word in _WITHOUT_FIGURES and not self.estimates.cases:
            return _WITHOUT_FIGURES[word]
        if reason in _OBSTACLES or effect is None:
            return f"Verdict: {INCONCLUSIVE}. {_OBSTACLES[reason]}"
        if word == STABLE:
            return f"Verdict: {STABLE}{self._reservation()}. {self._most_changed()}".strip()
        source = source_words(effect.source)
        changes = self._changes(effect)
        which = f", which {changes}" if changes else ""
        if word == INCONCLUSIVE:
            where = "are at" if reason == verdict.AT_TOLERANCE else "may move beyond"
            return f"Verdict: {word}. The scores {where} the tolerance under {source}{which}."
        others = [source_words(one.source) for one in self.open_effects[1:] if self.judge.is_beyond(one)]
        also = f", and under {listed(others)}" if others else ""
        fault = f" {_AT_FAULT[word]}" if effect.source in (RESEED, INPUT) else ""
        return f"Verdict: fragile under {source}{which}{also}.{fault}"

    def why_untested(self, source: str) -> str:
        estimates = self.estimates
        how = self.settings.note(source).how_to_test
        if source == INPUT:
            how = "It changed none of these inputs."
        elif source == RETRAINING and any(estimates.runs(Condition(RETRAINING))):
            how = "Every retrained model answers exactly as this one does. Refit on other rows."
        elif source in self.settings.left_out:
            how = "It was left out of sources=."
        return f"Not tested: {source_words(source) if source == INPUT else source}. {how}".strip()

    @cached_property
    def context(self) -> str:
        """What the table is about."""
        settings = self.settings
        noise = f", under {self.level_words}" if settings.level else ""
        inputs = count(len(self.estimates.cases), "input")
        return f"{inputs}{noise}. Scores by {'; '.join(self.scales)}. The tolerance is {percent(settings.tolerance)}."

    @property
    def scales(self) -> list[str]:
        """The explainers, by the units of their scores."""
        names: dict[str, list[str]] = {}
        for name, scale in zip(self.settings.explainers, self.estimates.all_blocks[0].scales, strict=True):
            names.setdefault(scale or f"units of the {self.task.output_noun}", []).append(name)
        return [f"{listed(alike)}, in {scale}" for scale, alike in names.items()]

    @property
    def level_words(self) -> str:
        settings = self.settings
        words = dict(zip(settings.input_levels, settings.level_words, strict=False))
        by_name = f"{settings.input_noise} at level {settings.level:g}" if settings.level else "no input noise"
        return words.get(settings.level, by_name)

    @property
    def top_k_tests_nothing(self) -> bool:
        return bool((self.estimates.widths <= self.settings.k).all())

    def status(self, effect: Effect) -> str:
        return "fragile" if self.judge.is_beyond(effect) else "" if self.judge.is_within(effect) else "unsettled"

    @cached_property
    def open_effects(self) -> list[Effect]:
        """For each source that is not surely within the tolerance, the effect that decides it. Fragile ones lead."""
        overall = self.estimates.overall
        beyond = largest_of_each_source(list(filter(self.judge.is_beyond, overall)))
        named = {effect.source for effect in beyond}
        rest = [effect for effect in overall if effect.source not in named and not self.judge.is_within(effect)]
        return beyond + largest_of_each_source(rest)

    @cached_property
    def shown_effects(self) -> list[Effect]:
        """One for each source, in the order in which they matter."""
        named = {effect.source for effect in self.open_effects}
        return self.open_effects + [effect for effect in self.largest if effect.source not in named]

    @cached_property
    def remedies(self) -> list[str]:
        """One for each source in `open_effects`."""
        return [
            f"{sentence_case(source_words(effect.source))}: {remedy}"
            for effect in self.open_effects
            if (remedy := self._remedy(effect))
        ]

    @cached_property
    def main_findings(self) -> list[str]:
        """Those that are printed."""
        compared = [ranking.recommend(self.estimates).reason, REMOVAL_CAVEAT] if self.compares_explainers else []
        return [
            *self._about_obstacles([verdict.MOSTLY_EDITED]),
            *self._on_k,
            *self._segments(),
            *compared,
            *self._notes(),
            *(self._rare_jumps() if self._is_stable else ()),
        ]

    @cached_property
    def further_findings(self) -> list[str]:
        if not self.estimates.cases:
            return ["Check that the model reads these inputs."]
        return [*self._global_ranking(), *self._flips(), *self._shares(), *self._radius(), *self._coverage()]

    @property
    def compares_explainers(self) -> bool:
        return len(self.settings.explainers) > 1 and ranking.is_measured(self.estimates)

    @property
    def k_is_too_large(self) -> str:
        k = self.settings.k
        widest = self.estimates.widths.max()
        fewer = " Pass a smaller k." if widest > 1 else ""
        return f"The top {k} of {count(widest, 'feature')} cannot change, so k={k} tests nothing.{fewer}"

    @cached_property
    def _on_k(self) -> list[str]:
        k = self.settings.k
        widths = self.estimates.widths
        if self.estimates.change_names or not (widths <= k).any():
            return []
        if self.top_k_tests_nothing:
            return [self.k_is_too_large]
        return [f"The top {k} cannot change in {count((widths <= k).sum(), 'input')} of so few features."]

    @cached_property
    def warnings(self) -> list[str]:
        """What makes the audit itself less reliable."""
        estimates = self.estimates
        found = self._about_obstacles([verdict.FAILED, verdict.NO_SCORES, verdict.NOT_REACHED])
        if constant := [case for case in estimates.all_cases if case.constant]:
            found.append(f"The model's output is constant on {self._inputs(constant)}. Those count in no figure.")
        found += self._ill_conditioned()
        raised = sorted({*self.settings.warnings, *(text for case in estimates.all_cases for text in case.warnings)})
        # Messages that differ only in their numbers are one warning.
        without_digits = str.maketrans("", "", "0123456789")
        distinct = list({message.translate(without_digits): message for message in raised}.values())
        if distinct and not self.shows_values:
            return [
                *found,
                f"The audit raised {count(len(distinct), 'warning')} that may quote inputs. See Audit.warnings.",
            ]
        return found + distinct

    def about(self, obstacle: Obstacle) -> str:
        """The obstacle, and what to do about it."""
        settings = self.settings
        if obstacle.explainer is None:
            failed = [omission for omission in self.estimates.omissions if not omission.skipped]
            first = f" The first: {failed[0].reason}" if self.shows_values else ""
            places = _positions([omission.position for omission in failed])
            return f"Left out after an error: {places}. Mend or drop what Audit.failed lists.{first}"
        name = settings.explainers[obstacle.explainer]
        if obstacle.reason == verdict.NO_SCORES:
            return f"{name} gave every feature a score of 0."
        if obstacle.reason == verdict.MOSTLY_EDITED:
            return (
                "The noise replaced most of what counts. Pass a lower level=, or cut the input into smaller features."
            )
        whose = "" if len(settings.explainers) == 1 else f" of {name}"
        if obstacle.source != INPUT:
            return (
                f"{sentence_case(source_words(str(obstacle.source)))} moved the model but changed no score at all"
                f"{whose}. Check that the explainer reads the model that it is given."
            )
        return (
            f"{settings.input_noise} at level {settings.level:g} changed no score at all{whose}, so it tested nothing. "
            "Check that the explainer reads the model and the input that it is given, or try a stronger level or "
            "another input_noise."
        )

    def _about_obstacles(self, reasons: Sequence[str]) -> list[str]:
        obstacles = self.judge.obstacles if self.estimates.cases else []
        return list(dict.fromkeys(self.about(obstacle) for obstacle in obstacles if obstacle.reason in reasons))

    def names_segment(self, name: str) -> bool:
        return self.shows_values or len(self.estimates.segments[name]) >= _SMALLEST_SEGMENT

    def name_of(self, case: Case) -> str:
        return case.name if case.name is not None and self.shows_values else str(case.position)

    def _changes(self, effect: Effect) -> str:
        """What the effect is to a reader, as the end of a sentence, or "" if the audit cannot say."""
        shares = self._reader_figures(effect)
        if not shares:
            return ""
        if not any(shares.values()):
            return f"never changed {listed(list(shares))}"
        first, *rest = [f"{what} in {percent(share)}" for what, share in shares.items()]
        return f"changes {listed([f'{first} of cases', *rest])}"

    def _reader_figures(self, effect: Effect) -> dict[str, float]:
        estimates = self.estimates
        rates = {f"the {change_words(name)}": estimates.rate(name, effect.condition) for name in estimates.change_names}
        if known := {what: rate for what, rate in rates.items() if not np.isnan(rate)}:
            return known
        if self.top_k_tests_nothing or np.isnan(effect.top_k_changed.value):
            return {}
        k = self.settings.k
        return {"the top reason" if k == 1 else f"the top {k} reasons": effect.top_k_changed.value}

    def _most_changed(self) -> str:
        effect = max(self.estimates.overall, key=lambda one: max(self._reader_figures(one).values(), default=0))
        shares = self._reader_figures(effect)
        if not any(shares.values()):
            return f"No source changed {listed(list(shares))}." if shares else ""
        return f"At worst, {source_words(effect.source)} {self._changes(effect)}."

    def _reservation(self) -> str:
        reservations = [f"fragile in the segment {quoted([name])}" for name, _ in self._fragile_segments()[:1]]
        if flagged := ranking.flagged(self.estimates):
            is_sure = flagged == ranking.no_better_than_random(self.estimates)
            whose = "" if len(self.settings.explainers) == 1 else f" for {listed(flagged)}"
            reservations.append(f"{'no' if is_sure else 'hardly'} better than random{whose}")
        return f", but {listed(reservations)}" if reservations else ""

    def _remedy(self, effect: Effect) -> str:
        judge = self.judge
        if effect.source == BACKGROUND and (rows := advice.background_rows(judge)):
            others = [condition.source for condition in self.estimates.tried if condition.source != BACKGROUND]
            return (
                f"Use about {rows:,} background rows instead of {self.settings.n_background:,}. If you have no more, "
                f"keep these very rows with the model for good, and audit with sources={others}."
            )
        if effect.source == RESEED and (samples := self._more_samples(effect.explainer)):
            return samples
        # A source that is probably fragile gets its remedy too.
        cure = ""
        if effect.change.value > self.settings.tolerance:
            cure = self._for_input_noise(effect) if effect.source == INPUT else self.settings.note(effect.source).remedy
        return cure if judge.is_beyond(effect) else f"{self._more_evidence(effect)} {cure}".strip()

    def _more_samples(self, e: int) -> str:
        needed = advice.samples_needed(self.judge, e)
        name = self.settings.explainers[e]
        if needed is None:
            return ""
        if np.isnan(needed.n_samples):
            return f"Give {name} about {needed.factor:,.0f} times the samples, or average that many runs."
        if needed.n_samples <= needed.most:
            return f"Use n_samples={needed.n_samples:.0f} for {name}."
        return (
            f"Raise the tolerance, or average {math.ceil(needed.n_samples / needed.most):,} runs of "
            f"n_samples={needed.most}, since {name} would need more samples than it takes."
        )

    def _more_evidence(self, effect: Effect) -> str:
        if self.judge.is_at_tolerance(effect):
            return "Decide whether a change of about the tolerance will do, and set tolerance= above or below it."
        needed = advice.evidence_needed(self.judge, effect)
        n_draws = self.estimates.n_draws(effect.condition)
        draws = {RETRAINING: "{} refits", RESEED: "repeats={}", INPUT: "repeats={}"}.get(effect.source, "n_draws={}")
        if effect.source in (RESEED, INPUT):
            n_draws *= 2  # Every two seeds share a draw.
        wanted = [
            words.format(advice.rounded_up(n * min(times, _MOST_TIMES)))
            for words, n, times in (("{:,} inputs", effect.n_inputs, needed.inputs), (draws, n_draws, needed.draws))
            if times > 1
        ]
        return f"Audit with {'over' if max(needed) > _MOST_TIMES else 'about'} {listed(wanted)} to settle it."

    def _for_input_noise(self, effect: Effect) -> str:
        e = effect.explainer
        whose = self.judge.whose(effect, self.settings.level)
        shares = self.judge.shares(e, self.settings.level)
        parts = []
        if whose != MODEL and shares.method > shares.sampling:
            parts.append(
                f"Use another method, such as xstab's default: {self.settings.explainers[e]} moves far more than the "
                "model's Shapley values do, and more samples will not cure that."
            )
        elif whose != MODEL:
            is_said = any(one.source == RESEED and one.explainer == e for one in self.open_effects)
            parts.append("The same samples cure the explainer's part." if is_said else self._more_samples(e))
        if whose != EXPLAINER:
            parts.append(
                f"Train a smoother model, or distrust the scores that movers() lists{self._moving(e)}. The model's "
                "reasoning shifts, which more samples will not cure."
            )
        return " ".join(filter(None, parts))

    def _moving(self, e: int) -> str:
        if not self.names_features:
            return ""
        movements = {i: movement[e] for i, movement in self.judge.split(self.settings.level).movements()}
        features = [block.features for block in self.estimates.blocks for _ in block.cases]
        places = []
        for i in sorted(movements, key=lambda i: -movements[i] @ movements[i])[:_MOVING_INPUTS]:
            movement = movements[i]
            clear = [
                j for j in np.argsort(-movement)[:_MOVING_INPUTS] if movement[j] > _CLEAR_MOVEMENT * movement.max()
            ]
            if clear:
                places.append(f"{quoted([features[i][j] for j in clear])} in {self._inputs([self.estimates.cases[i]])}")
        return f", above all {'; '.join(places)}" if places else ""

    def _fragile_segments(self) -> list[tuple[str, Effect]]:
        """For each source, the worst segment that is surely beyond both the tolerance and the figure for all inputs."""
        overall = {(effect.explainer, effect.source): effect.change.value for effect in self.estimates.overall}
        worse = {
            effect: name
            for name, effects in self.estimates.by_segment.items()
            for effect in (effects if self.names_segment(name) else ())
            if effect.change.low > max(self.settings.tolerance, overall[effect.explainer, effect.source])
        }
        return [(worse[effect], effect) for effect in largest_of_each_source(list(worse))]

    def _segments(self) -> Iterator[str]:
        for name, effect in self._fragile_segments():
            yield (
                f"The segment {quoted([name])} ({count(effect.n_inputs, 'input')}) fares worse: "
                f"{source_words(effect.source)} moves its scores by {percent(effect.change.value)} "
                f"({span(effect.change.low, effect.change.high)})."
            )

    def _notes(self) -> Iterator[str]:
        about: dict[str, list[Case]] = {}
        for case in self.estimates.all_cases:
            for note in () if case.excluded else case.notes:
                about.setdefault(note, []).append(case)
        for note, cases in list(about.items())[:_LISTED]:
            yield f"{sentence_case(self._inputs(cases))}: {note}"

    def _global_ranking(self) -> Iterator[str]:
        """Whether the features that matter most over all inputs survive retraining."""
        estimates = self.estimates
        k = self.settings.k
        is_asked = Condition(RETRAINING) in estimates.tried and len(estimates.explainers) == 1
        if not is_asked or len(estimates.cases) < 2 or not has_common_features(estimates) or self.top_k_tests_nothing:
            return
        ranks = importance(estimates)
        sure = ranks.feature[ranks.rank_high <= k].tolist()
        n_rivals = (ranks.rank_low <= k).sum() - len(sure)
        named = quoted(sure) if 0 < len(sure) <= _LISTED else count(len(sure), "feature")
        stay = f"only {named} {'is' if len(sure) == 1 else 'are'}" if sure else "no feature is"
        if n_rivals:
            rivals = f"{n_rivals:,} compete for a place"
            yield f"Over all inputs, {stay} sure to stay in the top {k} after retraining; {rivals}."
        else:
            yield f"Over all inputs, the same {count(len(sure), 'feature')} matter most, whichever fit is used."

    def _flips(self) -> Iterator[str]:
        if self.estimates.change_names:
            return
        for effect in self.largest:
            rate = self.estimates.rate("flip_rate", effect.condition)
            if rate > 0:
                subject = sentence_case(source_words(effect.source))
                advice_on_level = (
                    " A lower level= would leave that out." if effect.source == INPUT and rate > _MANY_FLIPS else ""
                )
                yield f"{subject} changes the {self.task.decision_noun} in {percent(rate)} of cases.{advice_on_level}"

    def _shares(self) -> Iterator[str]:
        effect = next((one for one in self.open_effects if one.source in (RESEED, INPUT)), None)
        shares = effect and self.judge.shares(effect.explainer, self.settings.level)
        if shares and shares.model.value < 1:
            method = f", the explainer's method {shares.method:.0%}" if shares.method else ""
            yield (
                f"Of the squared change under input noise and a new seed, the model causes {shares.model.value:.0%} "
                f"(95% interval {shares.model.low:.0%} to {shares.model.high:.0%}){method} and sampling the rest."
            )

    def _radius(self) -> Iterator[str]:
        estimate, low, high = advice.radius(self.estimates)
        if not estimate > 0 or INPUT in self.estimates.untested:
            return
        if np.isinf(estimate):
            yield f"The change under input noise stays within the tolerance up to at least level={low:.2g}."
        else:
            reach = f"{low:.2g} to {high:.2g}" if np.isfinite(high) else f"at least {low:.2g}"
            yield f"The change under input noise reaches the tolerance at level={estimate:.2g} (95% interval: {reach})."

    @property
    def _is_stable(self) -> bool:
        return self.judge.verdict.word == STABLE

    def _rare_jumps(self) -> Iterator[str]:
        if (noise := Condition(INPUT, self.settings.level)) in self.estimates.tried:
            n_draws = self.estimates.n_searched(noise)
            yield (
                f"The input noise was drawn {count(n_draws, 'time')}. A jump of the model that comes less than once in "
                f"{max(n_draws // 3, 1):,} draws may have been missed."
            )

    def _coverage(self) -> Iterator[str]:
        """What the verdict leaves out."""
        estimates = self.estimates
        settings = self.settings
        if not self._is_stable:
            yield from self._rare_jumps()
        if edited := np.nanmax(
            [0, *(self.judge.shares(e, settings.level).edited_change for e in estimates.explainers)]
        ):
            yield (
                "A feature that the noise replaced should get a new score, so only the untouched features are judged. "
                f"The scores of the replaced ones change by {percent(edited)} on the same scale."
            )
        untouched = list(dict.fromkeys(name for case in estimates.cases for name in case.unperturbed))
        if untouched and self.names_features:
            named = _some([quoted([name]) for name in untouched])
            yield f"The noise could not perturb {named}, for some or all inputs."
        if skipped := [omission.position for omission in estimates.omissions if omission.skipped]:
            yield f"Skipped for having nothing to explain: {_positions(skipped)}."

    def _ill_conditioned(self) -> Iterator[str]:
        estimates = self.estimates
        for e, name in enumerate(self.settings.explainers):
            numbers = estimates.cost("condition_number")[:, e]
            ill = np.flatnonzero(numbers > WELL_CONDITIONED)
            if len(ill):
                is_starved = (estimates.widths >= estimates.cost("samples")[:, e])[ill].any()
                yield (
                    f"{name} solves an ill-conditioned system on {self._inputs([estimates.cases[i] for i in ill])}: "
                    f"κ reaches {numbers[ill].max():.3g}, above the usual limit of {WELL_CONDITIONED}."
                    f"{' It has more features than samples.' if is_starved else ''} Raise n_samples."
                )

    def _inputs(self, cases: Sequence[Case]) -> str:
        return _positions([self.name_of(case) for case in cases])

    def reader_columns(self, effects: Sequence[Effect]) -> dict[str, list[str]]:
        """The table's columns on what a reader would see change, by their headings."""
        estimates = self.estimates
        if estimates.change_names:
            return {
                f"{change_words(name)} changed": [percent(estimates.rate(name, one.condition)) for one in effects]
                for name in estimates.change_names
            }
        if self.top_k_tests_nothing:
            return {}
        heading = f"top {self.settings.k} kept ({percent(self.largest[0].chance_overlap)} by chance)"
        return {heading: [percent(effect.top_k_overlap.value) for effect in effects]}

    def _sources_table(self) -> list[str]:
        effects = self.shown_effects
        left = {"source": [effect.source for effect in effects]}
        figures = {
            "change": [percent(effect.change.value) for effect in effects],
            "95% interval": [span(effect.change.low, effect.change.high) for effect in effects],
            **self.reader_columns(effects),
        }
        right = {"": [self.status(effect) for effect in effects]}
        if len(self.settings.explainers) > 1:
            right["most for"] = [self.settings.explainers[one.explainer] if one.change.value else "" for one in effects]
        return _aligned(left | figures | right, "<" + ">" * len(figures) + "<" * len(right))

    def _ranking_table(self) -> list[str]:
        if not self.compares_explainers:
            return []
        brief = ranking.brief(self.estimates)
        return _aligned({name: brief[name].tolist() for name in brief.columns}, "<".ljust(brief.shape[1], ">"))


def change_words(name: str) -> str:
    """What changes, from the name of its rate: "top citation" for "top_citation_changed"."""
    return name.removesuffix("_changed").replace("_", " ")


def _aligned(columns: dict[str, list[str]], aligns: str) -> list[str]:
    padded = [
        [f"{cell:{align}{max(map(len, [heading, *cells]))}}" for cell in (heading, *cells)]
        for (heading, cells), align in zip(columns.items(), aligns, strict=True)
    ]
    return [("  " + "  ".join(row)).rstrip() for row in zip(*padded, strict=True)]


def _some(items: Sequence[str]) -> str:
    shown = ", ".join(items[:_LISTED])
    return f"{shown} and {len(items) - _LISTED:,} more" if len(items) > _LISTED else shown


def _positions(names: Sequence[object]) -> str:
    return f"{'input' if len(names) == 1 else 'inputs'} {_some(list(map(str, names)))}"
