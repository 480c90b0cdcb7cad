"""lime's text explainer, on xstab's words or on those that its own options ask for."""

import re
from dataclasses import dataclass

import numpy as np

from xstab._utils.checks import require
from xstab.explainers.adapters.lime.weights import Call, Settings, Weights
from xstab.explainers.function import placed
from xstab.features.text import Splitter, word_spans
from xstab.game import Game
from xstab.metrics.peers.lime import spread_out


@dataclass(frozen=True)
class _Separators:
    """lime's split_expression, which matches what stands between the words."""

    expression: str

    def __call__(self, text: str) -> list[tuple[int, int]]:
        edges = [0, *(edge for match in re.finditer(self.expression, text) for edge in match.span()), len(text)]
        return list(zip(edges[::2], edges[1::2], strict=True))


def splitter(options: Settings) -> Splitter | None:
    if options.get("char_level"):
        return r"\S"
    expression = options.get("split_expression")
    return expression if expression is None or callable(expression) else _Separators(expression)


def explain(game: Game, settings: Settings, call: Call) -> Weights:
    """Words that lime cuts otherwise than the game does are mapped onto the game's, by their characters."""
    lime_text = require("lime.lime_text", "lime")
    text = str(game.features.text)
    split = splitter(settings)
    spans = np.asarray(game.features.spans) if split is None else word_spans(text, split)
    if not len(spans):
        raise ValueError(f"split_expression leaves no word of {text[:40]!r}. Change it, or leave it out.")
    settings = {"bow": False, "mask_string": getattr(game.features, "mask", None) or "", **settings}
    if settings["bow"] and settings["mask_string"]:
        raise ValueError("With bow=True, lime deletes words and ignores a mask. Leave one of the two out.")

    words = [text[start:end] for start, end in spans.tolist()]
    settings |= {"split_expression": lambda _: list(words), "char_level": False}
    # lime finds each word by searching for it, and so may take an equal piece of text that is no word.
    found = lime_text.IndexedString(text, settings["split_expression"], bow=False)
    if not np.array_equal(found.string_start[found.positions], spans[:, 0]):
        raise ValueError("lime cannot place these words, as some also occur between them. Change split=, or use Lime.")
    explainer = lime_text.LimeTextExplainer(**settings)
    result = explainer.explain_instance(text, game.predictor, labels=(game.label,), **call)
    return Weights(placed(game, result).values, result.predict_proba[game.label])


def explain_masks(game: Game, settings: Settings, call: Call) -> Weights:
    """For any kind of input: lime gets a text whose words are the features' numbers."""
    numbers = [str(j) for j in range(game.n_features)]

    def outputs(texts: list[str]) -> np.ndarray:
        masks = np.zeros((len(texts), len(numbers)), bool)
        for mask, text in zip(masks, texts, strict=True):
            mask[[int(number) for number in text.split()]] = True
        return game(masks)[:, None]

    explainer = require("lime.lime_text", "lime").LimeTextExplainer(**settings)
    result = explainer.explain_instance(" ".join(numbers), outputs, labels=(0,), **call)
    return Weights(spread_out(result.local_exp[0], len(numbers)), result.predict_proba[0])
