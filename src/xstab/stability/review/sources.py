"""The sources of instability, side by side."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from xstab._checks import one_of
from xstab.metrics.pooling import POOLED, Comparisons, pool, pooled_change
from xstab.stability.audit.evidence import Evidence
from xstab.stability.audit.records import BACKGROUND, INPUT, MODEL_SAMPLING, RESEED, Arm, mean_of_known
from xstab.stability.review.comparisons import run_shares, runs_of, source_arms, stacked

FIGURES = [name + suffix for name in POOLED for suffix in ("", "_low", "_high")]
_KEYS = {None: [], "segment": ["segment"], "input": ["input", "name"]}


class Sources:
    """An audit's comparisons under each source, pooled over any group of its inputs."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.arms = source_arms(evidence)

    def table(self, by: str | None = None) -> pd.DataFrame:
        """One row for each explainer, group and source. A source that cannot reach an explainer has none."""
        groups = self._groups(one_of("by", by, tuple(_KEYS)))
        rows = [
            (explainer, *keys, arm.source, *figures, n_inputs)
            for e, explainer in enumerate(self.evidence.settings.explainers)
            for keys, inputs in groups.items()
            for arm in self.arms
            if (n_inputs := self._count(arm, e, inputs))
            # One input of a segment is a sample of one. Otherwise it is the subject, and its draws are the sample.
            for figures in [self._figures(arm, e, inputs, over_draws=len(inputs) == 1 and by != "segment")]
        ]
        return pd.DataFrame(rows, columns=["explainer", *_KEYS[by], "source", *FIGURES, "n_inputs"])

    @cached_property
    def overall(self) -> pd.DataFrame:
        return self.table()

    @cached_property
    def largest(self) -> pd.DataFrame:
        """For each source the row of the explainer that it moves most, largest change first."""
        return self.overall.sort_values("change", ascending=False, kind="stable").drop_duplicates("source")

    @property
    def beyond_tolerance(self) -> pd.DataFrame:
        return self.largest[self.largest.change > self.evidence.settings.tolerance]

    @cached_property
    def enough_background_rows(self) -> int | None:
        """The rows at which two backgrounds would agree within the tolerance, if the present ones do not."""
        settings = self.evidence.settings
        for row in self.beyond_tolerance.itertuples():
            # The upper limit, so that the next audit does not land on the tolerance itself.
            change = min(row.change_high, 2 * row.change)
            if row.source == BACKGROUND and np.isfinite(change):
                needed = settings.n_background * (change / settings.tolerance) ** 2
                step = 10 ** max(len(str(math.ceil(needed))) - 2, 1)
                return math.ceil(needed / step) * step
        return None

    def by_input(self, arm: Arm) -> Comparisons:
        """Means over draws, by (explainer, input)."""
        return Comparisons(*mean_of_known(self._tables[arm][0], axis=-1))

    def _groups(self, by: str | None) -> dict[tuple[object, ...], list[int]]:
        records = self.evidence.varying
        if by is None:
            return {(): list(range(len(records)))}
        if by == "input":
            return {(record.position, record.name): [i] for i, record in enumerate(records)}
        if all(record.segment is None for record in self.evidence.records):
            raise ValueError('by="segment" needs segments. Pass segments= to audit, with one label for each input.')
        segments = pd.Series([str(record.segment) for record in records], dtype=object)
        return {(segment,): inputs.tolist() for segment, inputs in segments.groupby(segments).indices.items()}

    def _count(self, arm: Arm, e: int, inputs: Sequence[int]) -> int:
        squared_change = self._tables[arm][0][0, e, inputs]
        return int((~np.isnan(squared_change)).any(axis=1).sum())

    def _figures(self, arm: Arm, e: int, inputs: Sequence[int], *, over_draws: bool) -> list[float]:
        settings = self.evidence.settings
        shares_draws = any(note.shares_draws for note in settings.sources if note.name == arm.source)

        def pooled(table: np.ndarray) -> dict[str, float]:
            own = table[:, e, inputs]
            if over_draws:
                return pool(Comparisons(*own[:, 0]), settings.k)
            means = own if shares_draws else mean_of_known(own, axis=-1)
            return pool(Comparisons(*means), settings.k, shares_draws=shares_draws)

        estimates = [pooled(table) for table in self._tables[arm]]
        widest = {"_low": min, "_high": max}
        figures = estimates[0] | {
            name + suffix: extreme(estimate[name + suffix] for estimate in estimates)
            for name in POOLED
            for suffix, extreme in widest.items()
        }
        return [figures[name] for name in FIGURES]

    @cached_property
    def _tables(self) -> dict[Arm, list[np.ndarray]]:
        """For each arm, `stacked` as estimated, and then at the limits of any correction that it rests on."""
        tables = {arm: [stacked(self.evidence, arm)] for arm in self.arms}
        if sampling := tables.get(Arm(MODEL_SAMPLING)):
            for arm in self.arms:
                if arm.source in (RESEED, INPUT):
                    own_shares = self._own_shares(arm, tables[arm][0], sampling[0])
                    tables[arm] = [stacked(self.evidence, arm, kept) for kept in own_shares]
        return tables

    def _own_shares(self, arm: Arm, table: np.ndarray, sampling: np.ndarray) -> np.ndarray:
        """The part of each explainer's change that is not the model's own sampling, and its limits: (3, explainer).

        Every run asks a sampling model anew, so its squared change includes that of asking again and nothing else.
        """
        runs = [runs_of(record, arm) for record in self.evidence.varying]
        asked_again = np.array([np.nan if own is None else run_shares(own).sum(axis=0).mean() for own in runs])
        totals = mean_of_known(table[0], axis=-1)
        sampled = mean_of_known(sampling[0], axis=-1) * asked_again
        ratios = np.array([pooled_change(*pair) for pair in zip(sampled, totals, strict=True)])
        return np.sqrt(1 - np.nan_to_num(ratios.T).clip(max=1) ** 2)
