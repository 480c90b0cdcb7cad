"""Tables as users bring them: one conversion, for models, features, metrics and analogies."""

from xstab.tables.conversion import Table, as_table, check_same_order, rows_of

__all__ = ["Table", "as_table", "check_same_order", "rows_of"]
