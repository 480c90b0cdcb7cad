"""Table rows: columns as features, removed by putting a background's values in their place."""

from xstab.features.row.background import BackgroundTable
from xstab.features.row.columns import Columns, Rows
from xstab.features.row.groups import Groups
from xstab.features.row.noise import GaussianNoise

__all__ = ["BackgroundTable", "Columns", "GaussianNoise", "Groups", "Rows"]
