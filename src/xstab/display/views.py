"""How scores are drawn on each kind of input. A view is plain data, so that a saved audit can draw its inputs."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd
from markupsafe import Markup

from xstab.display import html, plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class View:
    """Draws scores on an input. A subclass adds fields that JSON can hold: strings, numbers and tuples of them."""

    names: tuple[str, ...]

    #: Whether `html` prints the scores as numbers, so that no table need follow it.
    lists_scores: ClassVar[bool] = True
    #: Whether `plot` draws the input itself, rather than bars.
    has_picture: ClassVar[bool] = False
    _by_name: ClassVar[dict[str, type[View]]] = {}

    def __init_subclass__(cls) -> None:
        View._by_name[cls.__name__] = cls

    @property
    def labels(self) -> tuple[str, ...]:
        """What to call each feature in a plot or a sentence, such as "age = 31"."""
        return self.names

    def short_labels(self, width: int) -> list[str]:
        """The labels, each on one line of at most `width` characters."""
        return [plots.one_line(label, width) for label in self.labels]

    def take(self, order: np.ndarray) -> Self:
        """The view for scores in another order."""
        return replace(self, names=tuple(self.names[j] for j in order.tolist()))

    def html(self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 10) -> str:
        """The scores on the input. Where that is a table, it lists the `k` of largest magnitude."""
        return html.score_table({"feature": self.names}, scores, stderr, k)

    def legend(self, target: str) -> str:
        """How to read `html`, for scores that explain `target`."""
        return f"Blue speaks for {target}, orange against it."

    def plot(
        self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 15, ax: Axes | None = None
    ) -> Axes:
        """Bars for the `k` scores of largest magnitude, with 95% intervals."""
        shown = html.largest(scores, k)
        errors = np.zeros(len(scores)) if stderr is None else html.Z_95 * stderr
        labels = self.short_labels(plots.LABEL_WIDTH)
        return plots.score_bars([labels[j] for j in shown], scores[shown], errors[shown], ax)

    def to_plain(self) -> dict[str, object]:
        """The view as JSON data."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        plain = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
        return {"kind": type(self).__name__, **plain}

    @staticmethod
    def from_plain(plain: Mapping[str, object]) -> View:
        """The view that `to_plain` described, or the default one if its class is not loaded."""
        kind = View._by_name.get(str(plain["kind"]), View)
        values = {field.name: plain[field.name] for field in fields(kind) if field.name in plain}
        frozen: dict = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
        return kind(**frozen)


# Large enough to recognise, and small enough to keep one for each input of an audit.
_LONGEST_SIDE = 320
# The picture must stay visible under the strongest tint.
_OPACITY = 0.7


@dataclass(frozen=True)
class ImageView(View):
    """A small copy of the `picture`, and the number of each pixel's segment, both as image files in base 64."""

    picture: str
    segments: str

    lists_scores: ClassVar[bool] = False
    has_picture: ClassVar[bool] = True

    @classmethod
    def of(cls, names: tuple[str, ...], pixels: np.ndarray, segments: np.ndarray) -> Self:
        """The view of RGB `pixels` from 0 to 255."""
        from PIL import Image

        zoom = _LONGEST_SIDE / max(segments.shape)
        height, width = (max(1, round(zoom * side)) for side in segments.shape)
        smoothing = Image.Resampling.LANCZOS if zoom < 1 else Image.Resampling.NEAREST
        picture = Image.fromarray(pixels).resize((width, height), smoothing)
        numbers = Image.fromarray(segments.astype(np.int32)).resize((width, height), Image.Resampling.NEAREST)
        return cls(names, _encoded(np.asarray(picture), "JPEG"), _encoded(np.asarray(numbers, np.uint16), "PNG"))

    def html(self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 10) -> str:
        tinted = _encoded(self._tinted(scores), "JPEG")
        return html.render("image.html", picture=self.picture, tinted=tinted)

    def plot(
        self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 15, ax: Axes | None = None
    ) -> Axes:
        """The tinted image, with the numbers of the `k` segments of largest magnitude."""
        from matplotlib.cm import ScalarMappable
        from matplotlib.colors import LinearSegmentedColormap, Normalize
        from matplotlib.patheffects import withStroke

        ax = plots.axes(ax, (6.4, 5.2))
        ax.imshow(self._tinted(scores))
        segments = _decoded(self.segments)
        outline = [withStroke(linewidth=2, foreground="white")]
        for j in html.largest(scores, k):
            rows, columns = np.nonzero(segments == j)
            if len(rows):
                place = np.median(columns), np.median(rows)
                ax.text(*place, str(j), ha="center", va="center", color="black", size=8, path_effects=outline)
        ax.set(xticks=[], yticks=[])
        colours = np.array([html.AGAINST, (255, 255, 255), html.FOR]) / 255
        limit = html.largest_magnitude(scores)
        scale = ScalarMappable(Normalize(-limit, limit), LinearSegmentedColormap.from_list("scores", colours))
        ax.figure.colorbar(scale, ax=ax, shrink=0.7)
        return ax

    def _tinted(self, scores: np.ndarray) -> np.ndarray:
        """The picture in pale grey, so that its colours are not taken for scores, under the tints."""
        segments = _decoded(self.segments)
        grey = (_decoded(self.picture).mean(axis=2, keepdims=True) * 2 + 255) / 3
        opacity = _OPACITY * np.abs(np.nan_to_num(scores))[segments, None] / html.largest_magnitude(scores)
        colours = np.where(scores[:, None] < 0, html.AGAINST, html.FOR)[segments]
        tinted = (1 - opacity) * grey + opacity * colours
        tinted[:-1][segments[:-1] != segments[1:]] = 255
        tinted[:, :-1][segments[:, :-1] != segments[:, 1:]] = 255
        return tinted.round().astype(np.uint8)


def _encoded(pixels: np.ndarray, file_format: str) -> str:
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, quality=90)
    return base64.b64encode(buffer.getvalue()).decode()


def _decoded(text: str) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text)), formats=("JPEG", "PNG")))


# A longer value, such as a free text, would crowd out the scores.
_VALUE_WIDTH = 80
# From here on, four significant digits would need an exponent.
_LARGE = 1000
_HUGE = 1e15


@dataclass(frozen=True)
class RowView(View):
    """Columns with their `values`, as text."""

    values: tuple[str, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{name} = {value}" for name, value in zip(self.names, self.values, strict=True))

    def short_labels(self, width: int) -> list[str]:
        """A long name gives way, so that the value still shows."""
        labels = []
        for name, value in zip(self.names, self.values, strict=True):
            ending = f" = {value}"
            short_name = plots.one_line(name, max(width - len(ending), width // 2))
            labels.append(plots.one_line(short_name + ending, width))
        return labels

    def take(self, order: np.ndarray) -> Self:
        return replace(super().take(order), values=tuple(self.values[j] for j in order.tolist()))

    def html(self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 10) -> str:
        return html.score_table({"feature": self.names, "value": self.values}, scores, stderr, k)


def show(value: object) -> str:
    """A cell as a person would write it."""
    if pd.isna(value) is True:
        return "missing"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if _LARGE <= abs(float(value)) < _HUGE else f"{value:.4g}"
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return str(value.date())
    text = str(value)
    return text if len(text) <= _VALUE_WIDTH else text[: _VALUE_WIDTH - 1] + "…"


@dataclass(frozen=True)
class TextView(View):
    """Pieces of a text, with the `gaps` before, between and after them."""

    gaps: tuple[str, ...]

    lists_scores: ClassVar[bool] = False

    @classmethod
    def of(cls, text: str, spans: np.ndarray) -> Self:
        """The view of a text whose pieces are at `spans`."""
        return cls(tuple(text[start:end] for start, end in spans.tolist()), tuple(gaps_around(text, spans)))

    def html(self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 10) -> str:
        return html.scored(html.shaded(self.names, scores, stderr), self.gaps)

    def legend(self, target: str) -> str:
        return (
            f"Blue speaks for {target}, orange italics against it. "
            "A dashed outline means that even the sign is uncertain."
        )


@dataclass(frozen=True)
class PairView(TextView):
    """Two texts under their `titles`. They stand on a line each, and the first has `boundary` characters."""

    titles: tuple[str, ...]
    boundary: int

    @property
    def labels(self) -> tuple[str, ...]:
        n_first, _ = self._line_break()
        if n_first in (0, len(self.names)):
            return self.names
        first, second = self.titles
        return tuple(f"{first if j < n_first else second}: {name}" for j, name in enumerate(self.names))

    def html(self, scores: np.ndarray, stderr: np.ndarray | None = None, *, k: int = 10) -> str:
        n_first, at = self._line_break()
        gap = self.gaps[n_first]
        gaps = (*self.gaps[:n_first], gap[:at]), (gap[at + 1 :], *self.gaps[n_first + 1 :])
        words = html.shaded(self.names, scores, stderr)
        texts = map(html.scored, (words[:n_first], words[n_first:]), gaps)
        titles = (html.paragraphs([title], "note side") for title in self.titles)
        return Markup().join(title + text for title, text in zip(titles, texts, strict=True))

    def _line_break(self) -> tuple[int, int]:
        """The gap in which the first text ends, and how far into it."""
        position = self.boundary
        for j, name in enumerate(self.names):
            if position <= len(self.gaps[j]):
                return j, position
            position -= len(self.gaps[j]) + len(name)
        return len(self.names), position


def gaps_around(text: str, spans: np.ndarray) -> list[str]:
    """What stands before, between and after the spans."""
    edges = [0, *spans.ravel().tolist(), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
