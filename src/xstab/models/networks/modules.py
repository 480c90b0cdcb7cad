"""Look inside a module: past torch.compile, DataParallel, PEFT and offloading, to its window and its word vectors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import torch

from xstab._utils.checks import is_from

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
# A tokenizer without a limit says 1e30.
_NO_LIMIT = 1e20
# The names under which configs give their window. MPT's is the second.
_WINDOW_NAMES = ("max_position_embeddings", "max_seq_len", "max_sequence_length")


def runnable(module: torch.nn.Module) -> torch.nn.Module:
    """The module without the wrappers that change only how it is run."""
    if isinstance(module, _PARALLEL):
        return runnable(module.module)
    compiled = module._modules.get("_orig_mod")
    return module if compiled is None else runnable(compiled)


def core(module: torch.nn.Module) -> torch.nn.Module:
    """The model whose class, config and signature say what the module is."""
    module = runnable(module)
    return core(module.get_base_model()) if is_from(module, "peft") and hasattr(module, "get_base_model") else module


def language_model(module: torch.nn.Module) -> torch.nn.Module:
    """The `core` of a module that must generate text."""
    model = core(module)
    if not is_from(model, "transformers") or not model.can_generate():
        raise TypeError(
            f"{type(model).__name__} does not generate text. Load the model with AutoModelForCausalLM or "
            "AutoModelForSeq2SeqLM. A classifier goes to xstab.as_predictor(model, tokenizer)."
        )
    return model


def decoder_start(module: torch.nn.Module) -> int:
    """The token that an encoder-decoder's answer begins after."""
    start = getattr(core(module).config, "decoder_start_token_id", None)
    if start is None:
        raise ValueError("The model's config has no decoder_start_token_id, so no answer can begin. Set it.")
    return start


def describe(module: torch.nn.Module) -> str:
    """The class, and the name that it was loaded by. Of a folder only the last part, since reports travel."""
    model = core(module)
    source = str(getattr(model, "name_or_path", "") or "")
    source = Path(source).name if Path(source).is_absolute() else source
    return f"{type(model).__name__} ({source})" if source else type(model).__name__


def parameter_names(module: torch.nn.Module) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(core(module).forward).parameters


def placement(module: torch.nn.Module) -> tuple[torch.device, torch.dtype]:
    """Where the module wants its inputs, and the dtype of those that are floats."""
    weight = next((weight for weight in module.parameters() if weight.is_floating_point()), torch.empty(0))
    if not weight.is_meta:
        return weight.device, weight.dtype
    # Offloaded weights are placeholders. accelerate's hooks fetch them, and move the inputs to where they run.
    devices = (getattr(getattr(part, "_hf_hook", None), "execution_device", None) for part in module.modules())
    return torch.device(next((device for device in devices if device is not None), "cpu")), weight.dtype


def token_limit(module: torch.nn.Module, tokenizer: PreTrainedTokenizerBase, asked: int | None = None) -> int | None:
    """The most tokens that one input may have. `asked` replaces the tokenizer's limit."""
    config = getattr(core(module), "config", None)
    if is_from(config, "transformers"):
        config = config.get_text_config()  # type: ignore[union-attr]
    window = next((size for name in _WINDOW_NAMES if (size := getattr(config, name, None))), 0)
    for name, part in module.named_modules():
        if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
            window -= part.padding_idx + 1  # RoBERTa counts positions from after its pad id.
            break
    # Prompt and prefix tuning put virtual tokens into the window.
    window -= getattr(getattr(runnable(module), "active_peft_config", None), "num_virtual_tokens", None) or 0
    limits = (asked or tokenizer.model_max_length, window)  # XLNet's window is -1.
    return min((int(limit) for limit in limits if 0 < limit < _NO_LIMIT), default=None)


#: A layer or its name. None leaves it to be found.
EmbeddingChoice: TypeAlias = "torch.nn.Module | str | None"

_TABLES = (torch.nn.Embedding, torch.nn.EmbeddingBag)
_ENCODER_DECODER_NAMES = ("encoder.embed_tokens", "decoder.embed_tokens")
# So many rows of a table give its spread to a fraction of a percent, and take little memory.
_SAMPLED_ROWS = 4096


class NoEmbedding(ValueError):
    """It is not clear which layer holds the word vectors."""


@dataclass(frozen=True)
class Lookup:
    """`module` turns ids into vectors. It is `table` itself, or PEFT's layer around it."""

    module: torch.nn.Module
    table: torch.nn.Embedding | torch.nn.EmbeddingBag

    def vectors(self, ids: torch.Tensor) -> torch.Tensor:
        """One vector an id, past any hook. BART and Gemma scale their weights inside the lookup."""
        ids = ids.to(placement(self.module)[0])
        # With max_norm, a lookup would rewrite the rows that it reads.
        if isinstance(self.module, torch.nn.EmbeddingBag) or self.table.max_norm:
            return self.table.weight[ids]
        return self.module.forward(ids)

    def spread(self) -> float:
        """The standard deviation of the vectors' coordinates."""
        count = self.table.num_embeddings
        with torch.no_grad():
            return float(self.vectors(torch.arange(0, count, -(-count // _SAMPLED_ROWS))).float().std())

    def mean(self) -> torch.Tensor:
        """The mean of all vectors."""
        ids = torch.arange(self.table.num_embeddings)
        return sum(self.vectors(part).float().sum(dim=0) for part in ids.split(_SAMPLED_ROWS)) / len(ids)

    def rerun(
        self,
        edit: Callable[[torch.Tensor], torch.Tensor],
        args: tuple[torch.Tensor, ...],
        kwargs: dict[str, torch.Tensor],
        output: torch.Tensor,
    ) -> torch.Tensor:
        """What a call that gave `output` gives once each token's vector has gone through `edit`."""
        if not isinstance(self.module, torch.nn.EmbeddingBag):
            return edit(output)
        # A bag pools as it looks up. So pool again, from a table with one row for each token and one for padding.
        given = dict(zip(("input", "offsets", "per_sample_weights"), args, strict=False)) | kwargs
        bag = self.module
        ids = given.pop("input")
        vectors = edit(self.vectors(ids)).reshape(ids.numel(), bag.embedding_dim)
        places = torch.arange(ids.numel(), dtype=ids.dtype, device=ids.device).reshape(ids.shape)
        if bag.padding_idx is not None:
            places[ids == bag.padding_idx] = ids.numel()
        return torch.nn.functional.embedding_bag(
            places,
            torch.nn.functional.pad(vectors, (0, 0, 0, 1)),
            mode=bag.mode,
            include_last_offset=bag.include_last_offset,
            padding_idx=ids.numel(),
            **given,
        )


def word_lookups(module: torch.nn.Module, embedding: EmbeddingChoice = None) -> list[Lookup]:
    """Every layer that holds the word vectors: BART and T5 have three, with one weight or several."""
    lookups = _all_lookups(runnable(module))
    model = core(module)
    untied = []
    if isinstance(embedding, str):
        chosen = lookups.get(embedding)
    elif embedding is not None:
        chosen = _lookup_of(embedding, lookups)
    elif hasattr(model, "get_input_embeddings"):
        chosen = _lookup_of(_input_embeddings(model), lookups)
        untied = [lookup for name, lookup in lookups.items() if name.endswith(_ENCODER_DECODER_NAMES)]
    else:
        chosen = _only_word_lookup(lookups)
    if chosen is None:
        raise NoEmbedding(
            f"Cannot tell which nn.Embedding holds the word vectors; the model has {list(lookups) or 'none'}. "
            "Pass one as embedding=, or use another input noise, such as xstab.noise.Typos()."
        )
    tied = [lookup for lookup in lookups.values() if lookup.table.weight is chosen.table.weight]
    return list(dict.fromkeys([chosen, *tied, *untied]))


def has_lookups(module: torch.nn.Module) -> bool:
    return any(isinstance(part, _TABLES) for part in module.modules())


def _input_embeddings(model: torch.nn.Module) -> torch.nn.Module | None:
    try:
        return model.get_input_embeddings()
    except NotImplementedError:  # A model of images.
        return None


def _all_lookups(module: torch.nn.Module) -> dict[str, Lookup]:
    lookups: dict[str, Lookup] = {}
    for name, part in module.named_modules():
        table = _table_in(part)
        if table is not None and not any(name.startswith(f"{outer}.") for outer in lookups):
            lookups[name] = Lookup(part, table)
    return lookups


def _table_in(part: object) -> torch.nn.Embedding | torch.nn.EmbeddingBag | None:
    if isinstance(part, _TABLES):
        return part
    if is_from(part, "peft"):  # LoRA keeps the table under the first name, modules_to_save under the second.
        return _table_in(part._modules.get("base_layer", part._modules.get("original_module")))  # type: ignore[attr-defined]
    return None


def _lookup_of(layer: object, lookups: dict[str, Lookup]) -> Lookup | None:
    known = next((lookup for lookup in lookups.values() if layer in (lookup.module, lookup.table)), None)
    table = _table_in(layer)
    return known or (None if table is None else Lookup(layer, table))


def _only_word_lookup(lookups: dict[str, Lookup]) -> Lookup | None:
    words = [lookup for name, lookup in lookups.items() if name.endswith("word_embeddings")] or list(lookups.values())
    return words[0] if len({id(lookup.table.weight) for lookup in words}) == 1 else None


def as_looked_up(values: np.ndarray, sent: np.ndarray, seen: np.ndarray) -> np.ndarray | None:
    """Lay out `values`, which go with the ids `sent` to a model, like the ids that one of its lookups has `seen`.

    Tokens that the model added get zeros. None if the lookup is reading something else.
    """
    if seen.ndim != 2:
        return None
    n_rows, length = sent.shape
    result = np.zeros((*seen.shape, *values.shape[2:]), values.dtype)
    if len(seen) == n_rows and np.array_equal(seen[:, :length], sent):  # Longformer pads.
        result[:, :length] = values
    elif np.array_equal(seen, sent.T):  # XLNet puts time first.
        result[:] = values.swapaxes(0, 1)
    elif np.array_equal(seen[:, 1:], sent[:, :-1]):  # The decoders of BART and T5 read the input one step late.
        result[:, 1:] = values[:, :-1]
    else:
        return None
    return result
