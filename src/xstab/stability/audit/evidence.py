"""The numbers that follow from an audit's records."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xstab._checks import one_of
from xstab.metrics.comparison import MEASURES
from xstab.stability.audit import blame, tables
from xstab.stability.audit.blame import Blame
from xstab.stability.audit.records import Omission, Record, Settings

if TYPE_CHECKING:
    pass

_NEARLY_NO_FLIPS = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """The records of an audit, and the verdict and tables derived from them."""

    settings: Settings
    records: tuple[Record, ...]
    omissions: tuple[Omission, ...]

    @property
    def verdict(self) -> str:
        """One of "stable", "model", "explainer", "both", "inconclusive" and "constant"."""
        return self._overall.verdict

    @property
    def model_share(self) -> float:
        """The share of the squared change that more sampling would not remove."""
        return self._overall.model_share

    @property
    def model_share_interval(self) -> tuple[float, float]:
        """A 95% interval for `model_share`."""
        return self._overall.model_share_low, self._overall.model_share_high

    @property
    def fixed_seed_share(self) -> float:
        """The model's share when the clean and the perturbed run use the same seed."""
        return self._overall.fixed_seed_share

    @property
    def fixed_seed_interval(self) -> tuple[float, float]:
        """A 95% interval for `fixed_seed_share`."""
        return self._overall.fixed_seed_low, self._overall.fixed_seed_high

    @property
    def level(self) -> float:
        """The input level of the verdict: the strongest that flips at most 5% of labels, or else the weakest."""
        return self.settings.input_levels[self._level]

    @property
    def flip_rate(self) -> float:
        """The share of predicted labels that flip at `level`."""
        return float(self._flip_rates[self._level])

    @cached_property
    def recommended_n_samples(self) -> dict[str, int]:
        """For each explainer short of samples, a budget at which two runs differ by at most the tolerance."""
        budgets = {}
        for e, name in enumerate(self.settings.explainers):
            costs = [record.budgets[e] for record in self.varying]
            needed = self._needed(e, costs)
            if needed > np.mean(costs or [np.nan]):
                step = 10 ** max(int(math.log10(needed)) - 1, 0)
                budgets[name] = math.ceil(needed / step) * step
                if self.settings.enumerates[e]:
                    budgets[name] = min(budgets[name], 2 ** max(len(record.features) for record in self.varying))
        return budgets

    @property
    def condition_number(self) -> float:
        """The largest κ of any linear system that the explainers solved, or NaN if they solved none."""
        return float(np.fmax.reduce([record.condition_numbers for record in self.records], axis=None))

    @property
    def n_queries(self) -> int:
        """How many inputs the model evaluated, for calibration and for the inputs that have results."""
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

        Values are means over inputs, and columns ending in ``_low`` and ``_high`` hold their 95% bootstrap
        intervals. The correlations cover the ``n_ranked`` inputs whose scores are not all equal. `by_input`
        gives each input's own rows instead.
        """
        return tables.by_input(self.settings, self.varying) if by_input else self._curves.copy()

    def blame(self, by: str | list[str] = "explainer") -> pd.DataFrame:
        """The verdict and the shares by "explainer", "level", "input", or a list of those.

        Unless it is split by level, it is taken at `level`. ``change`` is the relative L2 change under
        noise and a new seed, and ``reseed_change`` that under a new seed alone.
        """
        keys = [one_of("by", key, ("explainer", "level", "input")) for key in ([by] if isinstance(by, str) else by)]
        settings, everything = self.settings, slice(None)
        levels = [i for i, level in enumerate(settings.input_levels) if level] if "level" in keys else []
        explainers = [slice(e, e + 1) for e in range(len(settings.explainers))] if "explainer" in keys else [everything]
        rows = []
        for level in levels or [self._level]:
            for records in [(record,) for record in self.records] if "input" in keys else [self.records]:
                varying = [record for record in records if not record.constant]
                parts = [blame.parts(record, settings, level) for record in varying]
                for chosen in explainers:
                    names = {"explainer": settings.explainers[chosen][0], "input": records[0].position}
                    row = {key: names[key] for key in keys if key in names}
                    row |= {
                        "level": settings.input_levels[level],
                        "flip_rate": np.mean([r.flip_rates[1 + level] for r in varying or records]),
                    }
                    rows.append(row | blame.blame([part[:, chosen] for part in parts], settings.tolerance)._asdict())
        return pd.DataFrame(rows)

    def movers(self) -> pd.DataFrame:
        """Each input's features by how far the model moves their scores at `level`, furthest first.

        ``movement`` is the root mean square change without sampling error, in the units of ``score``.
        """
        return tables.movers(self.settings, self.varying, self._parts)

    def agreement(self, measure: str = "kendall_tau") -> pd.DataFrame:
        """How far each two explainers agree on the clean model. The diagonal is a new seed alone."""
        return tables.agreement(self.settings, self.varying, one_of("measure", measure, MEASURES))

    @cached_property
    def varying(self) -> tuple[Record, ...]:
        """The records of the inputs on which the model is not constant. Only these count in any figure."""
        return tuple(record for record in self.records if not record.constant)

    @cached_property
    def _flip_rates(self) -> np.ndarray:
        rates = np.mean([record.flip_rates for record in self.varying or self.records], axis=0)
        return rates[1 : 1 + len(self.settings.input_levels)]

    @cached_property
    def _level(self) -> int:
        noisy = np.flatnonzero(self.settings.input_levels).tolist() or [0]
        return max((i for i in noisy if self._flip_rates[i] <= _NEARLY_NO_FLIPS + 1e-12), default=noisy[0])

    @cached_property
    def _parts(self) -> list[np.ndarray]:
        return [blame.parts(record, self.settings, self._level) for record in self.varying]

    @cached_property
    def _overall(self) -> Blame:
        def pooled(explainers: list[int]) -> Blame:
            return blame.blame([part[:, explainers] for part in self._parts], self.settings.tolerance)

        everyone = list(range(len(self.settings.explainers)))
        overall = pooled(everyone)
        # Steady explainers must not hide one that is not.
        unsteady = [e for e in everyone if pooled([e]).verdict != "stable"]
        return pooled(unsteady) if unsteady and overall.change <= self.settings.tolerance else overall

    @cached_property
    def _curves(self) -> pd.DataFrame:
        return tables.curves(self.settings, self.varying)

    def _needed(self, e: int, costs: Any) -> float:
        own = [part[:, e : e + 1] for part in self._parts]
        return blame.budget_factor(own, costs, self.settings.tolerance) if own else np.nan
