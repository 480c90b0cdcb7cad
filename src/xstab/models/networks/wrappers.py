"""See through what is wrapped around a module: torch.compile, DataParallel, PEFT and offloading."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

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
    """The most tokens that one input may have. `asked` replaces the tokenizer's own limit."""
    config = getattr(core(module), "config", None)
    if is_from(config, "transformers"):
        config = config.get_text_config()  # type: ignore[union-attr]
    window = next((size for name in _WINDOW_NAMES if (size := getattr(config, name, None))), 0)
    for name, part in module.named_modules():
        if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
            window -= part.padding_idx + 1  # RoBERTa counts positions from after its pad id.
            break
    # Prompt and prefix tuning put tokens of their own into the window.
    window -= getattr(getattr(runnable(module), "active_peft_config", None), "num_virtual_tokens", None) or 0
    limits = (asked or tokenizer.model_max_length, window)  # XLNet's window is -1.
    return min((int(limit) for limit in limits if 0 < limit < _NO_LIMIT), default=None)
