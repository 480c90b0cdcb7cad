"""A model as xstab asks it. Each job is a part of its own, and `Predictor` puts them together."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np

from xstab._types import Label, Model
from xstab.models.answers import FromFunction, FromPredictor, ModelFunction, Transform
from xstab.models.batches import Batch, as_batch, is_table
from xstab.models.columns import Columns
from xstab.models.meter import Meter, Seen, Tally
from xstab.models.tasks import Task

__all__ = ["Origin", "Predictor", "Seen"]

Value = TypeVar("Value")


@dataclass(frozen=True)
class Origin:
    """What is known of the model behind a function."""

    #: The user's own fitted object.
    estimator: Model | None = None
    description: str | None = None
    #: Whether a query is slow, if the kind of model says so.
    is_costly: bool | None = None
    class_names: Sequence[Label] | None = None


class _Forwarded(Generic[Value]):
    """An attribute that one of the predictor's parts holds."""

    def __init__(self, part: str, name: str) -> None:
        self._part = attrgetter(part)
        self._name = name

    def __get__(self, predictor: Predictor | None, owner: type | None = None) -> Value:
        return self if predictor is None else getattr(self._part(predictor), self._name)  # type: ignore[return-value]

    def __set__(self, predictor: Predictor, value: Value) -> None:
        setattr(self._part(predictor), self._name, value)


class Predictor:
    """A callable from a batch to an ``(n, outputs)`` array, which threads may share. Make one with `as_predictor`.

    Parameters
    ----------
    function : callable
        From a batch to the model's outputs.
    batch_size : int, optional
        The most inputs in one call.
    class_names : sequence, optional
        One name a column.
    bounded : bool
        Refuse outputs beyond the task's range.
    task : Task, optional
        What the outputs mean. The default is classification.
    origin : Origin, optional
        What is known of the model behind the function.
    counts_for : sequence of Predictor
        For a wrapper: the predictors whose model `function` runs, and whose counts its queries add to.
    transform : callable, optional
        For a wrapper: ``(batch, outputs) -> outputs``, applied to the answers of `function`, itself a predictor.

    Attributes
    ----------
    n_queries : int
        How many inputs the model has really evaluated.
    class_names : tuple or None
        The model's label for each column.
    is_random : bool
        Whether the model was seen to give two answers for one input. Nothing is cached from then on. Set it to True
        for a model that you know to sample.
    task : Task
        What the outputs mean.

    Examples
    --------
    >>> model = Predictor(lambda texts: [0.75] * len(texts), class_names=["no", "yes"])
    >>> with model.counting() as spent:
    ...     model(["a", "b", "a"]).tolist()
    [[0.25, 0.75], [0.25, 0.75], [0.25, 0.75]]
    >>> spent.n_queries
    2
    """

    function = _Forwarded[ModelFunction]("_answers", "function")
    batch_size = _Forwarded[int | None]("_answers", "batch_size")
    is_random = _Forwarded[bool]("_answers", "is_random")
    n_queries = _Forwarded[int]("_meter", "n_queries")
    class_names = _Forwarded[tuple[Label, ...] | None]("columns", "names")
    bounded = _Forwarded[bool]("columns", "bounded")
    task = _Forwarded[Task]("columns", "task")

    def __init__(
        self,
        function: ModelFunction,
        *,
        batch_size: int | None = None,
        class_names: Sequence[Label] | None = None,
        bounded: bool = True,
        task: Task | None = None,
        origin: Origin | None = None,
        counts_for: Sequence[Predictor] = (),
        transform: Transform | None = None,
    ) -> None:
        self.origin = origin or Origin()
        self.columns = Columns(task, class_names, self.origin.class_names, bounded)
        self._meter = Meter([wrapped.count for wrapped in counts_for])
        self._answers: FromFunction | FromPredictor
        if transform is None:
            self._answers = FromFunction(function, batch_size, self.columns, self.count)
        elif isinstance(function, Predictor):
            self._answers = FromPredictor(function, transform, batch_size, self.columns, self.count)
        else:
            raise TypeError("transform applies to a Predictor's answers. Pass as_predictor(function).")

    def __call__(self, inputs: object) -> np.ndarray:
        batch = as_batch(inputs)
        if len(batch) == 0:
            return np.empty((0, self.columns.count or 0))
        answers = self._answers(batch)
        self._meter.show(answers)
        return answers

    def __repr__(self) -> str:
        what = f"class_names={self.class_names}" if self.task.has_classes else f"task={self.task.name!r}"
        return f"{type(self).__name__}({what}, n_queries={self.n_queries})"

    def predict_proba(self, inputs: object) -> np.ndarray:
        """The same as calling it."""
        return self(inputs)

    @property
    def mask_token(self) -> str | None:
        """The tokenizer's mask token, if the model has one."""
        return getattr(self.function, "mask_token", None)

    @property
    def special_tokens(self) -> tuple[str, ...]:
        """The tokenizer's own markers, which are never features."""
        return getattr(self.function, "special_tokens", ())

    @property
    def estimator(self) -> Model | None:
        """The user's own fitted object, if xstab was given one."""
        return self.origin.estimator

    @property
    def description(self) -> str:
        """The model in a few words, for reports."""
        return self.origin.description or getattr(self.function, "__name__", type(self.function).__name__)

    def is_costly(self, batch: Batch) -> bool:
        """Whether queries such as `batch` are slow. It goes by kind, never by a clock, so that results repeat."""
        return not is_table(batch) if self.origin.is_costly is None else self.origin.is_costly

    def forget(self) -> None:
        """Empty the cache. Call it after changing the model."""
        self._answers.forget()

    def count(self, n_queries: int) -> None:
        """Add queries that reached the model by another way."""
        self._meter.count(n_queries)

    def counting(self) -> AbstractContextManager[Tally]:
        """Count this thread's queries inside the block, those through wrappers included, in ``.n_queries``."""
        return self._meter.observed_by(Tally())

    def watching(self) -> AbstractContextManager[Seen]:
        """Keep track of the answers that this thread gets inside the block."""
        # A regression may well return 0 and 1, and sampled labels average out to probabilities.
        return self._meter.observed_by(Seen(minds_hard_labels=self.task.has_classes and not self.is_random))

    def verify(self, inputs: Batch, *, thorough: bool = False) -> None:
        """Spend a query on what a cache would hide: a model that is random, or was refitted.

        The first of `inputs` is asked twice. If its answer is a hard label, 12 of them are asked twice, and with
        `thorough` up to 64, whatever the answer. Inputs with features removed serve best.
        """
        self._answers.verify(inputs, thorough)

    def label_index(self, label: Label, probabilities: np.ndarray) -> int:
        """The column of `label`: a column index, a name, or None for the predicted class or the only output."""
        return self.task.target(label, probabilities, self.class_names)

    def own_column(self, column: int) -> int:
        """Where a column stands in the outputs of `estimator` and `function`. Only `matching` moves columns."""
        return column

    def matching(self, clean: Predictor) -> Predictor:
        """This model with the columns of `clean`, matched by name. Other classes are refused, once they are known."""
        from xstab.models.matching import matched

        return matched(self, clean)
