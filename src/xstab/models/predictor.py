"""A model as xstab asks it: checked, batched, cached and counted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from xstab._utils.types import Label, Model
from xstab.models.answers import WIDE_BATCH as WIDE_BATCH
from xstab.models.answers import Count, FromFunction, Needs
from xstab.models.answers import ModelFunction as ModelFunction
from xstab.models.batches import Batch, as_batch, is_table, take
from xstab.models.outputs import OutputColumns
from xstab.models.querying import Meter, Seen, Tally
from xstab.models.tasks import Task

#: From a batch and another predictor's outputs for it, to new outputs.
Transform: TypeAlias = Callable[[Batch, np.ndarray], np.ndarray]
Value = TypeVar("Value")


@dataclass(frozen=True)
class Origin:
    """What is known of the model behind a function."""

    #: The user's fitted object.
    estimator: Model | None = None
    description: str | None = None
    #: Whether a query is slow, if the kind of model says so.
    is_costly: bool | None = None
    class_names: Sequence[Label] | None = None
    #: Whether even a single number for each input is known to be a probability.
    gives_probabilities: bool = False
    #: From a batch to the columns of the classes that the model's ``predict`` gives, or to None if it gives none.
    decide: Callable[[Batch], np.ndarray | None] | None = None
    #: From a batch to exactly what `estimator` is fed.
    feed: Callable[[Batch], object] | None = None
    #: Where each output's cluster lies, since another fit numbers its clusters in another order.
    centres: np.ndarray | None = field(default=None, compare=False)


class FromPredictor:
    """Transforms another predictor's answers. That one caches, so an answer that it holds costs no query."""

    def __init__(
        self, inner: Predictor, transform: Transform, batch_size: int | None, columns: OutputColumns, count: Count
    ) -> None:
        self.inner = inner
        self.function: ModelFunction = inner
        self.batch_size = batch_size
        self.columns = columns
        self._transform = transform
        self._count = count

    @property
    def is_random(self) -> bool:
        return self.inner.is_random

    @is_random.setter
    def is_random(self, value: bool) -> None:
        self.inner.is_random = value

    @property
    def needs(self) -> Needs:
        return self.inner._answers.needs

    @needs.setter
    def needs(self, value: Needs) -> None:
        self.inner._answers.needs = value

    def __call__(self, batch: Batch) -> np.ndarray:
        return self._transformed(self.inner, batch)

    def afresh(self, batch: Batch) -> np.ndarray:
        return self._transformed(self.inner.afresh, batch)

    def forget(self) -> None:
        self.inner.forget()

    def verify(self, inputs: Batch, thorough: bool) -> None:
        with self.inner.counting() as spent:
            self.inner.verify(inputs, thorough=thorough)
        self._count(spent.n_queries)
        self.columns.read_as(self.inner.columns)

    def _transformed(self, ask: Callable[[Batch], np.ndarray], batch: Batch) -> np.ndarray:
        with self.inner.counting() as spent:
            answers = self._transform(batch, ask(batch))
        self._count(spent.n_queries)
        self.columns.read_as(self.inner.columns)
        self.columns.names = self.columns.names or self.inner.class_names
        self.columns.count = answers.shape[1]
        return answers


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
        What the outputs mean. By default the first answer decides.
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
    #: The task that the user or the model stated, or None if it is read from the first answer.
    declared_task = _Forwarded[Task | None]("columns", "declared_task")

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
        self.columns = OutputColumns(
            task, class_names, self.origin.class_names, bounded, self.origin.gives_probabilities
        )
        self._meter = Meter([wrapped.count for wrapped in counts_for])
        self._answers: FromFunction | FromPredictor
        if transform is None:
            is_network = bool(self.origin.is_costly)
            self._answers = FromFunction(function, batch_size, self.columns, self.count, is_network=is_network)
        elif isinstance(function, Predictor):
            self._answers = FromPredictor(function, transform, batch_size, self.columns, self.count)
        else:
            raise TypeError("transform applies to a Predictor's answers. Pass as_predictor(function).")

    def __call__(self, inputs: object) -> np.ndarray:
        return self._answered(self._answers, inputs)

    def __repr__(self) -> str:
        what = f"class_names={self.class_names}" if self.task.has_classes else f"task={self.task.name!r}"
        return f"{type(self).__name__}({what}, n_queries={self.n_queries})"

    def predict_proba(self, inputs: object) -> np.ndarray:
        """The same as calling it."""
        return self(inputs)

    def afresh(self, inputs: object) -> np.ndarray:
        """The outputs without the cache, which only costs time for inputs that are sent once."""
        return self._answered(self._answers.afresh, inputs)

    def decide(self, inputs: object, outputs: np.ndarray | None = None) -> np.ndarray:
        """For each input, the column of the class that the model decides on, which need not be the most probable.

        That is the class of an estimator's ``predict``. For other models the task reads it from their `outputs`.
        """
        batch = as_batch(inputs)
        decided = self._predicted(batch, outputs)
        if decided is not None:
            return decided
        outputs = self.afresh(batch) if outputs is None else outputs
        return self.task.decide(outputs)

    def as_decided(self, inputs: object, outputs: np.ndarray) -> np.ndarray:
        """The inputs' `outputs`, made certain where the model decides on another class than the task reads there."""
        if not self.task.has_classes:
            return outputs
        decided = self.decide(inputs, outputs)
        certain = np.eye(outputs.shape[1])[decided]
        return np.where((self.task.decide(outputs) == decided)[:, None], outputs, certain)

    def targets(self, inputs: object, label: Label = None, outputs: np.ndarray | None = None) -> np.ndarray:
        """For each input, the column to explain: that of `label`, or else the decided class or the only output."""
        batch = as_batch(inputs)
        if label is not None:
            first = (self(take(batch, np.arange(1))) if outputs is None else outputs)[0]
            return np.full(len(batch), self.task.target(label, first, self.class_names))
        decided = self._predicted(batch, outputs)
        if decided is not None:
            return decided
        outputs = self(batch) if outputs is None else outputs
        return np.array([self.task.target(None, row, self.class_names) for row in outputs], int)

    def estimator_inputs(self, batch: Batch) -> object:
        """Exactly what `estimator` is fed for this batch."""
        return batch if self.origin.feed is None else self.origin.feed(batch)

    @property
    def mask_token(self) -> str | None:
        """The tokenizer's mask token, if the model has one."""
        return getattr(self.function, "mask_token", None)

    @property
    def special_tokens(self) -> tuple[str, ...]:
        """The tokenizer's markers, which are never features."""
        return getattr(self.function, "special_tokens", ())

    @property
    def estimator(self) -> Model | None:
        """The user's fitted object, if xstab was given one."""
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
        """Spend a query or two on what batches and a cache would hide.

        That is a model that is random, was refitted, or answers differently in company. The first of `inputs` is asked
        alone, and then beside the last. If its answer is a hard label, 12 of them are asked twice, and with `thorough`
        up to 64, whatever the answer. Inputs with features removed serve best.
        """
        self._answers.verify(inputs, thorough)

    def model_column(self, column: int) -> int:
        """Where a column stands in the outputs of `estimator` and `function`. Only `matching` moves columns."""
        return column

    def matching(self, clean: Predictor) -> Predictor:
        """This model with the columns of `clean`, matched by name. Other classes are refused, once they are known."""
        if self is clean:
            return self
        model = self
        if self.declared_task is None and clean.declared_task not in (None, self.task):
            # A bare function cannot say what its outputs mean.
            model = Predictor(
                self.function,
                batch_size=self.batch_size,
                class_names=self.class_names,
                bounded=self.bounded,
                task=clean.task,
                origin=self.origin,
            )
        # Only the clean model is verified, and one like it has the same needs.
        model._answers.needs = clean._answers.needs
        if model.columns.count and clean.columns.count:
            places = _places(model, clean)
            if places == sorted(places) and model.class_names == clean.class_names:
                return model
        return _Matched(model, clean)

    def _answered(self, ask: Callable[[Batch], np.ndarray], inputs: object) -> np.ndarray:
        batch = as_batch(inputs)
        if len(batch) == 0:
            return np.empty((0, self.columns.count or 0))
        answers = ask(batch)
        self._meter.show(answers)
        return answers

    def _predicted(self, batch: Batch, outputs: np.ndarray | None) -> np.ndarray | None:
        """The columns of the classes that the model's ``predict`` gives, if it has one."""
        if self.origin.decide is None or not self.task.is_probability or not len(batch):
            return None
        if isinstance(self._answers, FromFunction):
            asked = list(map(self.origin.decide, self._answers.parts(batch)))
            # A model that names no classes may have labels that are no columns.
            usable = [part for part in asked if part is not None and part.max() < (self.columns.count or 2)]
            return np.concatenate(usable) if len(usable) == len(asked) else None
        # Noise on the outputs overturns the model's decision only where it overturns that of the outputs.
        inner = self._answers.inner
        clean = inner(batch)
        noisy = self.task.decide(self(batch) if outputs is None else outputs)
        return np.where(noisy == inner.task.decide(clean), inner.decide(batch, clean), noisy)


class Wrapper:
    """A model made of another. It is callable, and `as_predictor` gives the predictor that it holds."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def __call__(self, inputs: object) -> np.ndarray:
        """The outputs for a batch, with one row an input."""
        return self.predictor(inputs)

    def predict_proba(self, inputs: object) -> np.ndarray:
        """The same as calling it."""
        return self.predictor(inputs)


def _places(model: Predictor, clean: Predictor) -> list[int]:
    """Where each of the clean model's columns stands among those of `model`."""
    _check_same_kind(model, clean)
    places = model.columns.places_of(clean.columns)
    centres, clean_centres = model.origin.centres, clean.origin.centres
    if centres is None or clean_centres is None or centres.shape != clean_centres.shape:
        return places
    from scipy import optimize, spatial

    distances = spatial.distance.cdist(clean_centres, centres, "sqeuclidean")
    return optimize.linear_sum_assignment(distances)[1].tolist()


def _check_same_kind(model: Predictor, clean: Predictor) -> None:
    if model.task.has_classes != clean.task.has_classes:
        raise ValueError(
            f"A perturbed or retrained model is for {model.task.name}, but the clean model is for {clean.task.name}. "
            "Pass models of one kind."
        )


class _Matched(Predictor):
    """Matches at each call, since a function shows its classes only by answering."""

    def __init__(self, model: Predictor, clean: Predictor) -> None:
        self._model = model
        self._clean = clean
        if model.declared_task is not None and clean.declared_task is not None:
            _check_same_kind(model, clean)
        origin = replace(model.origin, description=model.description, class_names=None, centres=clean.origin.centres)
        super().__init__(
            model, class_names=clean.class_names, task=model.declared_task, origin=origin, transform=self._reorder
        )
        self.function = model.function
        if self._is_known:
            self.task = model.task.reordered(_places(model, clean))

    def model_column(self, column: int) -> int:
        return self._model.model_column(_places(self._model, self._clean)[column] if self._is_known else column)

    @property
    def _is_known(self) -> bool:
        return bool(self._model.columns.count and self._clean.columns.count)

    def _answered(self, ask: Callable[[Batch], np.ndarray], inputs: object) -> np.ndarray:
        batch = as_batch(inputs)
        if self._clean.columns.count is None:
            self._clean(take(batch, np.arange(min(len(batch), 1))))
        self._model.columns.read_as(self._clean.columns)
        return super()._answered(ask, batch)

    def _predicted(self, batch: Batch, outputs: np.ndarray | None) -> np.ndarray | None:
        decided = self._model._predicted(batch, None)
        if decided is None:
            return None
        if not self._is_known:
            self(take(batch, np.arange(1)))
        return np.argsort(_places(self._model, self._clean))[decided]

    def _reorder(self, batch: Batch, outputs: np.ndarray) -> np.ndarray:
        self.class_names = self._clean.class_names
        return outputs[:, _places(self._model, self._clean)]
