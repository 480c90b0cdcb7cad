"""The sources of instability, side by side."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of
from xstab.audit.evidence import Evidence
from xstab.audit.random_model import own_shares
from xstab.audit.records import BACKGROUND, INPUT, RESEED, Arm, mean_of_known
from xstab.audit.review.comparisons import by_draw, run_shares, runs_of, source_arms
from xstab.audit.review.steps import largest_jumps
from xstab.metrics.pooling import POOLED, Comparisons, Pooled, pool

_FIGURES = [name + suffix for name in POOLED for suffix in ("", "_low", "_high")]
_GROUP_COLUMNS = {None: [], "segment": ["segment"], "input": ["input", "name"]}
# Few inputs give an upper limit that says nothing, so advice rests on at most this multiple of the estimate.
_MOST_CAUTION = 2


class Effect(NamedTuple):
    """What one source does to one explainer's scores."""

    explainer: str
    source: str
    change: Pooled
    top_k_overlap: Pooled
    top_k_changed: Pooled
    n_inputs: int
    #: Empty for all inputs; else a segment, or an input's position and index label.
    group: tuple[object, ...] = ()


class Sources:
    """An audit's comparisons under each source, pooled over any group of its inputs."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.arms = {arm.source: arm for arm in source_arms(evidence)}

    def table(self, by: str | None = None) -> pd.DataFrame:
        """One row for each explainer, group and source. A source that cannot reach an explainer has none."""
        if one_of("by", by, tuple(_GROUP_COLUMNS)) == "segment" and not self.has_segments:
            raise ValueError('by="segment" needs segments. Pass segments= to audit, with one label for each input.')
        effects = self.overall if by is None else self.by_segment if by == "segment" else self._by_input()
        rows = [
            (one.explainer, *one.group, one.source, *one.change, *one.top_k_overlap, *one.top_k_changed, one.n_inputs)
            for one in effects
        ]
        return pd.DataFrame(rows, columns=["explainer", *_GROUP_COLUMNS[by], "source", *_FIGURES, "n_inputs"])

    @property
    def has_segments(self) -> bool:
        return any(record.segment is not None for record in self.evidence.records)

    @cached_property
    def overall(self) -> list[Effect]:
        n_inputs = len(self.evidence.varying)
        return self._effects({(): range(n_inputs)}, over_draws=n_inputs == 1)

    @cached_property
    def by_segment(self) -> list[Effect]:
        members = defaultdict(list)
        for i, record in enumerate(self.evidence.varying):
            if record.segment is not None:
                members[record.segment].append(i)
        groups = {(segment,): members[segment] for segment in sorted(members, key=_in_natural_order)}
        return self._effects(groups, over_draws=False)

    @cached_property
    def largest(self) -> list[Effect]:
        """For each source its effect on the explainer that it moves most, largest change first."""
        return largest_of_each_source(self.overall)

    @property
    def beyond_tolerance(self) -> list[Effect]:
        return [effect for effect in self.largest if effect.change.value > self.evidence.settings.tolerance]

    @cached_property
    def enough_background_rows(self) -> int | None:
        """The rows at which two backgrounds would agree within the tolerance, if the present ones do not."""
        settings = self.evidence.settings
        for effect in self.beyond_tolerance:
            # The upper limit, so that the next audit does not land on the tolerance itself.
            change = min(effect.change.high, _MOST_CAUTION * effect.change.value)
            if effect.source == BACKGROUND and np.isfinite(change):
                return _rounded_up(settings.n_background * (change / settings.tolerance) ** 2)
        return None

    def means_over_draws(self, source: str) -> Comparisons:
        """By (explainer, input)."""
        return Comparisons(*(mean_of_known(values, axis=-1) for values in self._tables[source][0]))

    def _by_input(self) -> list[Effect]:
        groups = {(record.position, record.name): [i] for i, record in enumerate(self.evidence.varying)}
        return self._effects(groups, over_draws=True)

    def _effects(self, groups: Mapping[tuple, Sequence[int]], *, over_draws: bool) -> list[Effect]:
        """`over_draws` is for single inputs that are the subject and not a sample, so that only their draws vary."""
        effects = []
        for e, explainer in enumerate(self.evidence.settings.explainers):
            for group, inputs in groups.items():
                for source, tables in self._tables.items():
                    is_compared = ~np.isnan(tables[0].squared_change[e, inputs]).all(axis=1)
                    if is_compared.any():
                        own = [Comparisons(*(values[e, inputs] for values in table)) for table in tables]
                        figures = self._pooled(source, e, own, over_draws=over_draws)
                        effects.append(Effect(explainer, source, *figures, int(is_compared.sum()), group))
        return effects

    def _pooled(
        self, source: str, e: int, tables: list[Comparisons], *, over_draws: bool
    ) -> tuple[Pooled, Pooled, Pooled]:
        """The first table's estimates, with intervals that hold those of all. Tables are by (input, draw)."""
        settings = self.evidence.settings
        shares_draws = any(note.shares_draws for note in settings.sources if note.name == source)

        def pooled(table: Comparisons) -> dict[str, float]:
            if over_draws:
                return pool(Comparisons(*(values[0] for values in table)), settings.k)
            if shares_draws:
                return pool(table, settings.k, shares_draws=True)
            means = Comparisons(*(mean_of_known(values, axis=1) for values in table))
            return pool(means, settings.k, unseen_jump=self._jumps[e] if source == INPUT else 0.0)

        found = [pooled(table) for table in tables]
        change, overlap, changed = (
            Pooled(found[0][name], min(one[f"{name}_low"] for one in found), max(one[f"{name}_high"] for one in found))
            for name in POOLED
        )
        return change, overlap, changed

    @cached_property
    def _jumps(self) -> np.ndarray:
        return largest_jumps(self.evidence)

    @cached_property
    def _tables(self) -> dict[str, list[Comparisons]]:
        """For each source, `by_draw` as estimated, and then at the limits of any correction that it rests on."""
        tables = {source: [by_draw(self.evidence, arm)] for source, arm in self.arms.items()}
        if self.evidence.seeds_own is not None:
            for source in {RESEED, INPUT} & set(tables):
                arm = self.arms[source]
                shares = self.evidence.seeds_own if source == RESEED else self._own_shares(arm, tables[source][0])
                tables[source] = [by_draw(self.evidence, arm, kept) for kept in np.sqrt(shares)]
        return tables

    def _own_shares(self, arm: Arm, table: Comparisons) -> np.ndarray:
        """The share of each explainer's squared change that is not the model's sampling, and its limits."""
        records = self.evidence.varying
        runs = [runs_of(record, arm) for record in records]
        asked_again = [0.0 if own is None else run_shares(own).sum() / len(set(own.draws)) for own in runs]
        n_draws = table.squared_change.shape[-1]
        return own_shares(records, mean_of_known(table.squared_change, axis=-1), n_draws, np.array(asked_again))


def largest_first(effects: Sequence[Effect]) -> list[Effect]:
    return sorted(effects, key=lambda effect: -effect.change.value)


def largest_of_each_source(effects: Sequence[Effect]) -> list[Effect]:
    found: dict[str, Effect] = {}
    for effect in largest_first(effects):
        found.setdefault(effect.source, effect)
    return list(found.values())


def _in_natural_order(text: str) -> list[str | float]:
    """Puts "(5, 10]" before "(10, 20]"."""
    return [float(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+(?:\.[0-9]+)?)", text))]


def _rounded_up(number: float) -> int:
    """To two significant digits, and at least to tens."""
    step = 10 ** max(len(str(math.ceil(number))) - 2, 1)
    return math.ceil(number / step) * step
