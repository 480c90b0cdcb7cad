"""The rows' classes, scores or amounts, as users pass them."""

import numpy as np
import pandas as pd

from xstab._utils.tables import as_table, check_same_order, is_frame


def one_per_row(values: object, name: str, index: pd.Index) -> pd.Series:
    """Labels or scores as a Series, checked to go with the rows of a table by position."""
    if np.isscalar(values):
        raise ValueError(f"{name} needs one value for each of {len(index)} rows; got {values!r}. Pass the values.")
    flat = _flattened(values, name)
    if flat.shape != (len(index),):
        raise ValueError(f"{name} needs one value for each of {len(index)} rows; got shape {flat.shape}.")
    check_same_order(flat, name, index)
    series = pd.Series(flat)
    if series.isna().any():
        raise ValueError(f"{name} is missing at position {series.isna().argmax()}. Drop those rows.")
    return series


def as_scores(values: object, name: str, index: pd.Index) -> np.ndarray:
    """One number a row. An ordered Categorical counts by its order."""
    series = one_per_row(values, name, index)
    if getattr(series.dtype, "ordered", False):
        series = series.cat.codes
    try:
        return series.to_numpy(dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers or an ordered Categorical; got {series.iloc[0]!r}.") from error


def _flattened(values: object, name: str) -> pd.Series | pd.Categorical | np.ndarray:
    """A table of one column becomes that column. Any other shape is left for the caller to refuse."""
    if is_frame(values):
        frame = pd.DataFrame(as_table(values, name))
        return frame.iloc[:, 0] if frame.shape[1] == 1 else frame.to_numpy()
    if isinstance(values, pd.Series | pd.Categorical):
        return values
    listed = values.tolist() if hasattr(values, "tolist") else list(values)  # type: ignore[call-overload]
    array = np.array(listed, dtype=object)
    return array[:, 0] if array.shape[1:] == (1,) else array
