"""Names for what users pass in. Each is checked where it enters, so its type is `object` rather than `Any`."""

from typing import TypeAlias

#: A function of a batch, an estimator, a pipeline or a module: whatever `as_predictor` takes.
Model: TypeAlias = object
#: One text, pair, row or image.
Input: TypeAlias = object
#: A pandas or polars frame, an array, or a list of rows.
TableLike: TypeAlias = object
#: A class or an output, by column index or by name.
Label: TypeAlias = object
#: Scores of any make: whatever `discrepancy` reads.
Attributions: TypeAlias = object
