"""The report's own HTML. Nothing in it scrolls or is clipped: on a narrow screen, a table's rows become cards."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape as escape_attribute

from xstab.display.html import escape, paragraphs
from xstab.display.words import percent

STYLE = """<style>
.xstab .review{overflow-wrap:anywhere}
.xstab .review *{print-color-adjust:exact;-webkit-print-color-adjust:exact;box-sizing:border-box}
.xstab .review h2{line-height:1.25}
.xstab .review h3{margin-top:1.7em;break-after:avoid}
.xstab .review h4{font-size:1em;margin:1em 0 .2em;break-after:avoid}
.xstab .review ol,.xstab .review ul{margin:.5em 0;padding-left:1.4em}
.xstab .review li{margin:.25em 0}
.xstab .review .fragile{border-color:#D55E00}
.xstab .review .unsettled{border-color:#E69F00}
.xstab .review .whole,.xstab .review tr,.xstab .review li{break-inside:avoid}
.xstab .review .grid{width:100%;table-layout:auto}
.xstab .review .grid th,.xstab .review .grid td{white-space:normal;overflow-wrap:normal;vertical-align:top}
.xstab .review .grid tr{background:none}
.xstab .review .grid :is(th,td):first-child{text-align:left;overflow-wrap:anywhere;min-width:7em}
.xstab .review small{opacity:.75;font-size:.85em;font-weight:400}
.xstab .review .values{opacity:.75;font-size:.8em;margin-top:0}
.xstab .review .values span{display:inline-block;max-width:100%;margin-right:1.2em}
.xstab .review .beyond{font-weight:700}
.xstab .review dl{display:grid;grid-template-columns:max-content 1fr;gap:.15em 1.4em;margin:.5em 0}
.xstab .review dt{opacity:.75;font-weight:400;float:none;width:auto}
.xstab .review dd{margin:0;float:none;width:auto}
.xstab .review .line{display:grid;grid-template-columns:11em 1fr 10.5em 10.5em;gap:0 1em;align-items:center;
 padding:.3em 0;border-bottom:1px solid #8883}
.xstab .review .line.ranked{grid-template-columns:16em 1fr 6.5em 8em;padding:.1em 0}
.xstab .review .line>:nth-child(n+3){text-align:right;font-variant-numeric:tabular-nums}
.xstab .review .line svg{display:block;width:100%;height:20px;overflow:visible}
.xstab .review .head{opacity:.75;align-items:end}
.xstab .review .head>*{font-size:.85em}
.xstab .review .columns{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(19em,100%),1fr));gap:0 2em}
.xstab .review .columns.two{grid-template-columns:repeat(auto-fit,minmax(min(19em,100%),1fr))}
.xstab .review .codes li{margin:0;border-bottom:1px solid #8883}
.xstab .review .codes{margin:.2em 0 .6em;padding-left:1.8em}
.xstab .review .codes div{display:flex;justify-content:space-between;gap:1em}
.xstab .review .codes div>:last-child{white-space:nowrap;font-variant-numeric:tabular-nums}
.xstab .review mark{background:#E69F0044;color:inherit;border-radius:3px;padding:0 .3em;font-size:.85em;
 white-space:nowrap}
@media screen and (max-width:700px){
.xstab .review h2{font-size:1.2em}
.xstab .review .line{grid-template-columns:1fr 1fr}
.xstab .review .line>:nth-child(-n+2){grid-column:1/-1}
.xstab .review .line>:nth-child(3){text-align:left}
.xstab .review .line.ranked{grid-template-columns:1fr 4.5em 6.5em}
.xstab .review .line.ranked>:nth-child(2){grid-column:auto}
.xstab .review .line.ranked>:nth-child(3){text-align:right}
.xstab .review .line.head:not(.ranked)>:first-child{display:none}
.xstab .review dl{display:block}
.xstab .review dt{font-size:.85em;margin-top:.4em}
.xstab .review .grid thead{display:none}
.xstab .review .grid tr{display:block;padding:.4em 0;border-bottom:1px solid #8885}
.xstab .review .grid td{display:flex;justify-content:space-between;gap:1em;border:0;padding:0}
.xstab .review .grid td:first-child{font-weight:600}
.xstab .review .grid td+td::before{content:attr(data-name);opacity:.75;text-align:left;overflow-wrap:anywhere}
}
</style>"""


class Html(str):
    """Markup, as opposed to text that must be escaped."""


def tag(name: str, *children: object, kind: str = "") -> Html:
    attribute = f' class="{kind}"' if kind else ""
    return Html(f"<{name}{attribute}>{join(children)}</{name}>")


def join(children: Iterable[object]) -> Html:
    return Html("".join(child if isinstance(child, Html) else escape(child) for child in children))


def section(title: str, *children: object) -> Html:
    """A heading and its content, or nothing if there is none."""
    content = join(children)
    return join([tag("h3", title), content]) if content else Html()


def note(text: str) -> Html:
    return Html(paragraphs([text], "note"))


def items(name: str, texts: Sequence[object]) -> Html:
    return tag(name, *(tag("li", text) for text in texts)) if texts else Html()


def with_interval(
    value: float, low: float, high: float, show: Callable[[float], str] = percent, *, bold: bool = False
) -> Html:
    interval = f"({show(low)} to {show(high)})".replace(" ", "\N{NO-BREAK SPACE}")
    return tag(
        "span",
        show(value),
        " ",
        tag("small", interval) if show(low) != show(high) else "",
        kind="beyond" if bold else "",
    )


def table(columns: Mapping[str, Iterable[object]]) -> Html:
    """The first column names the rows."""
    rows = [
        tag("tr", *(_cell(name, value) for name, value in zip(columns, row, strict=True)))
        for row in zip(*columns.values(), strict=True)
    ]
    head = tag("thead", tag("tr", *(tag("th", name) for name in columns)))
    return tag("table", head, tag("tbody", *rows), kind="grid")


def _cell(name: str, value: object) -> Html:
    return Html(f'<td data-name="{escape_attribute(name)}">{join([value])}</td>')
