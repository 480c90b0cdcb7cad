"""Run a torch module on its own device and dtype, and leave it as it was found."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import special

from xstab._checks import is_from
from xstab.models.batches import Batch
from xstab.models.encoders import FunctionEncoder, TokenizerEncoder
from xstab.models.outputs import as_array, from_logits, has_labels, place_by_label
from xstab.models.predictor import is_out_of_memory

# Tokens in one forward pass. A CPU gains nothing beyond what its caches hold.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 2048, 32_768
_locks: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()
#: The wrapper whose call is under way, so that another wrapper's hooks on the same module can stand aside.
caller: ContextVar[object | None] = ContextVar("caller", default=None)


class BatchTooLarge(Exception):
    """Raised from inside a forward pass to have it repeated on fewer rows."""


class Network:
    """A function from a batch to probabilities, around a module and its encoder."""

    def __init__(
        self,
        module: Any,
        encoder: FunctionEncoder | TokenizerEncoder,
        activation: Callable[[np.ndarray], np.ndarray],
        batch_size: int | None,
    ) -> None:
        self.module, self.encoder, self.activation = module, encoder, activation
        self.batch_size = batch_size
        self.max_tokens = _CPU_TOKENS if self._placement()[0].type == "cpu" else _ACCELERATOR_TOKENS

    @property
    def mask_token(self) -> str | None:
        return self.encoder.mask_token

    def __call__(self, batch: Batch, owner: Any = None) -> np.ndarray:
        """`owner.announce` is told which rows of the batch each forward pass is about to see."""
        order, outputs, max_tokens = [], [], self.max_tokens
        with self.borrowed(), _called_by(owner or self), torch.no_grad():
            for rows, length, tensors in self.encoder(batch):
                size = min(self.batch_size or len(rows), max(1, max_tokens // max(length, 1)))
                pending = np.array_split(rows, -(-len(rows) // size))
                while pending:
                    part = pending.pop()
                    if owner:
                        owner.announce(part)
                    try:
                        outputs.append(self._forward(tensors(part), len(part)))
                        order.append(part)
                    except Exception as error:
                        if len(part) == 1 or not (isinstance(error, BatchTooLarge) or is_out_of_memory(error)):
                            raise
                        if is_out_of_memory(error):
                            max_tokens = min(max_tokens, len(part) * length // 2)
                        pending += np.array_split(part, 2)
        # Kept only now, so that one input too large for any batch does not slow down all later ones.
        self.max_tokens = max_tokens
        return self.activation(np.concatenate(outputs)[np.argsort(np.concatenate(order))])

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Hold the module alone and in evaluation mode."""
        with _locks.setdefault(self.module, threading.RLock()):
            modes = [(part, part.training) for part in self.module.modules()]
            config: Any = self.module.config.get_text_config() if is_from(self.module, "transformers") else None
            # Decoders refuse batches without a pad id. No row is padded, so an id that never occurs will do.
            lacks_pad = getattr(config, "pad_token_id", 0) is None
            try:
                self.module.eval()
                if lacks_pad:
                    config.pad_token_id = -1
                yield
            finally:
                if lacks_pad:
                    config.pad_token_id = None
                for part, training in modes:
                    part.training = training

    def _forward(self, inputs: Any, n_rows: int) -> np.ndarray:
        move = partial(_move, *self._placement())
        if isinstance(inputs, Mapping):
            output = self.module(**{name: move(value) for name, value in inputs.items()})
        else:
            output = self.module(*map(move, inputs if isinstance(inputs, tuple) else (inputs,)))
        if isinstance(output, Mapping):
            if "logits" not in output:
                raise TypeError(
                    f"{type(self.module).__name__} returns no logits. "
                    "Load it with a classification head, as AutoModelForSequenceClassification does."
                )
            if self.activation is np.asarray:
                raise ValueError(
                    f"{type(self.module).__name__} returns logits. Pass as_predictor(..., logits=True) for a softmax."
                )
            output = output["logits"]
        scores = np.atleast_1d(as_array(output[0] if isinstance(output, tuple) else output))
        if scores.ndim == 1 and (n_rows == 1 or len(scores) == n_rows):
            scores = scores.reshape(n_rows, -1)  # The module may have squeezed either axis away.
        if scores.ndim != 2 or len(scores) != n_rows:
            raise ValueError(
                f"The module must return one row of class scores for each input: sent {n_rows}, got shape "
                f"{scores.shape}. Use a classifier of whole texts, not of tokens."
            )
        return scores

    def _placement(self) -> tuple[Any, Any]:
        weight = next((p for p in self.module.parameters() if p.is_floating_point()), torch.empty(0))
        return weight.device, weight.dtype


@contextmanager
def _called_by(wrapper: object) -> Iterator[None]:
    token = caller.set(wrapper)
    try:
        yield
    finally:
        caller.reset(token)


@dataclass(frozen=True)
class _CustomPipeline:
    """A subclass may do anything around its model, so it is called as it is."""

    pipeline: Any

    def __call__(self, texts: list[str]) -> Any:
        output, labels = self.pipeline(texts, top_k=None, truncation=True), _labels(self.pipeline.model.config)
        return place_by_label(output, tuple(labels))[0] if has_labels(output) else output


def _move(device: Any, dtype: Any, value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.to(device, dtype if value.is_floating_point() else value.dtype)


def as_network(model: Any, tokenizer: Any, batch_size: int | None, logits: bool) -> tuple[Any, list[str] | None]:
    """The function that runs a pipeline, a transformers model or a plain module, and its class names."""
    chosen, options = None, {}
    if not isinstance(model, torch.nn.Module):
        kinds = [kind.__name__ for kind in type(model).__mro__]
        if "TextClassificationPipeline" not in kinds:
            raise TypeError(
                f"Only text-classification pipelines are taken as they are; got a {kinds[0]}. "
                "Wrap it in a function from a list of texts to probabilities."
            )
        if kinds[0] != "TextClassificationPipeline":
            return _CustomPipeline(model), _class_names(model.model.config)
        chosen = getattr(model._postprocess_params.get("function_to_apply"), "value", None)
        options = model._preprocess_params
        model, tokenizer = model.model, model.tokenizer if tokenizer is None else tokenizer
    if tokenizer is not None and not callable(tokenizer):
        raise TypeError(f"tokenizer must be a loaded tokenizer, or a function that encodes texts; got {tokenizer!r}.")
    encoder: FunctionEncoder | TokenizerEncoder = (
        TokenizerEncoder(tokenizer, model, options)
        if is_from(tokenizer, "transformers")
        else FunctionEncoder(tokenizer)
    )
    if not is_from(model, "transformers"):
        return Network(model, encoder, from_logits if logits else np.asarray, batch_size), None
    if tokenizer is None:
        raise TypeError("A transformers model needs its tokenizer: pass xstab.as_predictor(model, tokenizer).")
    return Network(model, encoder, _activation(model.config, chosen, logits), batch_size), _class_names(model.config)


def _activation(config: Any, chosen: str | None, logits: bool) -> Callable[[np.ndarray], np.ndarray]:
    """What the transformers pipeline would apply to the logits."""
    if chosen == "none" and not logits:
        raise ValueError(
            'The pipeline has function_to_apply="none", so it returns logits. Pass as_predictor(..., logits=True).'
        )
    if chosen == "sigmoid" or (chosen != "softmax" and config.problem_type == "multi_label_classification"):
        return special.expit
    if config.problem_type == "regression" and chosen != "softmax" and not logits:
        raise ValueError(
            "This is a regression model, whose outputs are not probabilities. "
            "If its outputs are logits, pass as_predictor(..., logits=True)."
        )
    return from_logits


def _labels(config: Any) -> list[str]:
    return [config.id2label[key] for key in sorted(config.id2label, key=int)]


def _class_names(config: Any) -> list[str]:
    names = _labels(config)
    return names if len(names) > 1 else [f"not {names[0]}", names[0]]
