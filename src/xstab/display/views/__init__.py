"""How scores are drawn on each kind of input. A view is plain data, so that a saved audit can draw its inputs."""

from xstab.display.views.image import ImageView
from xstab.display.views.row import RowView, show
from xstab.display.views.text import PairView, TextView
from xstab.display.views.view import View

__all__ = ["ImageView", "PairView", "RowView", "TextView", "View", "show"]
