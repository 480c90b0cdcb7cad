"""Texts given in place of a table, which would pass for one row or for a column of labels."""

import numpy as np
import pandas as pd

from xstab._utils.checks import is_from
from xstab._utils.tables import as_table, is_frame
from xstab._utils.types import TableLike

# A few rows show what a table holds.
_ROWS_READ = 100
# Labels are seldom this many words long.
_WORDS_OF_A_TEXT = 3


def refuse_texts(X: TableLike) -> None:
    """Raise if `X` is a list of strings, or a frame whose only column holds free text."""
    if _is_list_of_strings(X) or (is_frame(X) and _is_column_of_texts(pd.DataFrame(as_table(X, "X")))):
        raise TypeError(
            "X holds texts, but analogies compare the rows of a table, column by column. Turn each text into a few "
            "columns that a reader understands, such as its length or topic, or use xstab.explain to score its words."
        )


def _is_list_of_strings(X: TableLike) -> bool:
    if isinstance(X, str):
        return True
    is_flat = isinstance(X, list | tuple | pd.Series | np.ndarray) or (is_from(X, "polars") and not is_frame(X))
    if not is_flat or getattr(X, "ndim", 1) != 1:
        return False
    first = [value for value, _ in zip(X, range(_ROWS_READ), strict=False) if value is not None]  # type: ignore[call-overload]
    return bool(first) and pd.api.types.infer_dtype(first) == "string"


def _is_column_of_texts(frame: pd.DataFrame) -> bool:
    values = frame.iloc[:_ROWS_READ, 0].dropna()
    if frame.shape[1] > 1 or pd.api.types.infer_dtype(values) != "string":
        return False
    seldom_repeated = 2 * values.nunique() > len(values)
    return bool(seldom_repeated and np.median([len(text.split()) for text in values]) >= _WORDS_OF_A_TEXT)
