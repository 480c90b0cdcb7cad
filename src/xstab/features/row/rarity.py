"""The rows of a table that a small sample would miss, although a model may react strongly to them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from xstab._utils.tables import Cells

# The most rows that one column's rare values, taken together, may make up.
_RARE = 0.01


def rare_rows(columns: Iterable[Cells]) -> np.ndarray:
    """The positions of the rows with a far outlier, a rare flag, a rare label or a rare gap."""
    return np.flatnonzero(np.any([_is_rare(pd.Series(cells)) for cells in columns], axis=0))


def _is_rare(column: pd.Series) -> np.ndarray:
    column = column.infer_objects()
    if not pd.api.types.is_numeric_dtype(column):
        codes, _ = pd.factorize(column.astype(str), use_na_sentinel=False)
        return _if_few(np.bincount(codes)[codes] < _RARE * len(codes))
    values = column.to_numpy(float, na_value=np.nan)
    is_known = np.isfinite(values)
    if not is_known.any():
        return is_known
    known = values[is_known]
    # By Chebyshev's inequality, at most that share lies so far out.
    is_far = np.abs(values - known.mean()) > known.std() / np.sqrt(_RARE)
    return (is_far & is_known) | _if_few(~is_known) | _if_few(is_known)


def _if_few(chosen: np.ndarray) -> np.ndarray:
    return chosen & (chosen.mean() <= _RARE)
