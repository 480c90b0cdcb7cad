"""The lime package as an explainer, on texts, tables and images."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from xstab._utils.checks import require
from xstab._utils.tables import Table, frame_of
from xstab.explainers.adapters.base import Adapter, rows_by_weight, seeded
from xstab.explainers.design import with_exact_ties
from xstab.explainers.function import placed
from xstab.explainers.lime import Lime
from xstab.explainers.protocol import Estimate
from xstab.features import Features
from xstab.features.text import Splitter, word_spans
from xstab.game import Game
from xstab.metrics.peers.lime import scale_of, spread_out
from xstab.metrics.scores import summed

#: Arguments of lime's explainer, and of its ``explain_instance``. They are the user's, and of any type.
Settings: TypeAlias = dict[str, Any]
Call: TypeAlias = dict[str, Any]

# lime's defaults, where xstab must know them before lime runs.
_SAMPLES = 5000
_IMAGE_SAMPLES = 1000
_SPLIT_EXPRESSION = r"\W+"

_FLAG = (True, False)
# Each option's valid values, or None for any.
_FOR_CALL = {"num_features": None, "distance_metric": None, "model_regressor": None}
_FOR_ALL = {
    "kernel_width": None,
    "kernel": None,
    "feature_selection": ("none", "auto", "forward_selection", "highest_weights", "lasso_path"),
}
_FOR_TEXTS = {"bow": _FLAG, "mask_string": None, "split_expression": None, "char_level": _FLAG}
_FOR_TABLES = {
    "discretize_continuous": _FLAG,
    "discretizer": None,
    "sample_around_instance": _FLAG,
    "categorical_features": None,
    "training_labels": None,
}


class LimeAdapter(Adapter):
    """Runs the lime package's text, tabular or image explainer, with lime's defaults.

    So it draws 5,000 samples (1,000 for an image) and lists ten features; the others are NaN. In a text, lime removes
    all occurrences of a word together, and that weight is divided evenly among them. For a table, the background is
    lime's training data. An image is cut into xstab's segments. On any other input, such as a pair, lime's text
    explainer removes xstab's features. Unlike lime, it explains the predicted class and not class 1.

    Parameters
    ----------
    n_samples : int, optional
        lime's ``num_samples``.
    **lime_options
        Arguments of lime's explainer or of its ``explain_instance``. ``feature_selection="none"`` lists every
        feature, and ``bow=False`` scores each position.

    Examples
    --------
    >>> LimeAdapter(500, kernel_width=10)
    LimeAdapter(n_samples=500, kernel_width=10)
    """

    averages_background = False

    def __init__(self, n_samples: int | None = None, **lime_options: object) -> None:
        super().__init__(n_samples, lime_options, _FOR_CALL | _FOR_ALL | _FOR_TEXTS | _FOR_TABLES)

    @property
    def split(self) -> Splitter | None:
        """The words that the options ask for, if they do."""
        return _splitter(self.options)

    def budget(self, n_features: int) -> int:
        """The most masks that one explanation evaluates."""
        return self.n_samples or _SAMPLES

    def cost(self, features: Features) -> float:
        """The most queries that one explanation makes. lime averages over no background."""
        return self.n_samples or _method_for(features).n_samples

    def validate(self, n_features: int) -> None:
        """Refuse a budget that does not suit this many features."""
        if self.n_samples is not None:
            Lime(self.n_samples).validate(n_features)

    def explain(self, game: Game, rng: np.random.Generator) -> Estimate:
        """One score for each of the game's features."""
        method = _method_for(game.features)
        if misplaced := sorted(self.options.keys() - {*_FOR_CALL, *_FOR_ALL, *method.options}):
            raise TypeError(f"The lime options {misplaced} are not for this kind of input. Leave them out.")
        self.validate(game.n_features)

        settings = {name: value for name, value in self.options.items() if name not in _FOR_CALL}
        settings["random_state"] = int(rng.integers(2**32))
        call = {name: value for name, value in self.options.items() if name in _FOR_CALL}
        call["num_samples"] = self.n_samples or method.n_samples
        # lime's discretiser and a user's regressor may draw from the global generator.
        with seeded(rng):
            scores, output, scale = method.run(game, settings, call)
        return Estimate.without_errors(with_exact_ties(scores, abs(output)))._replace(scale=scale)


class _Weights(NamedTuple):
    scores: np.ndarray
    #: The explained output for the whole input.
    output: float
    scale: str | None = None


class _Method(NamedTuple):
    """One of lime's explainers."""

    run: Callable[[Game, Settings, Call], _Weights]
    options: Mapping[str, object]
    n_samples: int = _SAMPLES


def _method_for(features: Features) -> _Method:
    if features.columns_of is not None:
        return _Method(_explain_row, _FOR_TABLES)
    if features.text is not None and isinstance(features.x, str):
        return _Method(_explain_text, _FOR_TEXTS)
    if features.owners is not None and features.owners.ndim == 2:
        return _Method(_explain_image, {}, _IMAGE_SAMPLES)
    return _Method(_explain_masks, {})


def _explain_text(game: Game, settings: Settings, call: Call) -> _Weights:
    """Words that lime cuts otherwise than the game does are mapped onto the game's, by their characters."""
    lime_text = require("lime.lime_text", "lime")
    text = str(game.features.text)
    spans = np.asarray(game.features.spans)
    if (split := _splitter(settings)) is not None:
        spans = word_spans(text, split)
    elif np.array_equal(spans, word_spans(text)):  # Any other cut is the user's choice, and stands.
        spans = word_spans(text, _Separators(_SPLIT_EXPRESSION))
    if not len(spans):
        raise ValueError(f"lime finds no word in {text[:40]!r}. Pass a split_expression that does.")
    if mask := settings.get("mask_string") or getattr(game.features, "mask", None):
        settings = {"bow": False, "mask_string": mask, **settings}
    if mask and settings["bow"]:
        raise ValueError("With bow=True, lime deletes words and ignores a mask. Leave one of the two out.")

    words = [text[start:end] for start, end in spans.tolist()]
    settings |= {"split_expression": lambda _: list(words), "char_level": False}
    # lime finds each word by searching for it, and so may take an equal piece of text that is no word.
    found = lime_text.IndexedString(text, settings["split_expression"], bow=False)
    if not np.array_equal(found.string_start[found.positions], spans[:, 0]):
        raise ValueError("lime cannot place these words, as some also occur between them. Change split=, or use Lime.")
    explainer = lime_text.LimeTextExplainer(**settings)
    result = explainer.explain_instance(text, game.predictor, labels=(game.label,), **call)
    return _Weights(placed(game, result).values, result.predict_proba[game.label])


def _explain_masks(game: Game, settings: Settings, call: Call) -> _Weights:
    """For any kind of input: lime gets a text whose words are the features' numbers."""
    numbers = [str(j) for j in range(game.n_features)]

    def outputs(texts: list[str]) -> np.ndarray:
        masks = np.zeros((len(texts), len(numbers)), bool)
        for mask, text in zip(masks, texts, strict=True):
            mask[[int(number) for number in text.split()]] = True
        return game(masks)[:, None]

    explainer = require("lime.lime_text", "lime").LimeTextExplainer(**settings)
    result = explainer.explain_instance(" ".join(numbers), outputs, labels=(0,), **call)
    return _Weights(spread_out(result.local_exp[0], len(numbers)), result.predict_proba[0])


def _splitter(options: Settings) -> Splitter | None:
    if options.get("char_level"):
        return r"\S"
    expression = options.get("split_expression")
    return expression if expression is None or callable(expression) else _Separators(expression)


@dataclass(frozen=True)
class _Separators:
    """lime's split_expression, which matches what stands between the words."""

    expression: str

    def __call__(self, text: str) -> list[tuple[int, int]]:
        edges = [0, *(edge for match in re.finditer(self.expression, text) for edge in match.span()), len(text)]
        return list(zip(edges[::2], edges[1::2], strict=True))


def _explain_image(game: Game, settings: Settings, call: Call) -> _Weights:
    """lime keeps each segment with an even chance. Its loop would print a progress bar for every explanation."""
    from sklearn.metrics import pairwise_distances

    explainer = require("lime.lime_image", "lime").LimeImageExplainer(**settings)
    masks = explainer.random_state.randint(0, 2, (call["num_samples"], game.n_features))
    masks[0] = 1
    outputs = game(masks.astype(bool))
    _, selected, *_ = explainer.base.explain_instance_with_data(
        masks,
        outputs[:, None],
        pairwise_distances(masks, masks[:1], metric=call.get("distance_metric", "cosine")).ravel(),
        0,
        call.get("num_features", game.n_features),
        model_regressor=call.get("model_regressor"),
        feature_selection=explainer.feature_selection,
    )
    return _Weights(spread_out(selected, game.n_features), outputs[0])


def _explain_row(game: Game, settings: Settings, call: Call) -> _Weights:
    """The columns of one feature, such as a group, are summed."""
    game.require_background()
    coded = _CodedTable(_background_and_row(game.features), settings.pop("categorical_features", None))
    training = coded.codes[:-1]
    if (training == training[0]).all():
        raise ValueError(
            "lime draws its samples from the background's spread, and these rows are all the same. Pass 100 or more "
            "rows of the training data. For one reference row, use xstab.Lime() or xstab.KernelShap()."
        )
    # As a regression, lime explains one column of any model, and does not ask that the columns sum to 1.
    explainer = require("lime.lime_tabular", "lime").LimeTabularExplainer(
        training, mode="regression", categorical_features=coded.categorical, **settings
    )

    def output(codes: np.ndarray) -> np.ndarray:
        return game.predictor(game.features.conform(coded.decode(codes)))[:, game.label]

    result = explainer.explain_instance(coded.codes[-1], output, **call)
    by_column = spread_out(result.local_exp[1], training.shape[1])
    scores = summed(by_column, np.asarray(game.features.owners), game.n_features)
    return _Weights(scores, result.predicted_value, scale_of(result))


def _background_and_row(features: Features) -> Table:
    rows = rows_by_weight(features)
    masks = np.zeros((len(rows) + 1, len(features.names)), bool)
    masks[-1] = True
    return features.build_against(masks, np.append(rows, 0))


class _CodedTable:
    """A table as finite floats, which are all that lime takes. It has the background's rows, then the explained one."""

    def __init__(self, table: Table, categorical: Iterable[object] | None) -> None:
        self._table = table
        self._frame = pd.DataFrame(table).infer_objects().add_prefix("x") if isinstance(table, np.ndarray) else table
        names = list(map(str, self._frame.columns))
        named = set() if categorical is None else {_position(column, names) for column in categorical}
        #: For each categorical column, a row that has each code.
        self._examples: dict[int, np.ndarray] = {}
        self.codes = np.empty(self._frame.shape)
        for j, (_, column) in enumerate(self._frame.items()):
            numbers = column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "iuf" else np.array([np.nan])
            known = numbers[:-1][np.isfinite(numbers[:-1])]
            # A missing value in the row is a separate category, and lime would add unit noise to a constant.
            if j in named or not np.isfinite(numbers[-1]) or len(np.unique(known)) < 2:
                self.codes[:, j] = pd.factorize(column, use_na_sentinel=False)[0]
                self._examples[j] = np.unique(self.codes[:, j], return_index=True)[1]
            else:
                self.codes[:, j] = np.where(np.isfinite(numbers), numbers, np.median(known))
        self.categorical = list(self._examples)

    def decode(self, codes: np.ndarray) -> Table:
        columns = []
        for j, (_, column) in enumerate(self._frame.items()):
            if j in self._examples:
                decoded = column.take(self._examples[j][codes[:, j].astype(int)])
            elif column.dtype.kind in "iu":
                decoded = pd.Series(codes[:, j].round().clip(column.min(), column.max())).astype(column.dtype)
            else:
                decoded = pd.Series(codes[:, j]).astype(column.dtype)
            columns.append(decoded.to_numpy() if isinstance(column.dtype, np.dtype) else decoded.array)
        frame = frame_of(columns, self._frame.columns)
        return frame.to_numpy(self._table.dtype) if isinstance(self._table, np.ndarray) else frame


def _position(column: object, names: list[str]) -> int:
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, int | np.integer) and not isinstance(column, bool) and 0 <= column < len(names):
        return int(column)
    raise ValueError(f"categorical_features must hold column names or positions below {len(names)}; got {column!r}.")
