"""Tell the kinds of torch model apart, and read what a transformers config says of the outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch

from xstab._utils.checks import is_from
from xstab._utils.types import Label
from xstab.models.networks.labels import CausalReader, EncoderDecoderReader
from xstab.models.networks.modules import core, describe, language_model
from xstab.models.networks.network import Activation, Network, Reader
from xstab.models.networks.session import session_of
from xstab.models.networks.tensors import ImageReader, PlainReader, as_rgb
from xstab.models.networks.texts import TextReader, ZeroShotReader
from xstab.models.outputs import has_labels, place_by_label
from xstab.models.templates import TemplateLike, TextTemplate

if TYPE_CHECKING:
    from transformers import Pipeline, PretrainedConfig, PreTrainedTokenizerBase

    from xstab.models.request import Request

_PROMPT_ADVICE = (
    "generates text, so it has no classes of its built_in. Give it a prompt and labels: "
    'xstab.models.PromptClassifier(model, tokenizer, "Review: {text}\\nSentiment:", ["negative", "positive"]). '
    "To explain its answers from passages, pass xstab.models.TextGenerator(model, tokenizer)."
)
_SIMILARITY_ADVICE = (
    "gives vectors, which are no prediction. Explain a text's similarity to a query: xstab.as_predictor(lambda texts: "
    'model.similarity(model.encode(texts), model.encode([query])), task="regression").'
)
_CROSS_ENCODER_ADVICE = (
    'wraps a transformers model. Pass xstab.as_predictor(model.model, model.tokenizer, task="regression").'
)


class Recognised(NamedTuple):
    function: Callable[..., object]
    description: str
    #: The model's names for its outputs, and the name of its task, where it says.
    class_names: Sequence[Label] | None = None
    task: str | None = None
    #: Whether `class_names` were made from the user's, and so stand in their place.
    has_users_names: bool = False


class _Head(NamedTuple):
    activation: Activation
    class_names: Sequence[Label] | None = None
    task: str | None = None


def as_network(request: Request) -> Recognised:
    """The function that runs a pipeline, a transformers model or a plain module."""
    if is_from(request.model, "sentence_transformers") and request.tokenizer is None:
        advice = _SIMILARITY_ADVICE if hasattr(request.model, "similarity") else _CROSS_ENCODER_ADVICE
        raise TypeError(f"A {type(request.model).__name__} {advice}")
    if isinstance(request.model, torch.nn.Module):
        return _from_module(request, request.model, request.tokenizer, {}, None)
    return _from_pipeline(request, request.model)


def as_prompted_network(
    module: torch.nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    template: TemplateLike,
    labels: Sequence[str],
    batch_size: int | None,
) -> tuple[Network, str]:
    """The function that runs a language model as a classifier, and its description."""
    kind = EncoderDecoderReader if language_model(module).config.is_encoder_decoder else CausalReader
    reader = kind(module, tokenizer, TextTemplate(template, tokenizer), labels)
    return Network(module, reader, "logits", batch_size), f"{describe(module)}, prompted"


def _from_pipeline(request: Request, pipeline: Pipeline) -> Recognised:
    kinds = [kind.__name__ for kind in type(pipeline).__mro__]
    if kinds[0] == "ZeroShotClassificationPipeline":
        return _from_zero_shot(request, pipeline)
    if any("Generation" in kind for kind in kinds):
        raise TypeError(f"A {kinds[0]} {_PROMPT_ADVICE}")
    takes_images = "ImageClassificationPipeline" in kinds
    if not takes_images and "TextClassificationPipeline" not in kinds:
        raise TypeError(
            f"Pipelines for text, zero-shot and image classification are taken as they are; got a {kinds[0]}. "
            "Wrap it in a function from a list of inputs to probabilities."
        )
    if kinds[0] not in ("TextClassificationPipeline", "ImageClassificationPipeline"):
        head = _head(core(pipeline.model).config, None, request)
        return Recognised(_CustomPipeline(pipeline, takes_images), kinds[0], head.class_names, head.task)
    asked = pipeline._postprocess_params.get("function_to_apply")
    built_in = pipeline.image_processor if takes_images else pipeline.tokenizer
    preparer = built_in if request.tokenizer is None else request.tokenizer
    return _from_module(request, pipeline.model, preparer, pipeline._preprocess_params, getattr(asked, "value", asked))


def _from_zero_shot(request: Request, pipeline: Pipeline) -> Recognised:
    if _is_regression(request):
        raise ValueError("A zero-shot pipeline gives probabilities of classes. Leave task out.")
    reader = ZeroShotReader(pipeline, request.class_names, multi_label=_task_name(request) == "multilabel")
    head = _classifier_head(reader.labels, reader.is_multi_label)
    network = Network(pipeline.model, reader, head.activation, request.batch_size)
    has_users_names = request.class_names is not None and list(request.class_names) == reader.labels
    return Recognised(network, f"{describe(pipeline.model)}, zero-shot", head.class_names, head.task, has_users_names)


def _from_module(
    request: Request, module: torch.nn.Module, preparer: object, options: dict[str, object], asked: str | None
) -> Recognised:
    """`preparer` makes the module's inputs. `options` and `asked` are a pipeline's, for it and for the logits."""
    model = core(module)
    if is_from(model, "transformers") and model.can_generate():
        raise TypeError(f"{type(model).__name__} {_PROMPT_ADVICE}")
    reader = _reader(module, preparer, options, is_pipeline=module is not request.model)
    if not is_from(model, "transformers"):
        head = _plain_head(request)
    elif preparer is None:
        raise TypeError(
            "A transformers model needs its tokenizer or its image processor: "
            "pass xstab.as_predictor(model, tokenizer)."
        )
    else:
        head = _head(model.config, asked, request)
    network = Network(module, reader, head.activation, request.batch_size)
    return Recognised(network, describe(module), head.class_names, head.task)


def _reader(module: torch.nn.Module, preparer: object, options: dict[str, object], *, is_pipeline: bool) -> Reader:
    if preparer is not None and not callable(preparer):
        raise TypeError(f"tokenizer must be a loaded tokenizer, or a function that encodes texts; got {preparer!r}.")
    if not is_from(preparer, "transformers"):
        return PlainReader(preparer)
    if hasattr(preparer, "all_special_tokens"):
        return TextReader(module, preparer, options)
    return ImageReader(preparer, turns_upright=is_pipeline)


def _plain_head(request: Request) -> _Head:
    if request.logits:
        return _Head("sigmoid" if _task_name(request) == "multilabel" else "logits")
    return _Head("none" if _is_regression(request) else "probabilities")


def _head(config: PretrainedConfig, asked: str | None, request: Request) -> _Head:
    """What the transformers pipeline would make of the logits, unless the user says otherwise."""
    labels = _labels(config)
    left_to_config = request.task is None and not request.logits and asked in (None, "none")
    if _is_regression(request) or (left_to_config and config.problem_type == "regression"):
        return _Head("none", labels if len(labels) > 1 else None, "regression")
    if asked == "none" and not request.logits:
        raise ValueError(
            'The pipeline has function_to_apply="none", so it returns logits. Pass as_predictor(..., logits=True), '
            'or task="regression" to explain them as they are.'
        )
    declared = asked != "softmax" and config.problem_type == "multi_label_classification"
    return _classifier_head(labels, asked == "sigmoid" or declared or _task_name(request) == "multilabel")


def _classifier_head(labels: Sequence[Label], is_multi_label: bool) -> _Head:
    if len(labels) == 1:
        return _Head("sigmoid", [f"not {labels[0]}", labels[0]], "classification")
    return _Head("sigmoid", labels, "multilabel") if is_multi_label else _Head("logits", labels, "classification")


def _labels(config: PretrainedConfig) -> list[str]:
    return [config.id2label[key] for key in sorted(config.id2label, key=int)]


def _task_name(request: Request) -> str | None:
    return None if request.task is None else request.task.name


def _is_regression(request: Request) -> bool:
    return request.task is not None and not request.task.has_classes


@dataclass(frozen=True)
class _CustomPipeline:
    """A subclass may do anything around its model, so it is called as it is."""

    pipeline: Pipeline
    takes_images: bool

    def __call__(self, batch: list) -> object:
        labels = _labels(core(self.pipeline.model).config)
        with session_of(self.pipeline.model):
            if self.takes_images:
                output = self.pipeline([as_rgb(image) for image in batch], top_k=len(labels))
            else:
                output = self.pipeline(batch, top_k=None, truncation=True)
        return place_by_label(output, labels)[0] if has_labels(output) else output
