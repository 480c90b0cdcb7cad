"""Zero-shot classification: an entailment model is asked about one hypothesis for each label."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from xstab.models.batches import Batch
from xstab.models.networks.loan import Loan
from xstab.models.networks.protocol import Group, Reader, rows_by
from xstab.models.networks.texts import TextReader, required_texts

if TYPE_CHECKING:
    from transformers import ZeroShotClassificationPipeline

_DEFAULT_TEMPLATE = "This example is {}."  # The pipeline's own.


class ZeroShotReader(Reader):
    """Scores are logits: of a sigmoid for each label if `is_multi_label`, and otherwise of a softmax over them."""

    def __init__(
        self, pipeline: ZeroShotClassificationPipeline, class_names: Sequence[object] | None, *, multi_label: bool
    ) -> None:
        options = pipeline._preprocess_params
        self.labels = list(options.get("candidate_labels") or (() if class_names is None else class_names))
        if not self.labels:
            raise ValueError(
                "A zero-shot pipeline needs its labels. Pass xstab.as_predictor(pipe, class_names=[...]), "
                "or make the pipeline with candidate_labels=[...]."
            )
        template = options.get("hypothesis_template", _DEFAULT_TEMPLATE)
        if template.format(self.labels[0]) == template:
            raise ValueError(f"hypothesis_template needs a {{}} where the label goes; got {template!r}.")
        if not pipeline.tokenizer.is_fast:
            raise TypeError("A zero-shot pipeline needs a fast tokenizer, to tell the text from the hypothesis.")
        self.tokenizer = pipeline.tokenizer
        self.is_multi_label = multi_label or pipeline._postprocess_params.get("multi_label") or len(self.labels) == 1
        self._hypotheses = [template.format(label) for label in self.labels]
        self._pairs = TextReader(pipeline.model, pipeline.tokenizer, {"truncation": "only_first"})
        self._entailment = pipeline.entailment_id
        self._contradiction = -1 if self._entailment == 0 else 0

    def groups(self, batch: Batch) -> list[Group]:
        texts = [text for text in required_texts(batch) if isinstance(text, str)]
        if len(texts) < len(batch):
            raise TypeError("A zero-shot pipeline takes single texts, and makes each pair's second side itself.")
        by_label = [
            self._pairs.encode([(text, hypothesis) for text in texts], second_is_template=True)
            for hypothesis in self._hypotheses
        ]

        def scores(loan: Loan, rows: np.ndarray) -> torch.Tensor:
            logits = torch.stack([encoded.scores(loan, rows) for encoded in by_label], dim=1).float()
            entailment = logits[..., self._entailment]
            return entailment - logits[..., self._contradiction] if self.is_multi_label else entailment

        shapes = list(zip(*(encoded.shapes for encoded in by_label), strict=True))
        return [Group(rows, by_label[0].length(rows[0]), scores) for rows in rows_by(shapes)]
