"""Read tokens with a causal model, on from the keys and values that it has kept of earlier ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import torch

from xstab.models.networks.modules import parameter_names
from xstab.models.networks.session import Session, Tokens
from xstab.models.querying import is_out_of_memory

if TYPE_CHECKING:
    from transformers import Cache

#: The keys and values of the tokens read so far. Older models keep them in nested tuples.
Past: TypeAlias = "Cache | tuple[tuple[torch.Tensor, ...], ...]"

#: A token whose keys and values are only kept takes about a quarter of the memory of one that is being read.
KEPT_PER_TOKEN = 4
# Keeps only the last positions' logits, which for a small model cost as much as all of its layers.
_KEEP_OPTIONS = ("logits_to_keep", "num_logits_to_keep")
# transformers 5 has renamed the argument, and logs a warning at the old name.
_PAST_NAMES = ("cache", "past_key_values")


class Decoder:
    """Calls a causal model by the names that its signature has."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._keep_option = next((name for name in _KEEP_OPTIONS if name in parameter_names(module)), None)
        self._past_name = next((name for name in _PAST_NAMES if name in parameter_names(module)), _PAST_NAMES[-1])

    def read(
        self,
        session: Session,
        ids: torch.Tensor,
        n_last: int,
        tokens: Tokens | None = None,
        *,
        past: Past | None = None,
        n_past: int = 0,
        use_cache: bool = False,
    ) -> tuple[torch.Tensor, Past | None]:
        """The logits at the last `n_last` positions, and what the model keeps for reading on."""
        mask = torch.ones((len(ids), n_past + ids.shape[1]), dtype=torch.long)
        inputs = {"input_ids": ids, "attention_mask": mask, "use_cache": use_cache, "return_dict": True}
        if past is not None:
            inputs[self._past_name] = past
        if self._keep_option:
            inputs[self._keep_option] = n_last
        output = session.call(inputs, tokens)
        return output["logits"][:, -n_last:], output[self._past_name] if use_cache else None  # type: ignore[index]


def repeated(past: Past | None, times: int) -> Past | None:
    """Each row's past, so many times in a row. A cache object is changed in place."""
    if isinstance(past, tuple):
        return tuple(tuple(part.repeat_interleave(times, dim=0) for part in layer) for layer in past)
    if past is not None and times > 1:
        past.batch_repeat_interleave(times)
    return past


def can_reuse_past(from_past: Callable[[], torch.Tensor], from_whole: torch.Tensor, dtype: torch.dtype) -> bool:
    """Try it, since state-space models, prompt tuning and others cannot read on from a copy of their past."""
    try:
        reused = from_past()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return False
    # Sums over layers lose about half of a float's digits.
    tolerance = torch.finfo(dtype).eps ** 0.5
    return torch.allclose(reused, from_whole, rtol=tolerance, atol=tolerance)
