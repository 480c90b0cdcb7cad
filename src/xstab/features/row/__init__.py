"""Table rows: columns as features, removed by putting a background's values in their place."""

from xstab.features.row.background import Background, as_background, capped
from xstab.features.row.columns import Columns, Rows
from xstab.features.row.groups import Groups
from xstab.features.row.noise import GaussianNoise
from xstab.tables import frame_of as _frame_of


def frame_of(columns: list, like: object) -> object:  # Kept until its caller uses xstab.tables.frame_of.
    return _frame_of(columns, like.columns)  # type: ignore[attr-defined]


__all__ = ["Background", "Columns", "GaussianNoise", "Groups", "Rows", "as_background", "capped"]
