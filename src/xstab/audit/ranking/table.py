"""Each explainer's faithfulness, stability and cost, with intervals over the inputs that they share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab.audit.ranking.chance import AgainstRandom
from xstab.audit.ranking.means import Mean, change_by_input, figures, queries
from xstab.audit.records import mean_of_known

if TYPE_CHECKING:
    from xstab.audit.evidence import Evidence

_BESIDE_RANDOM = ("comprehensiveness", "sufficiency", "aopc")


def ranking(evidence: Evidence) -> pd.DataFrame:
    """One row an explainer, the most faithful first. A gap is from the first row, paired over inputs."""
    faithfulness = figures(evidence, "faithfulness")
    order = np.argsort(-mean_of_known(faithfulness), kind="stable")
    changes = change_by_input(evidence)
    columns = {
        "explainer": evidence.settings.explainers,
        **Mean.of(faithfulness).columns("faithfulness"),
        **_gaps(faithfulness, order[0]).columns("faithfulness_gap"),
        **AgainstRandom.of(evidence).wins.columns("beats_random"),
        "change": [blame.change for blame in evidence.by_explainer],
        "change_low": [blame.change_low for blame in evidence.by_explainer],
        "change_high": [blame.change_high for blame in evidence.by_explainer],
        **_gaps(changes, order[0]).columns("change_gap"),
        "queries": queries(evidence),
    }
    for measure in _BESIDE_RANDOM:
        for name in (measure, f"random_{measure}"):
            columns[name] = mean_of_known(figures(evidence, name))
    return pd.DataFrame(columns).iloc[order].reset_index(drop=True)


def brief(evidence: Evidence) -> pd.DataFrame:
    """The main columns of `ranking` as text, each figure with its interval."""
    table = ranking(evidence)

    def cells(name: str, style: str) -> list[str]:
        return [_cell(row, style) for row in table[[name, f"{name}_low", f"{name}_high"]].to_numpy()]

    return pd.DataFrame(
        {
            "explainer": table["explainer"],
            "faithfulness": cells("faithfulness", ".3g"),
            "beats random": cells("beats_random", ".0%"),
            "change": cells("change", ".0%"),
            "queries": [_cell(np.array([count]), ",.0f") for count in table["queries"]],
        }
    )


def _cell(figure: np.ndarray, style: str) -> str:
    """A value, with the two ends of its interval if it has them."""
    value, *ends = (format(number, style) for number in figure)
    if np.isnan(figure[0]):
        return "n/a"
    return f"{value} ({' to '.join(ends)})" if ends and np.isfinite(figure).all() else value


def _gaps(by_input: np.ndarray, leader: int) -> Mean:
    gaps = Mean.of(by_input - by_input[:, [leader]])
    gaps.low[leader] = gaps.high[leader] = gaps.value[leader]
    return gaps
