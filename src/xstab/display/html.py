"""Plain data to HTML, through the jinja2 templates beside this file, which escape users' text.

A view sets no text or background colour: it inherits the page's, and so suits light and dark themes alike.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import jinja2
import markupsafe
import numpy as np
import pandas as pd
from markupsafe import Markup

from xstab.display.words import percent

#: Standard errors on either side of a 95% interval.
Z_95 = 1.96
#: The colours of positive and negative scores, as red, green and blue.
FOR = (30, 130, 220)
AGAINST = (213, 94, 0)
# Text must stay legible on the strongest shade, in light and dark themes.
_STRONGEST_SHADE = 0.65
# Of the largest score. Smaller ones get as many decimals, so that a column lines up.
_DIGITS = 4
# Beyond this, an exponent is easier to read.
_MOST_DECIMALS = 8


def render(template: str, /, **data: object) -> Markup:
    """Fill a file of ``templates/``. Every value is escaped, unless it is `Markup`, as the result is."""
    return Markup(_environment().get_template(template).render(data))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xstab.display"),
        autoescape=True,
        finalize=escape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, number=number)
    return environment


def escape(text: object) -> Markup:
    """Text as HTML. Inside an attribute, a template uses jinja's ``|e`` instead."""
    if isinstance(text, Markup):
        return text
    # A notebook would typeset whatever stands between two dollar signs of one text node.
    return markupsafe.escape(text).replace("$", Markup("<span>$</span>"))


def view(*parts: str) -> str:
    """Wrap fragments of HTML as one notebook view. It is a plain string, as `Markup` escapes what users add to it."""
    return str(render("view.html", parts=[Markup(part) for part in parts]))


def page(title: str, body: str) -> str:
    """A self-contained document around a `view`, which follows the reader's light or dark setting."""
    return str(render("page.html", title=title, body=Markup(body)))


def paragraphs(texts: Iterable[object], kind: str = "") -> Markup:
    return render("paragraphs.html", texts=texts, kind=kind)


def table(frame: pd.DataFrame, *, index: bool = False, title: str = "") -> Markup:
    """A frame, with a heading if there is a `title`."""
    if index:
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    rows = [[_cell(value) for value in row] for row in frame.itertuples(index=False)]
    return render("table.html", title=title, columns=frame.columns, rows=rows)


def _cell(value: object) -> str:
    if pd.isna(value) is True:
        return "–"
    return number(float(value)) if isinstance(value, float | np.floating) else str(value)


def largest(scores: np.ndarray, k: int) -> list[int]:
    """The places of the `k` scores of largest magnitude, leaving out those that are NaN."""
    return np.argsort(-np.abs(scores), kind="stable")[: min(k, int(np.isfinite(scores).sum()))].tolist()


def largest_magnitude(scores: np.ndarray) -> float:
    """What to divide scores by for a shade or a length; never 0."""
    return float(np.abs(scores[np.isfinite(scores)]).max(initial=0)) or 1.0


def number(value: float, sign: str = "") -> str:
    """Three significant digits, or more where that saves an exponent."""
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e15 else f"{value:{sign}.3g}"


def number_beside(scores: np.ndarray, value: float, sign: str = "") -> str:
    """The value with the decimals that suit the scores."""
    decimals = max(0, _DIGITS - 1 - math.floor(math.log10(largest_magnitude(scores))))
    return f"{value:{sign}z,.{decimals}f}" if decimals <= _MOST_DECIMALS else number(value, sign)


def omitted(scores: np.ndarray, n_shown: int) -> str:
    """A sentence on the scores beyond the `n_shown` largest, or "" if there are none."""
    rest = np.delete(scores, largest(scores, n_shown))
    if not len(rest):
        return ""
    count = "1 more feature is" if len(rest) == 1 else f"{len(rest):,} more features are"
    total = "" if np.isnan(rest).all() else f" ({number_beside(scores, np.nansum(rest), '+')} in all)"
    return f"{count} not shown{total}."


def score_table(columns: Mapping[str, Sequence[str]], scores: np.ndarray, stderr: np.ndarray | None, k: int) -> Markup:
    """The `k` scores of largest magnitude with bars, after `columns` of text that wrap on a narrow page."""
    errors = stderr if stderr is not None and (stderr > 0).any() else None
    scale = largest_magnitude(scores)
    rows = [
        {
            "texts": [texts[j] for texts in columns.values()],
            "score": number_beside(scores, scores[j], "+"),
            "error": None if errors is None else number_beside(scores, Z_95 * errors[j]),
            "share": scores[j] / scale,
            "colour": _colour(scores[j]),
        }
        for j in largest(scores, k)
    ]
    return render("scores.html", titles=columns, rows=rows, has_errors=errors is not None, note=omitted(scores, k))


class Shade(NamedTuple):
    """How one piece of a text is drawn."""

    text: str
    score: float
    colour: str
    opacity: float
    #: Whether even the sign of the score is uncertain.
    is_unsure: bool


def shaded(names: Sequence[str], scores: np.ndarray, stderr: np.ndarray | None) -> list[Shade]:
    """Each feature shaded by its score, all on one scale."""
    opacities = _STRONGEST_SHADE * np.abs(np.nan_to_num(scores)) / largest_magnitude(scores)
    unsure = np.zeros(len(scores), bool) if stderr is None else np.abs(scores) < Z_95 * stderr
    return [
        Shade(name, score, _colour(score), opacity, is_unsure)
        for name, score, opacity, is_unsure in zip(names, scores, opacities, unsure, strict=True)
    ]


def scored(pieces: Sequence[Shade], gaps: Sequence[str]) -> Markup:
    """A text from its `shaded` features, and the gaps before, between and after them."""
    return render("shaded_text.html", pieces=pieces, gaps=gaps)


def _colour(score: float) -> str:
    return ",".join(map(str, AGAINST if score < 0 else FOR))
