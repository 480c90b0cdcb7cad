"""The result of an audit."""

from __future__ import annotations

import os
import textwrap
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from xstab._checks import one_of
from xstab.display import html
from xstab.stability.audit import tables
from xstab.stability.audit.evidence import Evidence
from xstab.stability.report import findings
from xstab.stability.report import page as report
from xstab.stability.storage import saved
from xstab.stability.storage.format import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Audit(Evidence):
    """What `audit` found. Inputs are named by their position. Print it, or show it in a notebook."""

    @cached_property
    def findings(self) -> tuple[str, ...]:
        """What was seen, what it means and what to do, in plain sentences."""
        return (*findings.conclusions(self), *self.warnings)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """The findings that cast doubt on the audit itself."""
        return tuple(findings.caveats(self))

    def plot(
        self, measures: tuple[str, ...] = ("kendall_tau", "top_k_overlap"), *, figure: Figure | None = None
    ) -> Figure:
        """Each measure against the noise level: a row of panels for each measure, a column for each explainer."""
        names = [
            one_of("measures", name, tables.QUANTITIES)
            for name in ([measures] if isinstance(measures, str) else measures)
        ]
        if figure is None:
            from matplotlib import pyplot

            figure = pyplot.figure(figsize=report.figure_size(self, len(names)), layout="constrained")
        return report.draw_curves(self, names, figure)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write the notebook view as one self-contained file. Without a path, return it."""
        page = html.page("xstab audit", self._repr_html_())
        if path is None:
            return page
        write_atomically(Path(path).expanduser(), page)
        return None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the audit as versioned JSON, atomically. The file holds the audited texts."""
        saved.save(Path(path).expanduser(), saved.Saved(self.settings, self.records, self.omissions))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Audit:
        """Read what `save` wrote, in this or any earlier release."""
        return cls(*saved.load(Path(path).expanduser()))

    def __repr__(self) -> str:
        bullets = (
            textwrap.fill(finding, 100, initial_indent="- ", subsequent_indent="  ") for finding in self.findings
        )
        return "\n".join([findings.headline(self), *bullets])

    def _repr_html_(self) -> str:
        return report.as_html(self)
