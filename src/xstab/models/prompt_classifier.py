"""A language model, a prompt and some labels, as a classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from xstab._utils.checks import is_from, whole_number
from xstab._utils.types import Model
from xstab.models.batches import Batch, take
from xstab.models.predictor import WIDE_BATCH, Origin, Predictor
from xstab.models.tasks import task_named

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from xstab.models.networks.network import Network


class PromptClassifier(Predictor):
    """A ``predict_proba`` over `labels`, from their likelihood after ``template.format(text=...)``.

    Only the text is explained and perturbed, never the template. A causal model reads the part of the template
    before the text once a batch, so long instructions and examples cost little there. A prompt after which the labels
    together have under 1% of the probability is refused, with what the model would say instead.

    Parameters
    ----------
    model : transformers model
        A causal or an encoder-decoder language model, such as ``AutoModelForCausalLM`` loads.
    tokenizer : transformers tokenizer
        The model's tokenizer. It must be a fast one, as ``AutoTokenizer`` loads.
    template : str or list of dict
        The prompt, with ``{text}`` where the input goes, and ``{text_pair}`` for a pair's second side.
        A list of messages, such as ``[{"role": "user", "content": "Is this rude? {text}"}]``, goes through the
        tokenizer's chat template. A last message of the assistant's is the beginning of its answer.
    labels : sequence of str
        The possible answers, each of any number of tokens. A space is put before them where one belongs. A number,
        or a label that begins another, counts only where it ends, so "1" takes nothing from "10".
    batch_size : int, optional
        The most prompts in one forward pass.

    Attributes
    ----------
    class_names : tuple of str
        The labels, one for each column.
    n_queries : int
        How many texts the model has really evaluated.

    Examples
    --------
    >>> import xstab
    >>> from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
    >>> model = AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")
    >>> tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
    >>> template = "Review: {text}\\nIs this review positive or negative?"
    >>> classifier = PromptClassifier(model, tokenizer, template, ["negative", "positive"])
    >>> explanation = xstab.explain(classifier, "a dull film")
    >>> explanation.label_name, explanation.features[explanation.values.argmax()]
    ('negative', 'dull')
    """

    function: Network

    def __init__(
        self,
        model: Model,
        tokenizer: PreTrainedTokenizerBase,
        template: str | Sequence[Mapping[str, str]],
        labels: Sequence[str],
        *,
        batch_size: int | None = None,
    ) -> None:
        batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        names = _checked_labels(labels)
        if not is_from(model, "torch"):
            raise TypeError(
                f"model must be a transformers language model; got a {type(model).__name__}. "
                "For a pipeline, pass pipe.model and pipe.tokenizer."
            )
        if not getattr(tokenizer, "is_fast", False):
            raise TypeError(
                "tokenizer must be a fast one, which can tell the text's tokens from the template's, "
                f"as AutoTokenizer.from_pretrained loads it; got a {type(tokenizer).__name__}."
            )
        from xstab.models.networks.recognise import as_prompted_network

        network, description = as_prompted_network(model, tokenizer, template, names, batch_size)
        self._labels = network.reader.labels  # type: ignore[attr-defined]
        origin = Origin(model, description, is_costly=True, class_names=names)
        super().__init__(network, batch_size=WIDE_BATCH, task=task_named("classification"), origin=origin)

    def verify(self, inputs: Batch, *, thorough: bool = False) -> None:
        """Also refuse the first of `inputs` if the model would give none of the labels for it."""
        super().verify(inputs, thorough=thorough)
        with self.function.attached(), self._labels.judged_afresh():
            self(take(inputs, np.arange(1)))


def _checked_labels(labels: Sequence[str]) -> list[str]:
    names = [] if isinstance(labels, str | set | Mapping) or not hasattr(labels, "__iter__") else list(labels)
    if len(names) < 2 or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError(f'labels must be a list of at least two answers, such as ["no", "yes"]; got {labels!r}.')
    return [str(name) for name in names]
