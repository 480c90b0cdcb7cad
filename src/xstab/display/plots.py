"""Matplotlib helpers. Matplotlib is imported only when something is drawn."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY = "#888888"
#: The characters of a label that leave room for the plot beside it.
LABEL_WIDTH = 40


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """The user's axes, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def one_line(text: object, width: int) -> str:
    """The text on one line of at most `width` characters."""
    line = " ".join(str(text).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def plain(text: object, width: int = LABEL_WIDTH) -> str:
    """A user's text as a one-line label that matplotlib will not read as mathematics."""
    return one_line(text, width).replace("$", r"\$")


def score_bars(labels: Sequence[str], scores: np.ndarray, errors: np.ndarray, ax: Axes | None) -> Axes:
    """Horizontal bars with error bars, the first on top."""
    ax = axes(ax, (6.4, 1.5 + 0.28 * len(labels)))
    rows = np.arange(len(labels))
    blue, orange = PALETTE[:2]
    ax.barh(rows, scores, color=[orange if score < 0 else blue for score in scores])
    if (errors > 0).any():
        ax.errorbar(scores, rows, xerr=errors, fmt="none", ecolor=ax.xaxis.label.get_color(), capsize=2, lw=1)
    ax.set_yticks(rows, [plain(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=5)  # Prices need the room.
    ax.axvline(0, color=GREY, lw=0.8)
    return ax


def as_svg(figure: Figure) -> str:
    """The figure as inline SVG that takes the page's text colour, and leaves glyphs to the browser."""
    import matplotlib

    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "xstab"}):
        figure.savefig(
            buffer,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")),
        )
    svg = buffer.getvalue()
    # Matplotlib's style element would restyle the whole page, and HTML needs no namespaces.
    svg = re.sub(r'<style.*?</style>| xmlns(:\w+)?="[^"]*"', "", svg[svg.index("<svg") :], flags=re.DOTALL)
    return svg.replace("#000000", "currentColor").replace("<svg", '<svg fill="currentColor" role="img"', 1)
