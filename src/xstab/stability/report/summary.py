"""The whole audit in a few lines: the verdict on the seed and the input noise, joined with every other source."""

import textwrap
from functools import cached_property
from typing import Any

from xstab.stability.audit.evidence import Evidence
from xstab.stability.audit.records import BACKGROUND, INPUT, RESEED
from xstab.stability.report import verdict
from xstab.stability.review.sources import Sources
from xstab.stability.review.words import listed, percent, sentence_case, source_words, span

_WIDTH = 100
# With the headline and the table, this many fill a small terminal.
_PRINTED_FINDINGS = 5
_IN_THE_VERDICT = (RESEED, INPUT)


class Summary:
    """The sentences that a printed audit and its page share."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.sources = Sources(evidence)

    @cached_property
    def headline(self) -> list[str]:
        """The verdict, and then whatever must never be read apart from it."""
        own = verdict.headline(self.evidence)
        beyond = self.sources.beyond_tolerance
        if beyond.empty:
            return [own]
        named = listed([f"{source_words(row.source)} ({percent(row.change)})" for row in beyond.itertuples()])
        if self.evidence.verdict != "stable" and beyond.source.isin(_IN_THE_VERDICT).all():
            return [own, f"Beyond the tolerance of {percent(self.evidence.settings.tolerance)}: {named}."]
        rest = own.removeprefix("Verdict: ").removesuffix(".")
        return [f"Verdict: fragile under {named}", f"For the seed and the input noise alone: {rest}."]

    @cached_property
    def remedies(self) -> list[str]:
        """For each source beyond the tolerance, largest first, what it does and what to do."""
        return [
            f"{self._effect(row)} {self._remedy(row)}".strip() for row in self.sources.beyond_tolerance.itertuples()
        ]

    @cached_property
    def conclusions(self) -> list[str]:
        return list(verdict.conclusions(self.evidence))

    @cached_property
    def near_misses(self) -> list[str]:
        """Sources that are within the tolerance, but not surely. The verdict's own two have a rule of their own."""
        tolerance = self.evidence.settings.tolerance
        return [
            f"{self._effect(row)} That is within the tolerance, but not surely: the change may reach "
            f"{percent(row.change_high)}. More inputs would narrow that."
            for row in self.sources.largest.itertuples()
            if row.source not in _IN_THE_VERDICT and row.change <= tolerance < row.change_high
        ]

    @cached_property
    def warnings(self) -> list[str]:
        return list(verdict.caveats(self.evidence))

    def leading(self, n: int) -> tuple[list[str], list[str]]:
        """The `n` findings that matter most, and the rest but the warnings. Every remedy is among the first."""
        findings = [*self.remedies, *self.conclusions[:1], *self.near_misses, *self.conclusions[1:]]
        n = max(n, len(self.remedies))
        return findings[:n], findings[n:]

    def __str__(self) -> str:
        headline = [textwrap.fill(line, _WIDTH) for line in self.headline]
        leading, further = self.leading(_PRINTED_FINDINGS)
        bullets = [
            textwrap.fill(finding, _WIDTH, initial_indent="- ", subsequent_indent="  ")
            for finding in [*leading, *self.warnings]
        ]
        if further:
            bullets.append(f"See .findings for {len(further)} more, and .to_html() for the full report.")
        return "\n\n".join("\n".join(lines) for lines in (headline, self._table(), bullets) if lines)

    def _table(self) -> list[str]:
        """Each source's change, for the explainer that it moves most."""
        settings = self.evidence.settings
        if self.sources.largest.empty:
            return []
        rows = [["source", "change", "95% interval", f"top {settings.k} changed", "most for"]]
        rows += [
            [
                row.source,
                percent(row.change),
                span(row.change_low, row.change_high),
                percent(row.top_k_changed),
                row.explainer if row.change else "",
            ]
            for row in self.sources.largest.itertuples()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligns = "<>>><" if len(settings.explainers) > 1 else "<>>>"
        return [
            "".join(
                f"  {cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=False)
            ).rstrip()
            for row in rows
        ]

    def _effect(self, row: Any) -> str:
        settings = self.evidence.settings
        scores = f"the scores of {row.explainer}" if len(settings.explainers) > 1 else "the scores"
        effect = f"{sentence_case(source_words(row.source))} moves {scores} by {percent(row.change)}"
        if row.top_k_changed > 0:
            return f"{effect}, and changes the top {settings.k} in {percent(row.top_k_changed)} of cases."
        return f"{effect}."

    def _remedy(self, row: Any) -> str:
        evidence = self.evidence
        if row.source == RESEED:
            enough = evidence.recommended_n_samples.get(row.explainer)
            return f"Use n_samples={enough}." if enough else "Give the explainer more samples, or average several runs."
        if row.source == INPUT:
            return self._remedy_for_input(row.explainer)
        if row.source == BACKGROUND and (rows := self.sources.enough_background_rows):
            return f"Use about {rows:,} background rows instead of {evidence.settings.n_background:,}."
        return next(note.remedy for note in evidence.settings.sources if note.name == row.source)

    def _remedy_for_input(self, explainer: str) -> str:
        blamed = self.evidence.blame("explainer").set_index("explainer").verdict[explainer]
        remedies = {
            "model": "Read the scores in movers() with caution, or train a smoother model.",
            "explainer": "The explainer is the cause: give it more samples if it samples, or use another.",
            "both": "Improve the explainer first, and then audit again.",
        }
        return remedies.get(blamed, "Audit more inputs to learn whether the model or the explainer is the cause.")
