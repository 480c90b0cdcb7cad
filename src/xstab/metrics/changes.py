"""Which features changed by more than noise: the result of `drift` and of `xstab.compare`."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

from xstab._utils.checks import one_of, whole_number
from xstab.display import html, plots
from xstab.display.words import count, listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The chance that any feature is called changed when none is.
FALSE_ALARMS = 0.05
#: A sampled score below this share of the largest may be all error, whatever its standard error says.
NEGLIGIBLE = 1e-3
#: With fewer rows, even a shift of a whole standard deviation is mostly missed.
FEWEST_ROWS = 20
#: The directions of a feature that only one side has.
ADDED = "added"
REMOVED = "removed"
NO_SEGMENTS = 'by="segment" needs segments. Pass segments= to compare, one for each row.'

_SIZES = ["before", "after", "shift", "change", "noise", "limit"]
_NAMED = 5  # Features in the verdict's sentence.
_PRINTED = 8  # Rows of a printed table.
_DRAWN = 15  # Bars in the chart.
_LINE_WIDTH = 100


class Words(NamedTuple):
    """What a report calls the things that it compares."""

    title: str
    before: str
    after: str
    #: What moves the scores although nothing has changed, such as "retraining".
    noise: str
    #: The units of the scores, as the end of a sentence.
    units: str
    #: What `change` measures, as a sentence.
    change: str


def change_table(features: list[str], directions: np.ndarray, **sizes: np.ndarray) -> pd.DataFrame:
    """One row a feature, changed ones first. A feature that only one side has is a change of any size."""
    table = pd.DataFrame({"feature": features, "direction": directions, **{name: sizes[name] for name in _SIZES}})
    is_one_sided = table["direction"].isin([ADDED, REMOVED])
    table.loc[is_one_sided, ["noise", "limit"]] = np.nan
    table.insert(1, "changed", is_one_sided | (table["change"] > table["limit"]))
    return table.sort_values(["changed", "change"], ascending=False, kind="stable", ignore_index=True)


@dataclass(frozen=True, eq=False, repr=False)
class Changes:
    """The features whose scores changed by more than noise does, with the size and direction of each change.

    Attributes
    ----------
    notes : tuple of str
        What else a reviewer should know.

    Examples
    --------
    >>> from xstab.metrics import drift
    >>> before, after = np.random.default_rng(0).normal(size=(2, 500, 3))
    >>> drift(before, after + [0, 0.5, 0], rng=0).changed
    ('x1',)
    """

    _overall: pd.DataFrame
    _words: Words
    #: What was compared, for the page.
    _facts: Mapping[str, str]
    notes: tuple[str, ...] = ()
    #: Why the absence of a change shows nothing, with the remedy.
    _obstacle: str | None = None
    _by_segment: pd.DataFrame | None = None

    @property
    def changed(self) -> tuple[str, ...]:
        """The names of the features that changed, over all rows or within a segment. The largest come first."""
        return tuple(self._alarms()["feature"].drop_duplicates())

    def to_frame(self, by: str | None = None) -> pd.DataFrame:
        """The change of each feature, in the units of the scores.

        Parameters
        ----------
        by : {None, "segment"}
            "segment" gives one row for each segment and feature.

        Returns
        -------
        DataFrame
            ``feature``, ``changed`` and ``direction``. ``before`` and ``after`` are the mean absolute scores, and
            ``shift`` is how far the mean score rose. ``change`` is the distance between the two sides, ``noise`` the
            usual distance where nothing has changed, and ``limit`` the one beyond which it counts as a change.
        """
        if one_of("by", by, (None, "segment")) is None:
            return self._overall.copy()
        if self._by_segment is None:
            raise ValueError(NO_SEGMENTS)
        return self._by_segment.copy()

    def require(self) -> None:
        """A gate for a test suite.

        Raises
        ------
        AssertionError
            If any feature changed, or if there is too little evidence to tell.
        """
        __tracebackhide__ = True  # pytest then shows the user's own line.
        failures = [self._finding(row) for _, row in self._alarms().iterrows()]
        if self._obstacle:
            failures.append(self._obstacle)
        if failures:
            raise AssertionError("\n- ".join([self._verdict(), *failures]))

    def plot(self, k: int = _DRAWN, *, ax: Axes | None = None) -> Axes:
        """Draw each feature's change over the range that noise could reach.

        Parameters
        ----------
        k : int
            How many features to draw: the changed ones first, then those that moved most.
        ax : matplotlib Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib Axes
            The plot.
        """
        shown = self._drawn(whole_number("k", k))
        return self._draw(shown, plots.axes(ax, _chart_size(len(shown))))

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write the report as one self-contained page. It names features and segments, but no row or cell.

        Parameters
        ----------
        path : path, optional
            The file to write.

        Returns
        -------
        str or None
            The page, if there is no `path`.
        """
        document = html.page(self._words.title, self._view(to_sign=True))
        if path is None:
            return document
        Path(path).expanduser().write_text(document, encoding="utf-8")
        return None

    def __repr__(self) -> str:
        table = self._overall.head(max(_PRINTED, self._overall["changed"].sum()))
        sizes = ["before", "after", "change", "limit"]
        shown = self._as_text(table)[["feature", "changed", "direction", *sizes]]
        lines = [textwrap.fill(self._verdict(), _LINE_WIDTH), "", shown.to_string(index=False)]
        if len(table) < len(self._overall):
            lines.append(f"… and {len(self._overall) - len(table):,} more in .to_frame()")
        if remarks := self._remarks():
            lines.append("")
            lines += [textwrap.fill(one, _LINE_WIDTH, initial_indent="- ", subsequent_indent="  ") for one in remarks]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return self._view(to_sign=False)

    def _view(self, *, to_sign: bool) -> str:
        return html.view(html.render("changes.html", **self._page_data(), to_sign=to_sign))

    def _alarms(self) -> pd.DataFrame:
        """The rows that changed: the overall ones, then those of features that changed only within a segment."""
        overall = self._overall[self._overall["changed"]].assign(where="")
        if self._by_segment is None:
            return overall
        local = self._by_segment[self._by_segment["changed"] & ~self._by_segment["feature"].isin(overall["feature"])]
        local = local.assign(where=[f" in segment “{segment}”" for segment in local["segment"]])
        return pd.concat([overall, local.sort_values("change", ascending=False)], ignore_index=True)

    def _verdict(self) -> str:
        alarms = self._alarms().drop_duplicates("feature")
        total = count(len(self._overall), "feature")
        if alarms.empty:
            if self._obstacle:
                return f"Inconclusive: a change cannot be told from {self._words.noise}."
            return f"No change found in {total}: none moved by more than {self._words.noise} can explain."
        named = [f"“{row.feature}” ({row.direction}{row.where})" for row in alarms.head(_NAMED).itertuples()]
        if len(alarms) > _NAMED:
            named.append(f"{len(alarms) - _NAMED:,} more")
        return f"Changed beyond {self._words.noise}: {len(alarms):,} of {total}, namely {listed(named)}."

    def _finding(self, row: pd.Series) -> str:
        subject = f"“{row['feature']}”"
        if row["direction"] in (ADDED, REMOVED):
            side = self._words.after if row["direction"] == ADDED else self._words.before
            return f"{subject} has a column that only the {side} has."
        before, after, change, limit = (html.number(row[size]) for size in ("before", "after", "change", "limit"))
        return (
            f"{subject} is {row['direction']}{row['where']}: its scores moved by {change}, where {self._words.noise} "
            f"explains up to {limit}. Their mean size went from {before} to {after}."
        )

    def _remarks(self) -> list[str]:
        return [self._obstacle, *self.notes] if self._obstacle else list(self.notes)

    def _as_text(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with its sizes written out, all with the same decimals."""
        scores = self._overall[["before", "after"]].to_numpy()

        def written(value: float, sign: str = "") -> str:
            return html.number_beside(10 * scores, value, sign) if np.isfinite(value) else "–"

        texts = {size: [written(value, "+" if size == "shift" else "") for value in table[size]] for size in _SIZES}
        return table.assign(**texts, changed=np.where(table["changed"], "yes", ""))

    def _drawn(self, k: int) -> pd.DataFrame:
        """A feature that changed only within a segment is drawn as it is there."""
        alarms = self._alarms().drop_duplicates("feature")
        others = self._overall[~self._overall["feature"].isin(alarms["feature"])].assign(where="")
        return pd.concat([alarms, others], ignore_index=True).head(k)

    def _draw(self, shown: pd.DataFrame, ax: Axes) -> Axes:
        from matplotlib.patches import Patch

        blue, orange = plots.PALETTE[:2]
        rows = np.arange(len(shown))
        ax.barh(rows, shown["limit"].fillna(0), height=0.8, color=plots.GREY, alpha=0.3)
        ax.barh(rows, shown["change"], height=0.4, color=np.where(shown["changed"], orange, blue).tolist())
        for i, row in shown[shown["changed"]].iterrows():
            text = plots.plain(f"{row['direction']}{row['where']}")
            ax.annotate(text, (row["change"], i), (4, 0), textcoords="offset points", va="center", size="small")
        ax.set_yticks(rows, [plots.plain(name) for name in shown["feature"]])
        ax.set_ylim(len(shown) - 0.4, -0.6)
        # Leave room for the words beside the longest bar.
        ax.set_xlim(0, max(1.35 * shown["change"].max(), 1.05 * shown["limit"].fillna(0).max()) or 1)
        ax.locator_params(axis="x", nbins=6)
        left_out = len(self._overall) - len(shown)
        ending = f" ({count(left_out, 'more feature')} not drawn)" if left_out else ""
        ax.set_xlabel(f"Change in the scores{plots.plain(self._words.units, 60)}{ending}")
        keys = [
            Patch(color=orange, label="Changed"),
            Patch(color=blue, label="Not changed"),
            Patch(color=plots.GREY, alpha=0.3, label=f"What {self._words.noise} can explain"),
        ]
        ax.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize="small")
        return ax

    def _page_data(self) -> dict[str, object]:
        from matplotlib.figure import Figure

        shown = self._drawn(_DRAWN)
        figure = Figure(_chart_size(len(shown)), layout="constrained")
        self._draw(shown, figure.subplots()).spines[["top", "right"]].set_visible(False)
        by_segment = self._by_segment
        if by_segment is not None:
            changed = [by_segment[by_segment["feature"] == feature] for feature in self.changed]
            by_segment = [row for table in changed for row in self._as_text(table).to_dict("records")]
        return {
            "words": self._words,
            "verdict": self._verdict(),
            "passes": not self.changed and not self._obstacle,
            "remarks": self._remarks(),
            "chart": Markup(plots.as_svg(figure)),
            "overall": self._as_text(self._overall).to_dict("records"),
            "by_segment": by_segment,
            "reasons": None,
            "facts": self._facts,
            "false_alarms": f"{FALSE_ALARMS:.0%}",
        }


def _chart_size(n_features: int) -> tuple[float, float]:
    return 7.5, 1.2 + 0.28 * n_features
