"""The result of an audit."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from xstab._utils.checks import one_of
from xstab.audit import advice, gate, page, plots, ranking, tables
from xstab.audit.estimate import Estimates
from xstab.audit.importance import importance
from xstab.audit.records import INPUT, Block, Condition, Omission, Record, merged
from xstab.audit.report import Report
from xstab.audit.settings import Settings
from xstab.audit.shares import Shares
from xstab.audit.storage import saved
from xstab.audit.storage.format import write_atomically
from xstab.audit.verdict import Judge
from xstab.display import html
from xstab.metrics.comparison import MEASURES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Audit:
    """What `audit` found. Print it, or show it in a notebook.

    The answer is `verdict`, the table behind it `sources`, and the same as a test `require`. The rest is for looking
    further.

    Attributes
    ----------
    settings : Settings
        What was audited, and how.

    Examples
    --------
    >>> import numpy as np, xstab
    >>> X = np.random.default_rng(0).normal(size=(40, 3))
    >>> def model(slope):
    ...     return lambda rows: 0.5 + 0.05 * rows @ [2.0, slope, 0.1]
    >>> report = xstab.audit(model(1.0), X, background=np.zeros((1, 3)), retrained=[model(0.5)], k=2, rng=0)
    >>> report.verdict
    'retraining'
    >>> report.sources()[["source", "change"]].round(1)
           source  change
    0      reseed     0.0
    1       input     0.0
    2  retraining     0.2
    >>> report.importance().feature.tolist()
    ['x0', 'x1', 'x2']
    >>> report.require(max_change=0.1, sources="input")
    """

    def __init__(self, settings: Settings, blocks: Iterable[Block], omissions: Iterable[Omission] = ()) -> None:
        self._estimates = Estimates(settings, merged(blocks), tuple(omissions))
        self._judge = Judge(self._estimates)

    @property
    def verdict(self) -> str:
        """One word for every source that was tried.

        "stable" if all are surely within the tolerance, and exactly then a bare `require` passes. Otherwise the name
        of the largest source that is surely beyond it, such as "retraining". If that is the seed or the input noise,
        the word is "model", "explainer" or "both", for whose fault it is. If none is surely beyond, "inconclusive".
        With nothing to explain it is "constant", or "memory" for generated answers that need no passage.
        """
        return self._judge.verdict.word

    @property
    def untested(self) -> tuple[str, ...]:
        """The names of the sources that apply but were not tried, such as ``("retraining",)``."""
        return self._estimates.untested

    @property
    def headline(self) -> str:
        """The verdict in the reader's terms, what was not tried, and the remedy for each source that needs one."""
        return "\n".join([*self._report.headline, *self._report.remedies])

    @property
    def findings(self) -> tuple[str, ...]:
        """What to do, and what else was seen, in plain sentences."""
        report = self._report
        return (*report.remedies, *report.main_findings, *report.further_findings, *report.warnings)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The findings that make the audit itself less reliable."""
        return tuple(self._report.warnings)

    def sources(self, by: str | None = None) -> pd.DataFrame:
        """How far each source of instability moves the scores.

        Every source but ``"reseed"`` keeps the explainer's seed, and ``"input"`` is taken at `level`. If the model
        answers at random, its part is the source ``"model sampling"``, and is taken out of those two.

        Parameters
        ----------
        by : {"segment", "input"}, optional
            Split the rows by the ``segments`` given to `audit`, or by each input's position and index label.

        Returns
        -------
        pandas.DataFrame
            One row for each ``explainer`` and ``source``. ``change`` is the root of the summed squared differences
            over the summed squared scores. ``top_k_overlap`` is the mean share of the top k that stays, and
            ``top_k_changed`` the share of comparisons whose top k differs. ``chance_overlap`` is the overlap of
            unrelated rankings. Columns ending in ``_low`` and ``_high`` hold 95% intervals, over the draws and
            the choice of inputs.
        """
        return tables.sources(self._estimates, by)

    def require(
        self,
        *,
        max_change: float | None = None,
        min_top_k_overlap: float | None = None,
        max_top_k_changed: float | None = None,
        sources: str | Sequence[str] | None = None,
    ) -> None:
        """Fail unless the whole 95% interval of every source meets the bounds, for every explainer.

        Parameters
        ----------
        max_change : float, optional
            The most that ``change`` may be. Without any bound, it is the audit's tolerance.
        min_top_k_overlap : float, optional
            The least that ``top_k_overlap`` may be.
        max_top_k_changed : float, optional
            The most that ``top_k_changed`` may be.
        sources : str or sequence of str, optional
            The sources to check, as `sources` names them. The default is all that were tried.

        Raises
        ------
        AssertionError
            If a bound is missed, an input failed, or one of `sources` is `untested`.
            The message says which, and by how much.
        ValueError
            If one of `sources` does not apply to this audit.
        """
        __tracebackhide__ = True  # pytest then shows the user's line.
        gate.require(self._report, max_change, min_top_k_overlap, max_top_k_changed, sources)

    def to_html(self, path: str | os.PathLike[str] | None = None, *, values: bool = False) -> str | None:
        """Write the report as one self-contained page, to be handed over.

        Parameters
        ----------
        path : path, optional
            The file to write.
        values : bool
            Show the index labels, cells and texts of the least stable inputs, as the notebook view does. Without it
            the page holds only the names of columns, classes and segments of at least five inputs.

        Returns
        -------
        str or None
            The page, if there is no `path`.
        """
        report = Report(self._judge, shows_values=one_of("values", values, (True, False)))
        document = html.page("xstab audit", page.as_html(report, self._curves))
        if path is None:
            return document
        write_atomically(Path(path).expanduser(), [document])
        return None

    def blame(self, by: str | list[str] = "explainer") -> pd.DataFrame:
        """Whose fault a change under a new seed or input noise is: the question of Tang, Chen and Ji.

        Parameters
        ----------
        by : {"explainer", "level", "input"}, or a list of those
            Unless it is split by level, it is taken at `level`.

        Returns
        -------
        DataFrame
            ``verdict`` is about those two sources alone, and ``reason`` says why it is inconclusive.
            ``reseed_change`` and ``fixed_seed_change`` are their figures in `sources`, and ``change`` is the larger.
            ``model_share``, ``method_share`` and ``sampling_share`` split the squared change under both at once, and
            ``fixed_seed_share`` is the model's when the seed is held. ``edited_change`` is that of replaced words or
            categories, which is not judged. A row for several explainers has the figures of the least stable.
        """
        return tables.blame(self._judge, by)

    @property
    def shares(self) -> dict[str, float]:
        """The shares in `blame` as "sampling", "method" and "model", for the least stable explainer."""
        return {"sampling": self._shares.sampling, "method": self._shares.method, "model": self.model_share}

    @property
    def model_share(self) -> float:
        """The share of the squared change that neither more sampling nor another method would remove."""
        return self._shares.model.value

    @property
    def model_share_interval(self) -> tuple[float, float]:
        """A 95% interval for `model_share`."""
        return self._shares.model[1:]

    @property
    def fixed_seed_share(self) -> float:
        """The model's share when the clean and the perturbed run use the same seed."""
        return self._shares.fixed_seed.value

    @property
    def fixed_seed_interval(self) -> tuple[float, float]:
        """A 95% interval for `fixed_seed_share`."""
        return self._shares.fixed_seed[1:]

    @property
    def level(self) -> float:
        """The input level of the verdict: ``level=``, or else the noise's default."""
        return self.settings.level

    @property
    def level_words(self) -> str:
        """`level` in words, such as "noise of 2% of each column's spread"."""
        return self._report.level_words

    @property
    def flip_rate(self) -> float:
        """The share of predicted labels that flip at `level`, or NaN for regression."""
        return self._estimates.rate("flip_rate", Condition(INPUT, self.level)) if self.level else np.nan

    @property
    def radius(self) -> float:
        """The input level at which the change reaches the tolerance, for the explainer that gets there first.

        It is 0 if a new seed alone goes past the tolerance, and infinite if the levels tried stay far below it.
        """
        return advice.radius(self._estimates).estimate

    @property
    def radius_interval(self) -> tuple[float, float]:
        """A 95% interval for `radius`."""
        return advice.radius(self._estimates)[1:]

    @property
    def recommended_n_samples(self) -> dict[str, int]:
        """For each explainer short of samples, a budget at which two runs differ by at most the tolerance.

        An explainer is left out if no budget that it accepts would do.
        """
        needs = {name: advice.samples_needed(self._judge, e) for e, name in enumerate(self.settings.explainers)}
        return {name: int(need.n_samples) for name, need in needs.items() if need and need.n_samples <= need.most}

    @property
    def recommended_background_rows(self) -> int | None:
        """How many background rows would bring that source within the tolerance. None if it is, or was not tested."""
        return advice.background_rows(self._judge)

    @property
    def recommended_explainer(self) -> str | None:
        """The name of the explainer to use, or None if none can be recommended. `recommendation` says why."""
        return ranking.recommend(self._estimates).name

    @property
    def recommendation(self) -> str:
        """Which explainer to use and why, in a sentence. It says when the leaders cannot be told apart."""
        return ranking.recommend(self._estimates).reason

    def movers(self) -> pd.DataFrame:
        """Each input's features by how far the noise moves their scores at `level`, furthest first.

        Returns
        -------
        DataFrame
            ``input`` is the position and ``name`` the index label, as in `sources`.
            ``movement`` is the root mean square change without sampling error, in the units of ``score``.
        """
        return tables.movers(self._judge)

    def importance(self) -> pd.DataFrame:
        """The features ranked over all inputs, with an interval for each rank.

        For texts these are the words that occur in at least three, each over the ``n_inputs`` that hold it.

        Returns
        -------
        pandas.DataFrame
            One row for each ``explainer`` and ``feature``. ``importance`` is the mean absolute score, and ``rank`` is
            1 for the largest. ``rank_low`` to ``rank_high`` is a 95% interval. It allows for the choice of inputs,
            and for the background and retraining if the audit has those sources.

        Raises
        ------
        ValueError
            If the inputs have no feature in common.
        """
        return importance(self._estimates)

    def ranking(self) -> pd.DataFrame:
        """Each explainer's faithfulness, stability and cost, the most faithful first.

        Faithfulness is measured by removing features, which favours explainers that remove features too.

        Returns
        -------
        pandas.DataFrame
            One row for each ``explainer``. ``faithfulness`` is 0 for random rankings, and ``beats_random`` is the
            share of those that it beats. ``change`` is as in `blame`.
            ``faithfulness_gap`` and ``change_gap`` are differences from the first row, paired over inputs. Columns
            ending in ``_low`` and ``_high`` hold 95% intervals. ``queries`` is the cost of one explanation. The rest
            are measures of `xstab.faithfulness`, each beside that of random rankings.
        """
        return ranking.ranking(self._estimates)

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
        return tables.agreement(self._estimates, one_of("measure", measure, MEASURES))

    def to_frame(self, *, by_input: bool = False) -> pd.DataFrame:
        """Every measure, the flip rate and the accuracy, in one row for each explainer, source and level.

        Parameters
        ----------
        by_input : bool
            Give rows for each input.

        Returns
        -------
        DataFrame
            Means over inputs, with 95% intervals in columns ending in ``_low`` and ``_high``. ``relative_l2`` and
            ``top_k_overlap`` are the figures of `sources`, and the other intervals are a bootstrap. A
            perturbed run keeps the seed of its clean run. The correlations cover the ``n_ranked`` inputs whose
            scores are not all equal. A source that cannot reach an explainer has NaN. A regression has no flip
            rate and no accuracy.
        """
        table = tables.by_input(self._estimates, self._measures) if by_input else self._curves
        return tables.for_task(table, self.settings)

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

            size = plots.figure_size(len(self.settings.explainers), len(names))
            figure = pyplot.figure(figsize=size, layout="constrained")
        return plots.draw_curves(plots.reached(self._curves), names, self.settings.k, figure)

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
        return plots.plot_ranking(self._estimates, ax)

    @property
    def settings(self) -> Settings:
        """What was audited, and with which levels, tolerance and seed."""
        return self._estimates.settings

    @cached_property
    def _records(self) -> tuple[Record, ...]:
        blocks = self._estimates.all_blocks
        return tuple(record for block in blocks for record in block.records(self.settings.conditions))

    @property
    def records(self) -> tuple[Record, ...]:
        """The scores of each input that has results."""
        return self._records

    @property
    def omissions(self) -> tuple[Omission, ...]:
        """The inputs that have no results. See `skipped` and `failed`."""
        return self._estimates.omissions

    @property
    def skipped(self) -> dict[int, str]:
        """By position, the inputs that had nothing to explain, and why."""
        return {omission.position: omission.reason for omission in self.omissions if omission.skipped}

    @property
    def failed(self) -> dict[int, str]:
        """By position, the inputs that raised an error, and the error."""
        return {omission.position: omission.reason for omission in self.omissions if not omission.skipped}

    @property
    def condition_number(self) -> float:
        """The largest κ of any linear system that the explainers solved, or NaN if they solved none."""
        numbers = self._estimates.cost("condition_number")
        return float(np.fmax.reduce(numbers, axis=None, initial=np.nan))

    @property
    def n_queries(self) -> int:
        """How many inputs the audited model evaluated, to choose the levels and for the inputs that have results."""
        return self._estimates.n_queries

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the audit as versioned JSON, atomically. It holds the audited inputs, but not the model.

        Parameters
        ----------
        path : path
            The file to write.
        """
        estimates = self._estimates
        saved.save(Path(path).expanduser(), saved.Saved(self.settings, estimates.all_blocks, estimates.omissions))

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
            With every score that was saved, and this release's verdict on them.
        """
        return cls(*saved.load(Path(path).expanduser()))

    @cached_property
    def _report(self) -> Report:
        return Report(self._judge)

    @cached_property
    def _shares(self) -> Shares:
        effect = self._judge.on_seed_and_noise(self._estimates.explainers, self.level).effect
        return Shares() if effect is None else self._judge.shares(effect.explainer, self.level)

    @cached_property
    def _measures(self) -> np.ndarray:
        return tables.measures(self._estimates)

    @cached_property
    def _curves(self) -> pd.DataFrame:
        return tables.curves(self._estimates, self._measures)

    def __repr__(self) -> str:
        return str(self._report)

    def _repr_html_(self) -> str:
        return page.as_html(self._report, self._curves)
