"""An encoder-decoder language model as a classifier. The encoder reads each prompt once, for all labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from xstab.models.batches import Batch
from xstab.models.networks.loan import Loan
from xstab.models.networks.prompts import Answers, Prompter, as_tokens
from xstab.models.networks.protocol import Group, Reader, rows_by
from xstab.models.networks.template import Template
from xstab.models.networks.texts import Tokenizer
from xstab.models.networks.wrappers import core, token_limit

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class EncoderDecoderReader(Reader):
    """Scores are each label's log-likelihood as the whole answer, its end token included."""

    def __init__(
        self, module: torch.nn.Module, tokenizer: PreTrainedTokenizerBase, template: Template, labels: Sequence[str]
    ) -> None:
        self.tokenizer = tokenizer
        tokenize = Tokenizer(tokenizer, token_limit(module, tokenizer))
        self._prompter = Prompter(template, tokenize, is_continued=False)
        self._answers = Answers(labels, tokenize(labels)["input_ids"], tokenizer)
        start = getattr(core(module).config, "decoder_start_token_id", None)
        if start is None:
            raise ValueError("The model's config has no decoder_start_token_id, so no answer can begin. Set it.")
        self._branches = torch.nn.functional.pad(self._answers.branches, (1, 0), value=start)
        # Prompt tuning adds its tokens in the wrapper's own forward pass, which must then run whole.
        self._reuses_encoder = not getattr(getattr(module, "active_peft_config", None), "is_prompt_learning", False)

    def groups(self, batch: Batch) -> list[Group]:
        prompts = self._prompter(batch)

        def scores(loan: Loan, rows: np.ndarray) -> torch.Tensor:
            tokens = as_tokens(prompts, rows)
            ids = torch.from_numpy(tokens.ids)
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False, "return_dict": True}
            logits = []
            for branch in self._branches:
                output = loan.call(inputs | {"decoder_input_ids": branch.repeat(len(rows), 1)}, tokens)
                logits.append(output["logits"][:, -len(branch) :])  # type: ignore[index]
                if self._reuses_encoder:
                    inputs["encoder_outputs"] = (output["encoder_last_hidden_state"],)  # type: ignore[index]
            return self._answers.log_likelihoods(torch.stack(logits, dim=1))

        lengths = [len(prompt.ids) for prompt in prompts]
        return [Group(rows, lengths[rows[0]] + self._branches.numel(), scores) for rows in rows_by(lengths)]
