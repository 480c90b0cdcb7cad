"""The result of an audit."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from xstab._utils.checks import one_of
from xstab.audit import ranking, tables
from xstab.audit.evidence import Evidence
from xstab.audit.report import curves, page
from xstab.audit.report.summary import Summary
from xstab.audit.review import gate
from xstab.audit.storage import saved
from xstab.audit.storage.format import write_atomically
from xstab.display import html

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Audit(Evidence):
    """What `audit` found. Print it, or show it in a notebook.

    `verdict` is about the seed and the input noise. `headline` and `sources` cover every source.

    Attributes
    ----------
    settings : Settings
        What was audited, and with which levels, tolerance and seed.
    records : tuple of Record
        All that was measured, for each input that has results.
    omissions : tuple of Omission
        The inputs that have none. See `skipped` and `failed`.

    Examples
    --------
    >>> import numpy as np, xstab
    >>> X = np.random.default_rng(0).normal(size=(40, 3))
    >>> def model(slope):
    ...     return lambda rows: 0.5 + 0.05 * rows @ [2.0, slope, 0.1]
    >>> report = xstab.audit(model(1.0), X, background=np.zeros((1, 3)), retrained=[model(0.5)], k=2, rng=0)
    >>> report.verdict
    'stable'
    >>> report.sources()[["source", "change"]].round(1)
           source  change
    0      reseed     0.0
    1       input     0.0
    2  retraining     0.2
    >>> report.importance().feature.tolist()
    ['x0', 'x1', 'x2']
    >>> report.require(max_change=0.1, sources="input")
    """

    @property
    def headline(self) -> str:
        """The verdict, with every source beyond the tolerance, largest first, and the remedy for each."""
        return "\n".join([*self._summary.headline, *self._summary.remedies])

    @property
    def findings(self) -> tuple[str, ...]:
        """What was seen, what it means and what to do, in plain sentences."""
        summary = self._summary
        return (*summary.conclusions, *summary.flags, *summary.review, *summary.notes, *summary.warnings)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The findings that cast doubt on the audit itself."""
        return tuple(self._summary.warnings)

    @property
    def recommended_background_rows(self) -> int | None:
        """How many background rows would bring that source within the tolerance. None if it is, or was not tested."""
        return self._summary.sources.enough_background_rows

    @property
    def recommended_explainer(self) -> str | None:
        """The name of the explainer to use, or None if none can be recommended. `recommendation` says why."""
        return ranking.recommend(self).name

    @property
    def recommendation(self) -> str:
        """Which explainer to use and why, in a sentence. It says when the leaders cannot be told apart."""
        return ranking.recommend(self).reason

    def sources(self, by: str | None = None) -> pd.DataFrame:
        """How far each source of instability moves the scores.

        Every source but ``"reseed"`` keeps the explainer's seed, and ``"input"`` is taken at `level`. If the model
        answers at random, its own part is the source ``"model sampling"``, and is taken out of those two.

        Parameters
        ----------
        by : {"segment", "input"}, optional
            Split the rows by the ``segments`` given to `audit`, or by each input's position and index label.

        Returns
        -------
        pandas.DataFrame
            One row for each ``explainer`` and ``source``. ``change`` is the root of the summed squared differences
            over the summed squared scores. ``top_k_overlap`` is the mean share of the top k that stays, and
            ``top_k_changed`` the share of comparisons whose top k differs. Columns ending in ``_low`` and ``_high``
            hold 95% intervals, over inputs and over the draws that they share, such as retrained models.
        """
        return self._summary.sources.table(by)

    def importance(self) -> pd.DataFrame:
        """The features ranked over all inputs, with an interval for each rank.

        Features are matched by name, and one that an input lacks scores 0 there.

        Returns
        -------
        pandas.DataFrame
            One row for each ``explainer`` and ``feature``. ``importance`` is the mean absolute score, and ``rank`` is
            1 for the largest. ``rank_low`` to ``rank_high`` is a 95% interval. It allows for the choice of inputs,
            and for the background and retraining if the audit has those sources.
        """
        return self._summary.importance.copy()

    def ranking(self) -> pd.DataFrame:
        """Each explainer's faithfulness, stability and cost, the most faithful first.

        Faithfulness is measured by removing features, which favours explainers that remove features too.

        Returns
        -------
        pandas.DataFrame
            One row for each ``explainer``. ``faithfulness`` is 0 for random rankings, and ``beats_random`` is the
            share of those that it beats. ``change`` is the verdict's, under input noise and a new seed.
            ``faithfulness_gap`` and ``change_gap`` are differences from the first row, paired over inputs. Columns
            ending in ``_low`` and ``_high`` hold 95% intervals. ``queries`` is the cost of one explanation. The rest
            are measures of `xstab.faithfulness`, each beside that of random rankings.
        """
        return ranking.ranking(self)

    def plot_ranking(self, *, ax: Axes | None = None) -> Axes:
        """Draw each explainer's faithfulness against its change. The best is at the top left.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.axes.Axes
            One point for each explainer, with 95% intervals.
        """
        return ranking.plot_ranking(self, ax)

    def require(
        self,
        *,
        max_change: float | None = None,
        min_top_k_overlap: float | None = None,
        sources: str | Sequence[str] | None = None,
    ) -> None:
        """Fail unless the whole 95% interval of every source meets the bounds, for every explainer.

        Parameters
        ----------
        max_change : float, optional
            The most that ``change`` may be. Without either bound, it is the audit's tolerance.
        min_top_k_overlap : float, optional
            The least that ``top_k_overlap`` may be.
        sources : str or sequence of str, optional
            The sources to check, as `sources` names them. The default is all.

        Raises
        ------
        AssertionError
            If a bound is missed, or an input failed. The message says which, and by how much.
        ValueError
            If the audit did not test one of `sources`.
        """
        __tracebackhide__ = True  # pytest then shows the user's own line.
        gate.require(self._summary.sources, max_change, min_top_k_overlap, sources)

    def plot(
        self, measures: tuple[str, ...] = ("kendall_tau", "top_k_overlap"), *, figure: Figure | None = None
    ) -> Figure:
        """Draw measures against the level of noise. A noise that cannot reach an explainer has no curve.

        Parameters
        ----------
        measures : tuple of str
            Columns of `to_frame`.
        figure : matplotlib.figure.Figure, optional
            An empty figure to draw on.

        Returns
        -------
        matplotlib.figure.Figure
            A row of panels for each measure, and a column for each explainer.
        """
        given = [measures] if isinstance(measures, str) else measures
        names = [one_of("measures", name, tables.QUANTITIES) for name in given]
        if figure is None:
            from matplotlib import pyplot

            size = curves.figure_size(len(self.settings.explainers), len(names))
            figure = pyplot.figure(figsize=size, layout="constrained")
        return curves.draw_curves(curves.reached(self), names, self.settings.k, figure)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write the report as one self-contained page. It shows the values of some of the inputs.

        Parameters
        ----------
        path : path, optional
            The file to write.

        Returns
        -------
        str or None
            The page, if there is no `path`.
        """
        document = html.page("xstab audit", self._repr_html_())
        if path is None:
            return document
        write_atomically(Path(path).expanduser(), document)
        return None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the audit as versioned JSON, atomically. It holds the audited inputs, but not the model.

        Parameters
        ----------
        path : path
            The file to write.
        """
        saved.save(Path(path).expanduser(), saved.Saved(self.settings, self.records, self.omissions))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Audit:
        """Read what `save` wrote, in this or any earlier release.

        Parameters
        ----------
        path : path
            The file to read.

        Returns
        -------
        Audit
            With the figures that it had when it was saved.
        """
        return cls(*saved.load(Path(path).expanduser()))

    @cached_property
    def _summary(self) -> Summary:
        return Summary(self)

    def __repr__(self) -> str:
        return str(self._summary)

    def _repr_html_(self) -> str:
        return page.as_html(self._summary)
