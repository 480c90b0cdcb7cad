"""HTML fragments. Users' text enters only through `escape`.

A view sets no text or background colour: it inherits the page's, and so suits light and dark themes alike.
"""

import html
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

#: Standard errors on either side of a 95% interval.
Z_95 = 1.96
#: The colours of positive and negative scores, as red, green and blue.
FOR = (30, 130, 220)
AGAINST = (213, 94, 0)
# Text must stay legible on the strongest shade, in light and dark themes.
_STRONGEST_SHADE = 0.65
# A cell this short, such as a number, is never broken over two lines.
_UNBROKEN_CELL = 10
# Of the largest score. Smaller ones get as many decimals, so that a column lines up.
_DIGITS = 4
# Beyond this, an exponent is easier to read.
_MOST_DECIMALS = 8

_STYLE = """<style>
.xstab{font-family:system-ui,sans-serif;line-height:1.5;max-width:62em;overflow-wrap:break-word}
.xstab h2{font-size:1.45em;margin:.2em 0}
.xstab h3{font-size:1.1em;margin:1.3em 0 .4em}
.xstab p{margin:.45em 0}
.xstab .scroll{overflow-x:auto}
.xstab table{border-collapse:collapse;font-size:.9em;margin:.5em 0;font-variant-numeric:tabular-nums}
.xstab th,.xstab td{border:0;border-bottom:1px solid #8885;padding:.2em .7em;text-align:right;white-space:nowrap}
.xstab .note{opacity:.75;font-size:.9em}
.xstab .verdict{border-left:5px solid #0072B2;background:#8881;padding:.5em 1em}
.xstab .scored{white-space:pre-wrap;line-height:1.9;overflow-wrap:anywhere}
.xstab .side{margin-bottom:-.4em}
.xstab .score{border-radius:3px;padding:.1em .15em}
.xstab .against{font-style:italic}
.xstab .unsure{outline:1px dashed currentColor;outline-offset:-1px}
.xstab .scores th,.xstab .scores td{padding:.2em .4em}
.xstab .scores .name{text-align:left;white-space:normal;overflow-wrap:anywhere}
.xstab .scores .short{white-space:nowrap}
.xstab .scores .bar{width:min(9em,10vw);min-width:2em}
.xstab .bar div{height:.8em}
.xstab .bar div,.xstab .score{print-color-adjust:exact;-webkit-print-color-adjust:exact}
.xstab svg,.xstab img{max-width:100%;height:auto}
</style>"""


def escape(text: object) -> str:
    # A notebook would typeset whatever stands between two dollar signs of one text node.
    return html.escape(str(text)).replace("$", "<span>$</span>")


def view(*parts: str) -> str:
    """Wrap fragments of HTML as one notebook view."""
    return f'{_STYLE}<div class="xstab tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def page(title: str, body: str) -> str:
    """A self-contained document that follows the reader's light or dark setting."""
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{html.escape(title)}</title></head>'
        f'<body style="max-width:62em;margin:1.5em auto;padding:0 1em">{body}</body></html>'
    )


def paragraphs(texts: Iterable[object], kind: str = "") -> str:
    return "".join(f'<p class="{kind}">{escape(text)}</p>' for text in texts)


def table(frame: pd.DataFrame, *, index: bool = False) -> str:
    body = frame.to_html(index=index, border=0, na_rep="–", float_format="{:.3g}".format)
    return f'<div class="scroll">{body}</div>'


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


def score_table(columns: Mapping[str, Sequence[str]], scores: np.ndarray, stderr: np.ndarray | None, k: int) -> str:
    """The `k` scores of largest magnitude with bars, after `columns` of text that wrap on a narrow page."""
    errors = stderr if stderr is not None and (stderr > 0).any() else None
    head = [f'<th class="name short">{escape(title)}</th>' for title in columns]
    head.append("<th>score</th>" if errors is None else "<th>score</th><th>± 95%</th>")
    rows = [f"<tr>{''.join(head)}<th></th></tr>"]
    scale = largest_magnitude(scores)
    for j in largest(scores, k):
        cells = [_text_cell(texts[j]) for texts in columns.values()]
        cells.append(f"<td>{number_beside(scores, scores[j], '+')}</td>")
        if errors is not None:
            cells.append(f"<td>{number_beside(scores, Z_95 * errors[j])}</td>")
        rows.append(f"<tr>{''.join(cells)}{_bar(scores[j] / scale)}</tr>")
    note = paragraphs(filter(None, [omitted(scores, k)]), "note")
    return f'<table class="scores">{"".join(rows)}</table>{note}'


def shaded(names: Sequence[str], scores: np.ndarray, stderr: np.ndarray | None) -> list[str]:
    """Each feature shaded by its score, all on one scale."""
    scale = largest_magnitude(scores)
    unsure = np.zeros(len(scores), bool) if stderr is None else np.abs(scores) < Z_95 * stderr
    spans = []
    for name, score, is_unsure in zip(names, scores, unsure, strict=True):
        classes = ["score"]
        if score < 0:
            classes.append("against")
        if is_unsure:
            classes.append("unsure")
        shade = 0 if np.isnan(score) else _STRONGEST_SHADE * abs(score) / scale
        title = "no score" if np.isnan(score) else f"{score:+.3g}"
        spans.append(
            f'<span class="{" ".join(classes)}" style="background:rgba({_colour(score)},{shade:.2f})" '
            f'title="{title}">{escape(name)}</span>'
        )
    return spans


def scored(spans: Sequence[str], gaps: Sequence[str]) -> str:
    """A text from its `shaded` features, and the gaps before, between and after them."""
    body = "".join(span + escape(gap) for span, gap in zip(spans, gaps[1:], strict=True))
    return f'<p class="scored" dir="auto">{escape(gaps[0])}{body}</p>'


def _text_cell(text: str) -> str:
    kind = "name short" if len(text) <= _UNBROKEN_CELL else "name"
    return f'<td class="{kind}">{escape(text)}</td>'


def _bar(share: float) -> str:
    """A bar from the middle of its cell, for a share from -1 to 1."""
    width = 50 * abs(share)
    left = 50 - width if share < 0 else 50
    style = f"margin-left:{left:.1f}%;width:{width:.1f}%;background:rgb({_colour(share)})"
    return f'<td class="bar"><div style="{style}"></div></td>'


def _colour(score: float) -> str:
    return ",".join(map(str, AGAINST if score < 0 else FOR))
