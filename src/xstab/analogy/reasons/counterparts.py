"""Which of the rows with the other outcome are tried as c."""

from collections.abc import Iterator

import numpy as np

from xstab.analogy.reasons.deciding import Swap, Swapper

# The first round tries the rows most like the query, since a reader accepts those best. It adds a few whose values
# promise a reason in one column, or in two.
_NEAREST = 24
_PROMISING_AT_FIRST = 8
# If that gives no general reason, the second tries those that promise most in all the columns allowed, and others
# near and far.
_PROMISING_AT_LAST = 80
_SPREAD = 60
# The effect of a column is measured at this many of its values, and interpolated between them.
_VALUES_PROBED = 16


def rounds_of(rows: np.ndarray, swapper: Swapper, query: int, max_columns: int) -> Iterator[np.ndarray]:
    """The rows to try in each round. `rows` come nearest first."""
    if len(rows) <= _NEAREST:
        yield rows
        return
    promise = _promise(rows, swapper, query)[:, :max_columns]
    few = [_highest(gains, _PROMISING_AT_FIRST) for gains in promise.T[:2]]
    first = np.unique(np.concatenate([np.arange(_NEAREST), *few]))
    yield rows[first]
    spread = np.linspace(0, len(rows) - 1, _SPREAD).astype(int)
    yield rows[np.setdiff1d(np.concatenate([_highest(promise[:, -1], _PROMISING_AT_LAST), spread]), first)]


def _promise(rows: np.ndarray, swapper: Swapper, query: int) -> np.ndarray:
    """How far each row's best one, two, three ... values would move the query, if their effects added up."""
    places = swapper.bank.places
    probes = {f: _spanning(rows, places[rows, f]) for f in swapper.columns}
    swaps = [Swap(query, donor, (f,)) for f, donors in probes.items() for donor in donors.tolist()]
    unchanged, *leans = swapper.leans([Swap(query, query, ()), *swaps])
    moves = dict(zip(swaps, np.subtract(leans, unchanged), strict=True))
    gains = np.zeros((len(rows), max(len(probes), 1)), np.float32)
    for j, (f, donors) in enumerate(probes.items()):
        measured = [moves[Swap(query, donor, (f,))] for donor in donors.tolist()]
        gains[:, j] = np.interp(places[rows, f], places[donors, f], measured)
    return -np.sort(-gains, axis=1).cumsum(axis=1)


def _spanning(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Rows with different values, from the lowest to the highest."""
    first = np.unique(values, return_index=True)[1]
    return rows[first[np.unique(np.linspace(0, len(first) - 1, _VALUES_PROBED).round().astype(int))]]


def _highest(gains: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-gains, kind="stable")[:count]
