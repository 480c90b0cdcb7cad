"""The numbers that follow from an audit's records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of
from xstab.audit import tables
from xstab.audit.blame import MOSTLY_FAILED, Blame, Joint, Rule, blame, joint_blame
from xstab.audit.budgets import cost_needed, rounded_up
from xstab.audit.parts import Parts, parts_of
from xstab.audit.radius import Radius, radius
from xstab.audit.random_model import seeds_own
from xstab.audit.records import INPUT, Arm, Omission, Record, Settings
from xstab.explainers.design import largest_budget
from xstab.metrics.comparison import MEASURES

#: Without a fixed level, the verdict is taken where at most this share of the labels flips. The rest is round-off.
NEARLY_NO_FLIPS = 0.05 + 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """The records of an audit, and the verdict and tables derived from them."""

    settings: Settings
    records: tuple[Record, ...]
    omissions: tuple[Omission, ...]

    @property
    def verdict(self) -> str:
        """On a new seed and input noise: "stable", "model", "explainer", "both", "inconclusive" or "constant"."""
        return self.overall.verdict

    @property
    def shares(self) -> dict[str, float]:
        """The squared change, split into "sampling", "method" and "model". They sum to 1."""
        overall = self.overall
        shares = {"sampling": overall.sampling_share, "method": overall.method_share, "model": overall.model_share}
        return {part: float(share) for part, share in shares.items()}

    @property
    def model_share(self) -> float:
        """The share of the squared change that neither more sampling nor another method would remove."""
        return self.overall.model_share

    @property
    def model_share_interval(self) -> tuple[float, float]:
        """A 95% interval for `model_share`."""
        return self.overall.model_share_low, self.overall.model_share_high

    @property
    def fixed_seed_share(self) -> float:
        """The model's share when the clean and the perturbed run use the same seed."""
        return self.overall.fixed_seed_share

    @property
    def fixed_seed_interval(self) -> tuple[float, float]:
        """A 95% interval for `fixed_seed_share`."""
        return self.overall.fixed_seed_low, self.overall.fixed_seed_high

    @cached_property
    def level(self) -> float:
        """The input level of the verdict.

        It is ``level=``, or the one that the noise declares. With neither, or with explicit ``input_levels`` alone,
        it is the strongest level that flips at most 5% of the labels, or else (as for a regression) the weakest.
        """
        if self.settings.level is not None:
            return self.settings.level
        levels = self._noisy_levels or [0.0]
        return max((level for level in levels if self._flip_rate(level) <= NEARLY_NO_FLIPS), default=levels[0])

    @property
    def level_words(self) -> str:
        """`level` in words, such as "noise of 2% of each column's spread"."""
        words = dict(zip(self.settings.input_levels, self.settings.level_words, strict=False))
        return words.get(self.level, f"{self.settings.input_noise} at level {self.level:g}")

    @property
    def flip_rate(self) -> float:
        """The share of predicted labels that flip at `level`, or NaN for regression."""
        return self._flip_rate(self.level)

    @property
    def radius(self) -> float:
        """The input level at which the change reaches the tolerance, for the explainer that gets there first.

        It is 0 if a new seed alone goes past the tolerance, and infinite if the levels tried stay far below it.
        """
        return self._radius.estimate

    @property
    def radius_interval(self) -> tuple[float, float]:
        """A 95% interval for `radius`."""
        return self._radius.low, self._radius.high

    @cached_property
    def recommended_n_samples(self) -> dict[str, int]:
        """For each explainer short of samples, a budget at which two runs differ by at most the tolerance.

        An explainer is left out if no budget that it accepts would do.
        """
        widest = max((len(record.features) for record in self.varying), default=1)
        budgets = {}
        for e, name in enumerate(self.settings.explainers):
            costs = [record.budgets[e] for record in self.varying]
            needed = self.cost_needed(e, costs)
            if needed > np.mean(costs or [np.nan]):
                budget = min(rounded_up(needed), 2**widest) if self.settings.enumerates[e] else rounded_up(needed)
                if budget <= largest_budget(widest):
                    budgets[name] = budget
        return budgets

    @property
    def condition_number(self) -> float:
        """The largest κ of any linear system that the explainers solved, or NaN if they solved none."""
        return float(np.fmax.reduce([record.condition_numbers for record in self.records], axis=None))

    @property
    def n_queries(self) -> int:
        """How many inputs the audited model evaluated, to choose the levels and for the inputs that have results."""
        return self.settings.n_queries + sum(record.n_queries for record in self.records)

    @property
    def skipped(self) -> dict[int, str]:
        """The inputs that had nothing to explain, and why."""
        return {omission.position: omission.reason for omission in self.omissions if omission.skipped}

    @property
    def failed(self) -> dict[int, str]:
        """The inputs that raised an error, and the error."""
        return {omission.position: omission.reason for omission in self.omissions if not omission.skipped}

    def to_frame(self, *, by_input: bool = False) -> pd.DataFrame:
        """Every measure, the flip rate and the accuracy, in one row for each explainer, source and level.

        Parameters
        ----------
        by_input : bool
            Give each input's own rows.

        Returns
        -------
        DataFrame
            Means over inputs, with their 95% bootstrap intervals in columns ending in ``_low`` and ``_high``. A
            perturbed run keeps the seed of its clean run. The correlations cover the ``n_ranked`` inputs whose
            scores are not all equal. A source that cannot reach an explainer has NaN. A regression has no flip
            rate and no accuracy.
        """
        table = tables.by_input(self.settings, self.varying) if by_input else self._curves
        return tables.for_task(table, self.settings)

    def blame(self, by: str | list[str] = "explainer") -> pd.DataFrame:
        """The verdict, the change and the shares, for parts of the audit.

        Parameters
        ----------
        by : {"explainer", "level", "input"}, or a list of those
            Unless it is split by level, it is taken at `level`.

        Returns
        -------
        DataFrame
            ``change`` is the relative L2 change under noise and a new seed, ``reseed_change`` that under a new seed
            alone and ``fixed_seed_change`` that under noise alone. ``edited_change`` is that of replaced words or
            categories, which is not judged. ``doubt`` says why a verdict is inconclusive. ``previewed`` counts the
            draws behind ``change`` if most were only previewed, and is 0 otherwise.
        """
        keys = [one_of("by", key, ("explainer", "level", "input")) for key in ([by] if isinstance(by, str) else by)]
        everyone = list(range(len(self.settings.explainers)))
        levels = self._noisy_levels if "level" in keys else []
        groups = [(record,) for record in self.records] if "input" in keys else [self.records]
        rows = []
        for level in levels or [self.level]:
            for records in groups:
                varying = [record for record in records if not record.constant]
                parts = self._parts_at(level, varying)
                flip_rate = np.mean([record.outcomes[Arm(INPUT, level)].flip_rate for record in varying or records])
                for chosen in [[e] for e in everyone] if "explainer" in keys else [everyone]:
                    names = {"explainer": self.settings.explainers[chosen[0]], "input": records[0].position}
                    row = {key: names[key] for key in keys if key in names}
                    row |= {"level": level, "flip_rate": flip_rate}
                    rows.append(row | joint_blame(parts, chosen, self._rule).figures._asdict())
        return tables.for_task(pd.DataFrame(rows), self.settings)

    def movers(self) -> pd.DataFrame:
        """Each input's features by how far the noise moves their scores at `level`, furthest first.

        Returns
        -------
        DataFrame
            ``movement`` is the root mean square change without sampling error, in the units of ``score``.
        """
        return tables.movers(self.settings, self.varying, self.parts)

    def agreement(self, measure: str = "kendall_tau") -> pd.DataFrame:
        """How far each two explainers agree on the clean model.

        Parameters
        ----------
        measure : str
            The name of a measure in `xstab.metrics`.

        Returns
        -------
        DataFrame
            A row and a column for each explainer. The diagonal is a new seed alone.
        """
        return tables.agreement(self.settings, self.varying, one_of("measure", measure, MEASURES))

    @cached_property
    def varying(self) -> tuple[Record, ...]:
        """The records of the inputs on which the model is not constant. Only these count in any figure."""
        return tuple(record for record in self.records if not record.constant)

    @cached_property
    def seeds_own(self) -> np.ndarray | None:
        """If the model samples: the seed's own share of the squared change between runs, as `own_shares` has it."""
        return seeds_own(self.varying)

    @property
    def verdict_arm(self) -> Arm:
        return Arm(INPUT, self.level)

    @cached_property
    def by_explainer(self) -> tuple[Blame, ...]:
        return tuple(blame(self.parts, [e], self._rule) for e in range(len(self.settings.explainers)))

    @cached_property
    def _joint(self) -> Joint:
        return joint_blame(self.parts, range(len(self.settings.explainers)), self._rule)

    @property
    def deciding(self) -> list[int]:
        """The explainers that the overall figures are about."""
        return self._joint.deciding

    @cached_property
    def overall(self) -> Blame:
        overall = self._joint.figures
        if overall.verdict == "stable" and len(self.failed) > len(self.varying):
            return overall._replace(verdict="inconclusive", doubt=MOSTLY_FAILED)
        return overall

    def cost_needed(self, explainer: int, costs: Sequence[float]) -> float:
        return cost_needed(self.parts, explainer, costs, self.settings.tolerance) if self.varying else np.nan

    @property
    def _rule(self) -> Rule:
        # With levels and repeats of the user's own, an audit is a sweep, and each cell of it gets a best guess.
        settings = self.settings
        return Rule(settings.tolerance, blames_on_estimate=settings.level is None and not settings.draws_in_rounds)

    @property
    def _noisy_levels(self) -> list[float]:
        return [level for level in self.settings.input_levels if level]

    def _flip_rate(self, level: float) -> float:
        return float(np.mean([record.outcomes[Arm(INPUT, level)].flip_rate for record in self.varying or self.records]))

    def _parts_at(self, level: float, records: Sequence[Record]) -> list[Parts]:
        shares = None if self.seeds_own is None else self.seeds_own[0]
        return [parts_of(record, self.settings, Arm(INPUT, level), shares) for record in records]

    @cached_property
    def parts(self) -> list[Parts]:
        """The parts of each varying input's squared change, at `level`."""
        return self._parts_at(self.level, self.varying)

    @cached_property
    def _radius(self) -> Radius:
        settings = self.settings
        levels = self._noisy_levels
        if not levels or not self.varying:
            return Radius(np.nan, np.nan, np.nan)
        parts = [self._parts_at(level, self.varying) for level in levels]
        radii = [
            radius(levels, [blame(own, [e], self._rule) for own in parts], settings.tolerance, settings.level_power)
            for e in range(len(settings.explainers))
        ]
        return Radius(*np.min(radii, axis=0).tolist())

    @cached_property
    def _curves(self) -> pd.DataFrame:
        return tables.curves(self.settings, self.varying)
