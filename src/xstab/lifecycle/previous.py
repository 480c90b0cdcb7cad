"""Whether a deployed model can be kept within its successor.

An update holds the previous model, and with it whatever the new estimator was changed to rule out.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from xstab._utils.tables import Table, as_given, as_table
from xstab.display.words import quoted
from xstab.models.batches import as_batch, digests
from xstab.models.estimators import copies
from xstab.models.estimators.protocol import Estimator
from xstab.models.estimators.scikit_learn import wrapped
from xstab.models.estimators.training import Training

#: The parameters by which the libraries rule out a shape of the model. A sum keeps only those that all its terms have.
_CONSTRAINTS = (
    "monotone_constraints",
    "monotone_constraint",
    "mc",
    "monotonic_cst",
    "interaction_constraints",
    "interaction_cst",
    "positive",
)
_PROBED_ROWS = 500  # A flag that one row in a hundred has is nearly always among them.
_REMEDY = "An update would hold previous, and so undo that. Leave out previous for this version."


def check_kind(previous: Estimator, estimator: Estimator, training: Training) -> None:
    method = "predict_proba" if training.classes else "predict"
    is_same_kind = hasattr(previous, method) and copies.is_classifier(previous) == copies.is_classifier(estimator)
    if not is_same_kind or not hasattr(previous, "fit") or not copies.is_fitted(previous):
        kind = "classifier" if training.classes else "regressor"
        raise TypeError(f"previous must be a fitted {kind} with {method}; got this {type(previous).__name__}.")
    if training.classes:
        known, given = np.asarray(previous.classes_).tolist(), np.unique(np.asarray(training.y)).tolist()
        if known != given:
            raise ValueError(f"previous has the classes {known}, but y has {given}. Leave it out, or recode y.")


def check_restrictions(previous: Estimator, plain: Estimator, training: Training) -> None:
    """Refuse a `previous` that lacks a constraint of the fitted `plain`, or that uses a column which it drops."""
    rows = as_table(training.on(training.rows[:_PROBED_ROWS]).take(training.X), "X")
    *_, newest = terms_of(plain)  # The estimator may itself be a result of stabilize.
    dropped = _dropped(newest, rows, list(range(rows.shape[1])))
    wanted = _constraints(newest)
    for term in terms_of(previous):
        kept = _constraints(term)
        if lacking := [name for name, value in wanted.items() if kept.get(name) != value]:
            raise ValueError(f"The estimator has {lacking[0]}, and previous was not fitted with the same. {_REMEDY}")
        if used := sorted(set(dropped) - set(_dropped(term, rows, dropped))):
            names = [str(column) for column in pd.DataFrame(rows).columns[used]]
            raise ValueError(f"The estimator drops {quoted(names)}, which previous takes. {_REMEDY}")


def terms_of(model: Estimator) -> Iterator[Estimator]:
    """The fitted models that an average or an update is made of, behind any threshold. Any other is its one term."""
    inner = None if hasattr(model, "steps") else wrapped(model)
    members = [member for _, member in getattr(model, "summands_", ())] if inner is None else [inner]
    for member in members:
        yield from terms_of(member)
    if not members:
        yield model


def _constraints(model: Estimator) -> dict[str, object]:
    parameters = model.get_params() if hasattr(model, "get_params") else {}
    # A list and a tuple of the same numbers are one constraint.
    found = {name.rpartition("__")[2]: value for name, value in parameters.items()}
    plain = {name: np.asarray(found[name], object).tolist() for name in _CONSTRAINTS if name in found}
    return {name: value for name, value in plain.items() if value}


def _dropped(model: Estimator, rows: Table, places: list[int]) -> list[int]:
    """Those of the `places` whose columns a pipeline's steps do not pass on.

    A selector's choice is left out, since it follows the rows and not the user's wish.
    """
    steps = [step for _, step in getattr(model, "steps", ())[:-1]]
    n_fixed = next((i for i, step in enumerate(steps) if hasattr(step, "get_support")), len(steps))
    fixed = [step for step in steps[:n_fixed] if hasattr(step, "transform")]
    if not fixed:
        return []

    def passed_on(table: Table) -> np.ndarray:
        given = as_given(table)
        for step in fixed:
            given = step.transform(given)
        return digests(as_batch(given))

    clean = passed_on(rows.copy())
    varied = [j for j in places if pd.DataFrame(rows).iloc[:, j].astype(str).nunique(dropna=False) > 1]
    return [j for j in varied if np.array_equal(passed_on(_rolled(rows, j)), clean)]


def _rolled(rows: Table, place: int) -> Table:
    """A copy in which each row has its neighbour's value in one column."""
    order = np.roll(np.arange(len(rows)), 1)
    rolled = rows.copy()
    if isinstance(rolled, pd.DataFrame):
        rolled.isetitem(place, rolled.iloc[order, place].array)
    else:
        rolled[:, place] = rolled[order, place]
    return rolled
