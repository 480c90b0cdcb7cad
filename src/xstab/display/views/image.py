"""An image, with its segments tinted by score. Pillow comes with matplotlib, and is imported only to draw."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from xstab.display import html, plots
from xstab.display.views.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
        return (
            f'<p class="pictures"><img alt="The image" src="data:image/jpeg;base64,{html.escape(self.picture)}"> '
            f'<img alt="Its segments, tinted by score" src="data:image/jpeg;base64,{tinted}"></p>'
        )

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
        """The picture in pale grey, so that its own colours are not taken for scores, under the tints."""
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
