"""HTML fragments. Users' text enters only through `escape`.

A view sets no text or background colour: it inherits the page's, and so suits light and dark themes alike.
"""

import html
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

_STYLE = """<style>
.xstab{font-family:system-ui,sans-serif;line-height:1.5;max-width:62em}
.xstab h2{font-size:1.45em;margin:.2em 0}
.xstab h3{font-size:1.1em;margin:1.3em 0 .4em}
.xstab p{margin:.45em 0}
.xstab .scroll{overflow-x:auto}
.xstab table{border-collapse:collapse;font-size:.9em;margin:.5em 0;font-variant-numeric:tabular-nums}
.xstab th,.xstab td{border:0;border-bottom:1px solid #8885;padding:.2em .7em;text-align:right;white-space:nowrap}
.xstab .note{opacity:.75;font-size:.9em}
.xstab .verdict{border-left:5px solid #0072B2;background:#8881;padding:.5em 1em}
.xstab .scored{white-space:pre-wrap;line-height:1.9;overflow-wrap:anywhere}
.xstab .score{border-radius:3px;padding:.1em .15em}
.xstab .against{font-style:italic}
.xstab .unsure{outline:1px dashed currentColor;outline-offset:-1px}
.xstab svg{max-width:100%;height:auto}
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


def scored(names: Sequence[str], gaps: Sequence[str], scores: np.ndarray, unsure: np.ndarray) -> str:
    """Features shaded by score, with the `len(names) + 1` gaps around them."""
    largest = np.nanmax(np.abs(scores), initial=0) or 1
    parts = [escape(gaps[0])]
    for name, gap, score, doubt in zip(names, gaps[1:], scores, unsure, strict=True):
        colour = "213,94,0" if score < 0 else "30,130,220"
        kinds = "score" + " against" * int(score < 0) + " unsure" * int(doubt)
        shade, title = (0, "no score") if np.isnan(score) else (0.65 * abs(score) / largest, f"{score:+.3g}")
        parts.append(
            f'<span class="{kinds}" style="background:rgba({colour},{shade:.2f})" '
            f'title="{title}">{escape(name)}</span>{escape(gap)}'
        )
    return f'<p class="scored" dir="auto">{"".join(parts)}</p>'
