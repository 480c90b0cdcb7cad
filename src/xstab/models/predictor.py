"""A model as xstab asks it. Each job is a part of its own, and `Predictor` puts them together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from xstab._utils.checks import warn
from xstab._utils.types import Label, Model
from xstab.models.batches import Batch, as_batch, cache_keys, is_table, rows_within_bytes, take
from xstab.models.outputs import Columns
from xstab.models.querying import ATTEMPTS, Cache, Meter, Seen, Tally, are_hard_labels, in_batches, persistently
from xstab.models.tasks import Task

# A label that is the less likely one in 10% of calls differs within 12 pairs in 91% of runs. Within 64 pairs, so
# does one of 2% in 92%, and one of 5% in 99.8%.
_PAIRS = 12
_THOROUGH_PAIRS = 64
_FEW_PAIRS = 8  # Enough where every answer is another number, since those never come back by chance.
_ROUNDING = 1e-5  # Sums in single precision may come out in another order.
_RANDOM = (
    "The model is random: it gave two different answers for one input. Nothing is cached, and the scores vary with "
    "its answers; audit measures by how much. If that is not meant, turn off dropout or sampling, or fix its seed."
)


class Witness:
    """One input and the model's answer to it."""

    def __init__(self) -> None:
        self._known: tuple[Batch, np.ndarray] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Witness, ()

    def examine(self, model: FromFunction, inputs: Batch, thorough: bool) -> None:
        """Empty the model's cache if it was refitted, and mark it if it is random."""
        if self._gives_itself_away(model, inputs, thorough):
            model.is_random = True
            warn(_RANDOM)

    def _gives_itself_away(self, model: FromFunction, inputs: Batch, thorough: bool) -> bool:
        if self._known is None or not _repeats(model, *self._known):
            model.forget()
            first = take(inputs, np.arange(1))
            answer = model(first)
            self._known = first, answer
            if not _repeats(model, first, answer):
                return True
            if model.columns.task.has_classes and are_hard_labels(answer) and not thorough:
                return _samples(model, inputs, _PAIRS)
        return thorough and _samples(model, inputs, _THOROUGH_PAIRS)


def _samples(model: FromFunction, inputs: Batch, n_pairs: int) -> bool:
    """Ask twice in the very same batches, since another batch may move a network's answer by rounding."""
    rows = np.arange(n_pairs) % len(inputs)
    for part in np.split(rows, [_FEW_PAIRS]):
        batch = take(inputs, part)
        answers = model.afresh(batch)
        if np.abs(model.afresh(batch) - answers).max() > _ROUNDING * np.abs(answers).max():
            return True
        if len(np.unique(answers, axis=0)) == len(batch):
            break
    return False


def _repeats(model: FromFunction, batch: Batch, answers: np.ndarray) -> bool:
    return np.allclose(model.afresh(batch), answers, rtol=_ROUNDING, atol=1e-9)


ModelFunction: TypeAlias = Callable[..., object]
Count: TypeAlias = Callable[[int], None]
#: From a batch and another predictor's outputs for it, to new outputs.
Transform: TypeAlias = Callable[[Batch, np.ndarray], np.ndarray]

#: Large enough that an estimator's cost per call vanishes, and that a network finds texts of equal length.
WIDE_BATCH = 16_384
_NARROW_BATCH = 64  # An unknown function of texts or images may well be a neural network.


class FromFunction:
    """Calls a function in batches, checks and counts its answers, and keeps them unless it is random."""

    def __init__(self, function: ModelFunction, batch_size: int | None, columns: Columns, count: Count) -> None:
        self.function = function
        self.batch_size = batch_size
        self.columns = columns
        self.is_random = False
        self._count = count
        self._cache = Cache()
        self._witness = Witness()

    def __call__(self, batch: Batch) -> np.ndarray:
        if self.is_random:
            return self.afresh(batch)
        if self._cache.is_full:
            self.forget()
        return self._cache.answers(cache_keys(batch), lambda rows: self.afresh(batch, rows))

    def afresh(self, batch: Batch, rows: np.ndarray | None = None) -> np.ndarray:
        """The answers to some `rows` of the batch, or to all, past the cache."""
        rows = np.arange(len(batch)) if rows is None else rows
        if isinstance(batch, list) and all(isinstance(item, np.ndarray) for item in batch):
            # Pictures of several sizes reach the function as they would alone: in one array.
            runs = groupby(take(batch, rows), key=lambda item: (item.shape, item.dtype))
            return np.concatenate([self.afresh(np.stack(list(run))) for _, run in runs])
        size = self.batch_size or (WIDE_BATCH if is_table(batch) else _NARROW_BATCH)
        size = min(size, rows_within_bytes(batch))
        parts, fitted = in_batches(lambda part: self._evaluate(batch, part), rows, size)
        if fitted < size:
            self.batch_size = fitted
        return np.concatenate(parts)

    def forget(self) -> None:
        self._cache = Cache()

    def verify(self, inputs: Batch, thorough: bool) -> None:
        if not self.is_random:
            self._witness.examine(self, inputs, thorough)

    def _evaluate(self, batch: Batch, rows: np.ndarray) -> np.ndarray:
        part, numbers = self._ask(batch, rows)
        for _ in range(ATTEMPTS - 1):
            # Many a function around a service returns NaN or None where the service failed.
            missing = ~np.isfinite(numbers).all(axis=1)
            if not missing.any():
                break
            _, numbers[missing] = self._ask(batch, rows[missing])
        return self.columns.checked(numbers, part)

    def _ask(self, batch: Batch, rows: np.ndarray) -> tuple[Batch, np.ndarray]:
        part, output = persistently(self.function, batch, rows)
        self._count(len(rows))
        return part, self.columns.as_numbers(output, len(rows))


class FromPredictor:
    """Transforms another predictor's answers. That one caches, so an answer that it holds costs no query."""

    def __init__(
        self, inner: Predictor, transform: Transform, batch_size: int | None, columns: Columns, count: Count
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

    def __call__(self, batch: Batch) -> np.ndarray:
        with self.inner.counting() as spent:
            answers = self._transform(batch, self.inner(batch))
        self._count(spent.n_queries)
        self.columns.names = self.columns.names or self.inner.class_names
        self.columns.count = answers.shape[1]
        return answers

    def forget(self) -> None:
        self.inner.forget()

    def verify(self, inputs: Batch, thorough: bool) -> None:
        with self.inner.counting() as spent:
            self.inner.verify(inputs, thorough=thorough)
        self._count(spent.n_queries)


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
        from xstab.models.predictor import matched

        return matched(self, clean)


def matched(model: Predictor, clean: Predictor) -> Predictor:
    if model is clean:
        return model
    if model.columns.declared_task is None and model.task != clean.task:
        # A bare function cannot say what its outputs mean.
        model = Predictor(
            model.function,
            batch_size=model.batch_size,
            class_names=model.class_names,
            bounded=model.bounded,
            task=clean.task,
            origin=model.origin,
        )
    if model.task.has_classes != clean.task.has_classes:
        raise ValueError(
            f"A perturbed or retrained model is for {model.task.name}, but the clean model is for {clean.task.name}. "
            "Pass models of one kind."
        )
    if model.columns.count and clean.columns.count:
        places = model.columns.places_of(clean.columns)
        if places == sorted(places) and model.class_names == clean.class_names:
            return model
    return _Matched(model, clean)


class _Matched(Predictor):
    """Matches at each call, since a function shows its classes only by answering."""

    def __init__(self, model: Predictor, clean: Predictor) -> None:
        self._model = model
        self._clean = clean
        origin = replace(model.origin, description=model.description, class_names=None)
        super().__init__(model, class_names=clean.class_names, task=model.task, origin=origin, transform=self._reorder)
        self.function = model.function
        self._adopt_task()

    def own_column(self, column: int) -> int:
        known = self._model.columns.count and self._clean.columns.count
        return self._model.own_column(self._places()[column] if known else column)

    def _places(self) -> list[int]:
        return self._model.columns.places_of(self._clean.columns)

    def _adopt_task(self) -> None:
        if self._model.columns.count and self._clean.columns.count:
            self.task = self._model.task.reordered(self._places())

    def _reorder(self, batch: Batch, outputs: np.ndarray) -> np.ndarray:
        if self._clean.columns.count is None:
            self._clean(batch[:1])
        self.class_names = self._clean.class_names
        return outputs[:, self._places()]
