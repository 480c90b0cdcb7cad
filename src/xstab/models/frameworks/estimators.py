"""scikit-learn's estimators, and any others that follow its conventions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xstab._checks import is_from
from xstab.models.answers import WIDE_BATCH
from xstab.models.frameworks.request import Request
from xstab.models.predictor import Origin, Predictor
from xstab.models.tasks import Regression


def wrap(request: Request) -> Predictor | None:
    from sklearn.base import is_regressor

    model, owner = request.model, request.owner
    regressor = is_from(owner, "sklearn") and is_regressor(owner)
    function = getattr(model, "predict" if regressor else "predict_proba", model)
    if not callable(function) or not (function is not model or hasattr(owner, "fit") or hasattr(owner, "classes_")):
        return None
    if request.logits and is_from(model, "sklearn") and hasattr(model, "predict_proba"):
        raise ValueError(
            f"logits=True would apply a softmax to the probabilities of this {type(model).__name__}. "
            "Leave it out, or pass the function that returns logits."
        )
    if hasattr(owner, "feature_names_in_"):
        function = _ByName(function, owner)
    known = is_from(owner, "sklearn")
    return request.predictor(
        request.activated(function),
        Origin(owner, type(owner).__name__, False if known else None, _classes(owner)),
        batch_size=request.batch_size or (WIDE_BATCH if known else None),
        task=Regression() if regressor else None,
    )


def _classes(estimator: Any) -> list[Any] | None:
    classes = getattr(estimator, "classes_", None)
    # A multi-output estimator has a list of arrays here, and a one-class one nothing to choose between.
    if classes is None or len(classes) < 2 or np.ndim(classes[0]):
        return None
    return np.asarray(classes).tolist()


@dataclass(frozen=True)
class _ByName:
    """Hands an estimator its columns under the names, and in the order, that it was fitted on."""

    function: Callable[[Any], Any]
    estimator: Any

    def __call__(self, batch: Any) -> Any:
        names = list(getattr(self.estimator, "feature_names_in_", ()))
        if isinstance(batch, np.ndarray) and batch.shape[1] == len(names):
            batch = pd.DataFrame(batch, columns=names).infer_objects()
        elif isinstance(batch, pd.DataFrame) and list(batch.columns) != names:
            # LightGBM writes a space as an underscore, and does not check the order itself.
            given = {str(column).replace(" ", "_"): column for column in batch.columns}
            wanted = [name.replace(" ", "_") for name in names]
            if sorted(wanted) == sorted(given):
                batch = batch[[given[name] for name in wanted]]
            elif list(batch.columns) == list(range(len(names))):
                batch = batch.set_axis(names, axis=1)
            elif is_from(self.estimator, "lightgbm") and set(wanted) & set(given):
                raise ValueError(f"The model was fitted on the columns {names}; got {list(batch.columns)}. Pass those.")
        return self.function(batch)
