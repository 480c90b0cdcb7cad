"""What xstab needs to know about the meaning of a model's outputs."""

from collections.abc import Sequence
from numbers import Integral
from typing import Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from xstab._utils.checks import warn
from xstab._utils.types import Label
from xstab.models.batches import Batch

#: One name for each column of the outputs, if the model has names.
Names: TypeAlias = Sequence[Label] | None

# With no boundary to cross, a prediction has changed once it moves by this share of the predictions' spread.
_NOTABLE_MOVE = 0.25


@runtime_checkable
class Task(Protocol):
    """What a model's outputs mean. Subclass it to inherit the defaults, which suit any real numbers.

    Outputs are arrays with one row an input and one column an output. Leading axes broadcast.

    Attributes
    ----------
    name : str
        What results and saved audits call the task.
    has_classes : bool
        Whether reports may speak of classes, flips and accuracy.
    output_noun : str
        What one output is called.
    """

    name: str
    has_classes: bool = False
    output_noun: str = "prediction"

    def check(self, outputs: np.ndarray, batch: Batch) -> np.ndarray:
        """The model's finite `outputs` for `batch`, or a ValueError if they are out of range."""
        return outputs

    def complete(self, outputs: np.ndarray) -> np.ndarray:
        """The outputs, with any column that the model may leave out."""
        return outputs

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """One prediction a row: a class's column, or the first output."""
        return outputs[..., 0]

    def default_target(self, outputs_row: np.ndarray, names: Names) -> int:
        """The column to explain if the user names none."""
        if len(outputs_row) > 1:
            choices = list(names or range(len(outputs_row)))
            raise ValueError(f"The model has {len(outputs_row)} outputs. Choose one with label=, from {choices}.")
        return 0

    def target(self, label: Label, outputs_row: np.ndarray, names: Names) -> int:
        """The column of `label`, which is a column index, a name, or None for the default."""
        if label is None:
            return self.default_target(outputs_row, names)
        names = tuple(names or ())
        if isinstance(label, Integral) and not isinstance(label, bool) and 0 <= int(label) < len(outputs_row):
            column = int(label)
            if label in names and names[column] != label:
                kind = "class" if self.has_classes else "output"
                warn(
                    f"label={column} is read as a column index, which is the {kind} {names[column]!r}. "
                    f'To choose by name, write it as a string, as in label="{names[names.index(label)]}".'
                )
            return column
        for spelling in (names, tuple(map(str, names))):
            if label in spelling:
                return spelling.index(label)
        known = f"one of {list(names)}" if names else "a name given to as_predictor"
        raise ValueError(f"label must be a column index below {len(outputs_row)} or {known}; got {label!r}.")

    def changed(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """For each row, whether the prediction changed. The default measures moves against the spread of `before`."""
        units = [self.noise_unit(before[..., column]) for column in range(before.shape[-1])]
        return np.any(np.abs(after - before) > _NOTABLE_MOVE * np.array(units), axis=-1)

    def truths(self, y: Sequence[Label], names: Names, n_outputs: int) -> np.ndarray:
        """The user's true answers, one entry an input, as `correct` takes them."""
        try:
            return np.asarray(y, float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold numbers for a {self.name} model ({error}). Or leave y out.") from error

    def correct(self, outputs: np.ndarray, truths: np.ndarray) -> np.ndarray:
        """For each row, 1 if the prediction is right and 0 if not. NaN where there is no right or wrong."""
        return np.full(outputs.shape[:-1], np.nan)

    def add_noise(self, outputs: np.ndarray, noise: np.ndarray, clip: bool) -> np.ndarray:
        """The outputs with `noise` added. `clip` asks that they stay valid."""
        return outputs + noise

    def noise_unit(self, outputs: np.ndarray) -> float:
        """The unit of output noise, given the explained output on several inputs: their standard deviation."""
        spread = float(np.std(outputs)) if np.ptp(outputs) else 0.0
        # Equal predictions have no spread, but their size still gives the scale.
        return spread or float(np.abs(outputs).mean()) or 1.0

    def title(self, column: int, name: Label = None) -> str:
        """What is explained, as part of a sentence."""
        if name is not None:
            return f"the prediction of {name}"
        return f"output {column}" if column else "the prediction"

    def reordered(self, places: Sequence[int]) -> Self:
        """This task for ``outputs[:, places]``."""
        return self

    def fingerprint(self) -> tuple[object, ...]:
        """Everything that decides this task's results."""
        return (self.name, *sorted(vars(self).items()))
