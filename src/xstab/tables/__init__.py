"""Tables as users bring them: one conversion and one dtype cast, for models, features, metrics and analogies."""

from xstab.tables.casting import Cells, cast, cells_of, columns_of, conform, frame_of
from xstab.tables.conversion import Table, as_table, categorical_positions, check_same_order, is_frame, rows_of
from xstab.tables.pair import SIDES, Pair

__all__ = [
    "SIDES",
    "Cells",
    "Pair",
    "Table",
    "as_table",
    "cast",
    "categorical_positions",
    "cells_of",
    "check_same_order",
    "columns_of",
    "conform",
    "frame_of",
    "is_frame",
    "rows_of",
]
