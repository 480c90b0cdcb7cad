"""How scores are drawn on each kind of input. A view is plain data, so that a saved audit can draw its inputs."""

from xstab.display.views.image import ImageView
from xstab.display.views.row import RowView, show
from xstab.display.views.text import TextView
from xstab.display.views.view import View

from_plain = View.from_plain

__all__ = ["ImageView", "RowView", "TextView", "View", "from_plain", "show"]
