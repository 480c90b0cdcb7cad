"""The whole audit in a few lines: the verdict on the seed and the input noise, joined with every other source."""

import textwrap
from collections.abc import Sequence
from functools import cached_property

import pandas as pd

from xstab.audit import ranking
from xstab.audit.evidence import Evidence
from xstab.audit.records import RETRAINING
from xstab.audit.report import findings, verdict
from xstab.audit.review.importance import has_common_features, importance
from xstab.audit.review.sources import Effect, Sources
from xstab.audit.review.words import source_words
from xstab.display.words import listed, percent, quoted, span

_WIDTH = 100
# With the headline and the table, this many fill a small terminal.
_PRINTED_FINDINGS = 5
_ALONE = "For the seed and the input noise alone"


class Summary:
    """The sentences that a printed audit and its page share."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.sources = Sources(evidence)

    @cached_property
    def headline(self) -> list[str]:
        """The verdict, and then whatever must never be read apart from it."""
        evidence = self.evidence
        own = verdict.headline(evidence)
        beyond = self.sources.beyond_tolerance
        if any(evidence.verdict == "stable" or effect.source not in findings.IN_THE_VERDICT for effect in beyond):
            is_sure = any(effect.change.low > evidence.settings.tolerance for effect in beyond)
            title = f"Verdict: {'fragile' if is_sure else 'probably fragile'} under {_named(beyond)}"
            lines = [self._with_reservations(title, "and"), own.replace("Verdict", _ALONE, 1) + "."]
        else:
            title, separator, details = own.partition("; ")
            joint = "but" if evidence.verdict == "stable" else "and"
            lines = [self._with_reservations(title, joint) + separator + details]
            if beyond:
                lines.append(f"Beyond the tolerance of {percent(evidence.settings.tolerance)}: {_named(beyond)}.")
        return [*lines, *self.flags]

    @cached_property
    def flags(self) -> list[str]:
        """The explainers that are no better than random."""
        return ranking.flags(self.evidence)

    @cached_property
    def remedies(self) -> list[str]:
        return findings.remedies(self.sources)

    @cached_property
    def warnings(self) -> list[str]:
        return list(verdict.caveats(self.evidence))

    @cached_property
    def importance(self) -> pd.DataFrame:
        return importance(self.evidence)

    @property
    def compares_explainers(self) -> bool:
        return len(self.evidence.settings.explainers) > 1 and ranking.is_measured(self.evidence)

    @cached_property
    def conclusions(self) -> list[str]:
        """On the seed and the input noise."""
        return list(verdict.conclusions(self.evidence))

    @cached_property
    def review(self) -> list[str]:
        """On all sources, segments and explainers, in the order in which it matters."""
        return [
            *self.remedies,
            *([ranking.recommend(self.evidence).reason] if self.compares_explainers else []),
            *findings.near_misses(self.sources),
            *findings.segments(self.sources),
            *self._global_ranking(),
        ]

    @property
    def notes(self) -> list[str]:
        return [ranking.REMOVAL_CAVEAT] if self.compares_explainers else []

    def leading(self, n: int) -> tuple[list[str], list[str]]:
        """The `n` findings that matter most, or more so as to hold every remedy, and the rest."""
        ordered = [*self.review, *self.conclusions]
        n = max(n, len(self.remedies))
        return ordered[:n], ordered[n:]

    @property
    def is_all_clear(self) -> bool:
        return self.evidence.verdict == "stable" and self.headline == [verdict.headline(self.evidence)]

    def __str__(self) -> str:
        headline = [textwrap.fill(line, _WIDTH) for line in self.headline]
        leading, further = self.leading(_PRINTED_FINDINGS)
        bullets = [
            textwrap.fill(finding, _WIDTH, initial_indent="- ", subsequent_indent="  ")
            for finding in [*leading, *self.notes, *self.warnings]
        ]
        if further:
            bullets.append(f"See .findings for {len(further)} more, and .to_html() for the full report.")
        blocks = (headline, self._sources_table(), self._ranking_table(), bullets)
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)

    def _with_reservations(self, title: str, joint: str) -> str:
        reservations = [
            f"fragile under {source_words(effect.source)} in the segment {quoted(effect.group)}"
            for effect in findings.hidden_in_segments(self.sources)
        ]
        if unsettled := findings.unsettled(self.sources):
            reservations.append(f"unsettled under {_named(unsettled)}")
        if self.evidence.verdict == "stable" and (flagged := ranking.flagged(self.evidence)):
            is_sure = flagged == ranking.no_better_than_random(self.evidence)
            whose = "" if len(self.evidence.settings.explainers) == 1 else f" for {listed(flagged)}"
            reservations.append(f"{'no' if is_sure else 'hardly'} better than random{whose}")
        return f"{title}, {joint} {listed(reservations)}" if reservations else title

    def _global_ranking(self) -> list[str]:
        evidence = self.evidence
        is_retrained = any(effect.source == RETRAINING for effect in self.sources.overall)
        if not is_retrained or len(evidence.settings.explainers) > 1 or not has_common_features(evidence):
            return []
        k = evidence.settings.k
        return [findings.global_ranking(self.importance, k)] if k < len(self.importance) else []

    def _sources_table(self) -> list[str]:
        """Each source's change, for the explainer that it moves most."""
        settings = self.evidence.settings
        rows = [["source", "change", "95% interval", f"top {settings.k} changed", "most for"]]
        rows += [
            [
                effect.source,
                percent(effect.change.value),
                span(effect.change.low, effect.change.high),
                percent(effect.top_k_changed.value),
                effect.explainer if effect.change.value else "",
            ]
            for effect in self.sources.largest
        ]
        return _aligned(rows, "<>>><" if len(settings.explainers) > 1 else "<>>>") if self.sources.largest else []

    def _ranking_table(self) -> list[str]:
        if not self.compares_explainers:
            return []
        brief = ranking.brief(self.evidence)
        return _aligned([list(brief.columns), *brief.to_numpy().tolist()], "<".ljust(brief.shape[1], ">"))


def _named(effects: Sequence[Effect]) -> str:
    return listed([f"{source_words(effect.source)} ({percent(effect.change.value)})" for effect in effects])


def _aligned(rows: list[list[str]], aligns: str) -> list[str]:
    """As many columns as there are `aligns`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "".join(f"  {cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=False)).rstrip()
        for row in rows
    ]
