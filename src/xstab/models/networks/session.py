"""Use the user's module from one thread at a time, in evaluation mode, and leave it as it was found."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from xstab._utils.checks import is_from
from xstab.models.networks.modules import Lookup, placement, runnable

#: What a module is called with: one tensor, its positional arguments, or its keyword arguments.
Inputs: TypeAlias = "torch.Tensor | tuple[object, ...] | Mapping[str, object]"


class Tokens(NamedTuple):
    """The tokens of one call to a module, by (row, position)."""

    ids: np.ndarray
    #: Gives each token's (start, end) in the user's input, empty for a token that the user did not write.
    #: The second side of a pair counts on from the end of the first. None if the tokenizer cannot tell.
    spans: Callable[[], np.ndarray] | None
    #: For each row, where in the user's input the second side of a pair would begin.
    boundaries: np.ndarray
    #: Whether some of them are a template's, which no noise may touch.
    has_template: bool = False


#: From a lookup, the ids that it was given and their vectors, to the vectors that the module gets instead.
Edit: TypeAlias = Callable[[Lookup, np.ndarray, "torch.Tensor"], "torch.Tensor"]

_released = threading.Condition()
# By the id of a held object: the thread that holds it, and the innermost session.
_holders: dict[int, tuple[int, object]] = {}
_acting_for: ContextVar[int | None] = ContextVar("acting_for", default=None)


class Session:
    """One use of a module. Its edits reach the holder's thread alone, and stand aside for any session inside it."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = runnable(module)
        self.device, self.dtype = placement(module)
        #: The rows of the batch, and their tokens, that the forward pass under way is reading.
        self.rows: np.ndarray | None = None
        self.tokens: Tokens | None = None
        #: Whether the module has called its scores logits, as a transformers model does.
        self.saw_logits = False
        self._holder = _thread()
        self._turn = threading.RLock()
        self._edits: dict[torch.nn.Module, tuple[Edit, ...]] = {}

    def call(self, inputs: Inputs, tokens: Tokens | None = None) -> object:
        """Whatever the module returns."""
        self.tokens = tokens
        try:
            if isinstance(inputs, Mapping):
                return self.module(**{name: self.move(value) for name, value in inputs.items()})
            return self.module(*map(self.move, inputs if isinstance(inputs, tuple) else (inputs,)))
        finally:
            self.tokens = None

    def scores(self, inputs: Inputs, n_rows: int, tokens: Tokens | None = None) -> torch.Tensor:
        """The module's answer as one row of scores for each input."""
        output = self.call(inputs, tokens)
        self.saw_logits = isinstance(output, Mapping)
        return _as_scores(output, n_rows, self.module)

    def move(self, value: object) -> object:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(self.device, self.dtype if value.is_floating_point() else value.dtype)

    @contextmanager
    def editing(self, lookups: Sequence[Lookup], edit: Edit) -> Iterator[None]:
        """Pass word vectors through `edit`, after the edits that this session has already."""
        before = self._edits
        with ExitStack() as hooks:
            for lookup in lookups:
                if lookup.module not in before:
                    hook = partial(self._hook, lookup)
                    hooks.enter_context(lookup.module.register_forward_hook(hook, with_kwargs=True))
            self._edits = before | {lookup.module: (*before.get(lookup.module, ()), edit) for lookup in lookups}
            try:
                yield
            finally:
                self._edits = before

    @contextmanager
    def unedited(self) -> Iterator[None]:
        before = self._edits
        self._edits = dict.fromkeys(before, ())
        try:
            yield
        finally:
            self._edits = before

    @contextmanager
    def as_holder(self) -> Iterator[None]:
        """Let another thread use the module in the holder's name. Such threads take turns."""
        with self._turn:
            token = _acting_for.set(self._holder)
            try:
                yield
            finally:
                _acting_for.reset(token)

    def _hook(self, lookup: Lookup, *call: torch.Tensor) -> torch.Tensor | None:
        """Other threads that call the module meet this too, with fewer arguments if it is just being removed."""
        return self._apply_edits(lookup, *call) if _thread() == self._holder else None

    def _apply_edits(
        self,
        lookup: Lookup,
        module: torch.nn.Module,
        args: tuple[torch.Tensor, ...],
        kwargs: dict[str, torch.Tensor],
        output: torch.Tensor,
    ) -> torch.Tensor:
        is_innermost = _holders.get(id(module), (0, self))[1] is self
        edits = self._edits.get(module, ())
        if not is_innermost or not edits:
            return output
        ids = (*args, *kwargs.values())[0]

        def edited(vectors: torch.Tensor) -> torch.Tensor:
            for edit in edits:
                vectors = edit(lookup, ids.cpu().numpy(), vectors)
            return vectors

        return lookup.rerun(edited, args, kwargs, output)


def _as_scores(output: object, n_rows: int, module: torch.nn.Module) -> torch.Tensor:
    if isinstance(output, Mapping):
        if "logits" not in output:
            raise TypeError(
                f"{type(module).__name__} returns no logits. "
                "Load it with a classification head, as AutoModelForSequenceClassification does. For a model of "
                'embeddings, explain a function that gives each text\'s similarity to a query, with task="regression".'
            )
        output = output["logits"]
    elif isinstance(output, tuple):
        output = output[0]
    if isinstance(output, list):
        output = torch.stack([torch.as_tensor(row) for row in output])
    scores = torch.atleast_1d(torch.as_tensor(output))
    if scores.ndim == 1 and (n_rows == 1 or len(scores) == n_rows):
        scores = scores.reshape(n_rows, -1)  # The module may have squeezed either axis away.
    if scores.ndim != 2 or len(scores) != n_rows:
        raise ValueError(
            f"The module must return one row of class scores for each input: sent {n_rows}, got shape "
            f"{tuple(scores.shape)}. Use a classifier of whole texts, not of tokens."
        )
    return scores


@contextmanager
def session_of(module: torch.nn.Module) -> Iterator[Session]:
    session = Session(module)
    parts = list(module.modules())
    with alone(parts, session), ExitStack() as undo:
        for part in parts:
            undo.callback(setattr, part, "training", part.training)
            _run_eagerly(part, undo)
            _allow_batches(part, undo)
        module.eval()
        yield session


@contextmanager
def alone(things: Sequence[object], session: Session | None = None) -> Iterator[None]:
    """Wait until no other thread holds any of `things`. One lock a model would miss two models that share a part."""
    thread = _thread()
    keys = {id(thing) for thing in things}
    with _released:
        _released.wait_for(lambda: all(_holders[key][0] == thread for key in keys if key in _holders))
        outer = {key: _holders[key] for key in keys if key in _holders}
        _holders.update(dict.fromkeys(keys, (thread, session)))
    try:
        yield
    finally:
        with _released:
            for key in keys:
                del _holders[key]
            _holders.update(outer)
            _released.notify_all()


def _thread() -> int:
    return _acting_for.get() or threading.get_ident()


def _run_eagerly(part: torch.nn.Module, undo: ExitStack) -> None:
    """Compiled code ignores hooks that are added later, and would be compiled anew for inputs of other sizes."""
    attributes = vars(part)
    if attributes.get("_compiled_call_impl") is not None:  # module.compile()
        undo.callback(attributes.__setitem__, "_compiled_call_impl", attributes["_compiled_call_impl"])
        attributes["_compiled_call_impl"] = None
    forward = attributes.get("forward")
    if hasattr(forward, "_torchdynamo_orig_callable"):  # torch.compile(module), or of its forward
        undo.callback(attributes.__setitem__, "forward", forward)
        inner = part._modules.get("_orig_mod")
        attributes["forward"] = forward._torchdynamo_orig_callable if inner is None else inner


def _allow_batches(part: torch.nn.Module, undo: ExitStack) -> None:
    """Decoders that classify refuse batches without a pad id. No row is padded, so an id that never occurs will do."""
    if "config" in vars(part) and is_from(part, "transformers") and "score" in part._modules:
        config = part.config.get_text_config()
        if getattr(config, "pad_token_id", None) is None:
            undo.callback(setattr, config, "pad_token_id", None)
            config.pad_token_id = -1


@contextmanager
def refusing_copies(module: torch.nn.Module, is_noisy: bool) -> Iterator[None]:
    """Raise if this thread runs a copy of one of the module's layers, where that changes the result.

    A function from an importable module travels to a worker by name, and finds that module's model there. The audit's
    model travels by value. Noise and evaluation mode would then act on one copy, and gradients come from the other.
    """
    thread = threading.get_ident()
    parts = set(module.modules())
    has_dropout = any("Dropout" in type(part).__name__ or "BatchNorm" in type(part).__name__ for part in parts)
    by_shape = defaultdict(list)
    for weight in module.parameters():
        if weight.ndim > 1 and not weight.is_meta:  # Vectors, such as a norm's ones, can be equal by chance.
            by_shape[weight.shape].append(weight)

    def check(layer: torch.nn.Module, args: tuple[object, ...]) -> None:
        if threading.get_ident() != thread or layer in parts or not (is_noisy or (layer.training and has_dropout)):
            return
        weight = layer._parameters.get("weight")
        if weight is None or weight.is_meta:
            return
        if any(ours is not weight and torch.equal(ours, weight.to(ours)) for ours in by_shape.get(weight.shape, ())):
            raise RuntimeError(
                "On a worker, the explainer runs a separate copy of the model, which neither the noise nor "
                "evaluation mode can reach. A function from an importable module finds that module's model there. "
                "Use xstab.CaptumAdapter(), hand the model over with functools.partial(function, model=model), "
                "or leave n_jobs None."
            )

    with register_module_forward_pre_hook(check):
        yield
