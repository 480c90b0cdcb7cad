"""An encoder that was fitted on polars knows a missing category as None, and takes pandas's NaN for another one."""

import pandas as pd

from xstab.models.batches import Batch
from xstab.models.frameworks.estimators.protocol import Estimator


def with_nulls_as_fitted(estimator: Estimator, batch: Batch) -> Batch:
    """The batch with None for NaN wherever the encoder was fitted on None, and the dtype cannot hold it."""
    if not isinstance(batch, pd.DataFrame):
        return batch
    columns = {name: batch[name] for name in _fitted_on_none(estimator, []) if name in batch}
    changed = {
        name: column.astype(object).where(column.notna(), None)
        for name, column in columns.items()
        if column.dtype != object and column.hasnans
    }
    return batch.assign(**changed) if changed else batch


def _fitted_on_none(step: Estimator, outer_names: list[str]) -> list[str]:
    """The step's input columns that have None among their categories. After an imputer, they have `outer_names`."""
    names = list(getattr(step, "feature_names_in_", outer_names))
    if hasattr(step, "transformers_"):
        return [name for _, inner, _ in step.transformers_ for name in _fitted_on_none(inner, [])]
    if hasattr(step, "named_steps"):
        return [name for inner in step.named_steps.values() for name in _fitted_on_none(inner, names)]
    categories = getattr(step, "categories_", ())
    if len(categories) != len(names):
        return []
    # scikit-learn sorts missing values last, and NaN after None.
    return [name for name, known in zip(names, categories, strict=True) if len(known) and known[-1] is None]
