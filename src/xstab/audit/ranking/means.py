"""What an audit recorded of each explainer, input by input, and its means."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from xstab.audit.records import mean_of_known

if TYPE_CHECKING:
    from xstab.audit.evidence import Evidence

TAIL = 0.025


class Mean(NamedTuple):
    """Means over inputs with their 95% t intervals, which are unbounded for a single input."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, by_input: np.ndarray) -> Mean:
        """NaN leaves an input out."""
        counts = (~np.isnan(by_input)).sum(axis=0)
        value = mean_of_known(by_input)
        dof = np.maximum(counts - 1, 1)
        stderr = np.sqrt(mean_of_known((by_input - value) ** 2) / dof)
        reach = np.where(counts > 1, special.stdtrit(dof, 1 - TAIL) * stderr, np.inf)
        return cls(value, value - reach, value + reach)

    def columns(self, name: str) -> dict[str, np.ndarray]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def is_measured(evidence: Evidence) -> bool:
    """Whether the audit holds faithfulness. One without a background, or saved by version 0.1, does not."""
    return any(record.faithfulness for record in evidence.varying)


def figures(evidence: Evidence, name: str) -> np.ndarray:
    """One of the recorded measures, by (input, explainer)."""
    unknown = np.full(len(evidence.settings.explainers), np.nan)
    return np.reshape([record.faithfulness.get(name, unknown) for record in evidence.varying], (-1, len(unknown)))


def queries(evidence: Evidence) -> np.ndarray:
    """The mean cost of one explanation."""
    counts = [record.explainer_queries for record in evidence.varying if record.explainer_queries is not None]
    return mean_of_known(np.reshape(counts, (-1, len(evidence.settings.explainers))))


def change_by_input(evidence: Evidence) -> np.ndarray:
    """By (input, explainer), terms whose mean is the verdict's change and whose spread gives its error.

    The change is the root of a ratio of sums, so these are the delta method's terms and not each input's own change.
    """
    shape = (-1, len(evidence.settings.explainers))
    parts = [part.own for part in evidence.parts]
    squared = np.reshape([(own.lasting + own.sampling).sum(axis=(1, 2)) for own in parts], shape)
    sizes = np.reshape([own.size.sum(axis=(1, 2)) for own in parts], shape)
    mean_size = mean_of_known(sizes)
    mean_size[mean_size == 0] = np.nan  # Scores that are all 0 have no relative change.
    change = np.sqrt(mean_of_known(squared).clip(min=0) / mean_size)
    return change + (squared - change**2 * sizes) / (2 * np.where(change > 0, change, np.inf) * mean_size)
