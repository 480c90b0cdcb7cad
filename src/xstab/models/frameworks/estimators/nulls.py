"""An encoder that was fitted on polars knows a missing category as None. pandas holds it as NaN, another category."""

import pandas as pd

from xstab.models.batches import Batch
from xstab.models.frameworks.estimators.protocol import Estimator


def with_nulls_as_fitted(estimator: Estimator, batch: Batch) -> Batch:
    """The batch with None for NaN in those categorical columns whose encoder was fitted on None."""
    if not isinstance(batch, pd.DataFrame):
        return batch
    categorical = [name for name, dtype in batch.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    names = [name for name in _fitted_on_none(estimator) if name in categorical] if categorical else []
    if not names:
        return batch
    return batch.assign(**{name: batch[name].astype(object).where(batch[name].notna(), None) for name in names})


def _fitted_on_none(step: Estimator) -> list[str]:
    """The input columns of this step that reach an encoder with None among its categories."""
    if hasattr(step, "transformers_"):
        return [name for _, inner, _ in step.transformers_ for name in _fitted_on_none(inner)]
    if hasattr(step, "named_steps"):
        steps = list(step.named_steps.values())
        # An imputer before the encoder leaves None alone, and drops the names.
        is_unnamed = any(_knows_none(inner) and not hasattr(inner, "feature_names_in_") for inner in steps)
        return _names(step) if is_unnamed else [name for inner in steps for name in _fitted_on_none(inner)]
    return _names(step) if _knows_none(step) else []


def _knows_none(encoder: Estimator) -> bool:
    # scikit-learn sorts missing values last, and NaN after None.
    return any(len(categories) and categories[-1] is None for categories in getattr(encoder, "categories_", ()))


def _names(step: Estimator) -> list[str]:
    return list(getattr(step, "feature_names_in_", ()))
