"""How a checkpoint of version 1 recognised its call. Files that exist depend on every line here, so none changes.

The digests were guessed from public attributes and bytecode. They miss the table behind a `GaussianNoise`, and
whatever a function reads from outside its code.
"""

import dis
import math
import re
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xstab.audit.storage.format import Json
from xstab.audit.storage.identity import Call, Comparison, Probes, agree
from xstab.features import FeatureSpace
from xstab.noise.embedding import is_network

_PUBLIC_ATTRIBUTES = {
    "EmbeddingNoise": ("draw", "embedding", "relative"),
    "ExactShapley": (),
    "GaussianNoise": (),
    "KernelShap": ("n_samples",),
    "Lime": ("alpha", "kernel_width", "n_samples"),
    "LimeAdapter": ("n_samples", "options"),
    "SampleShapley": ("n_samples",),
    "ShapAdapter": ("algorithm", "n_samples", "options"),
    "SurrogateShapley": ("n_samples",),
    "Typos": (),
}
_LATER_ARGUMENTS = ("level", "label", "retrained", "segments", "sources", "features")
_MAX_BACKGROUND = 1000
_DEFAULT_DRAWS = 10
_MAX_DEPTH = 5
_MISSING = np.float64(np.nan).view(np.uint64)


class _Released(NamedTuple):
    """Stands for an object of xstab 0.1."""

    name: str
    attributes: dict[str, Any]


def _released_space(space: FeatureSpace) -> FeatureSpace:
    """With the fixed sample that stood in for a large background."""
    if space.background is None or len(space.background) <= _MAX_BACKGROUND:
        return space
    rows = np.sort(np.random.default_rng(0).choice(len(space.background), _MAX_BACKGROUND, replace=False))
    return replace(space, background=space.background.take(rows, axis=0))


def compare(header: Json, call: Call) -> Comparison:
    space = _released_space(call.space)
    given = call.everything
    arguments = {
        **given,
        "inputs": list(call.xs),
        "explainer": [one or _Released("SurrogateShapley", {"n_samples": None}) for one in call.explainers],
        "input_noise": given.get("input_noise") or _default_noise(call),
        "background": space.background,
        "split": space.split or _split_of_lime(call),
        "mask": space.mask,
        "repeats": given.get("repeats") or 2 * math.ceil(_DEFAULT_DRAWS / len(call.xs)),
    }
    changed = [name for name, digest in header["arguments"].items() if _digest(arguments.get(name)) != digest]
    changed += [name for name in _LATER_ARGUMENTS if _is_given(given.get(name))]
    stored = [np.array(answers, float) for answers in header["answers"]]
    same_model = agree(stored, Probes(call.predictor, call.xs, space).model(call.predictor))
    if not changed and same_model is False:
        changed = ["model"]
    unchecked = ["model"] if same_model is None else []
    if type(given.get("input_noise")).__name__ == "GaussianNoise":
        unchecked.append("input_noise")
    return Comparison(changed, unchecked)


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, list | tuple) and not value)


def _default_noise(call: Call) -> _Released:
    if not isinstance(call.xs[0], str):
        return _Released("GaussianNoise", {})
    if is_network(call.predictor):
        return _Released("EmbeddingNoise", {"draw": "shared", "embedding": None, "relative": False})
    return _Released("Typos", {})


def _split_of_lime(call: Call) -> Any:
    """The options of a `LimeAdapter` cut the text for every explainer."""
    for options in (one.options for one in call.explainers if type(one).__name__ == "LimeAdapter"):
        if options.get("char_level"):
            return r"\S"
        if expression := options.get("split_expression"):
            return expression if callable(expression) else _Released("_Separators", {"expression": expression})
    return None


def _digest(value: Any) -> str:
    return blake2b(ascii(_traits(value)).encode(), digest_size=8).hexdigest()


def _traits(value: Any, depth: int = 0) -> Any:
    inner = partial(_traits, depth=depth + 1)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | bytes | int | float | re.Pattern | None):
        return getattr(value, "pattern", value)
    if isinstance(value, pd.DataFrame | np.ndarray):
        return _row_digests(value if value.ndim == 2 else np.reshape(value, (1, -1))).tolist()
    if depth > _MAX_DEPTH:
        return type(value).__name__
    if isinstance(value, _Released):
        return value.name, inner(value.attributes)
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, dict):
        return sorted((str(name), inner(item)) for name, item in value.items())
    if isinstance(value, partial):
        return inner((value.func, value.args, value.keywords))
    if isinstance(value, MethodType):
        return value.__qualname__
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_traits(constant, depth) for constant in value.co_consts]
    if isinstance(value, FunctionType):
        defaults = value.__defaults__, value.__kwdefaults__
        return value.__name__, inner(value.__code__), inner(defaults), _captured(value)
    kind = type(value)
    if kind.__module__.startswith("xstab.") and kind.__name__ in _PUBLIC_ATTRIBUTES:
        return kind.__name__, inner({name: getattr(value, name) for name in _PUBLIC_ATTRIBUTES[kind.__name__]})
    attributes = getattr(value, "__dict__", {})
    scalars = {name: item for name, item in attributes.items() if not name.startswith("_") and _is_scalar(item)}
    return getattr(value, "__qualname__", kind.__name__), inner(scalars)


def _captured(function: FunctionType) -> list[Any]:
    """The numbers and strings in a closure, except counters that the function itself advances."""
    written = {step.argval for step in dis.get_instructions(function) if step.opname == "STORE_DEREF"}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return [cell.cell_contents for name, cell in cells if name not in written and _is_scalar(cell.cell_contents)]


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float)


def _row_digests(table: pd.DataFrame | np.ndarray) -> np.ndarray:
    if isinstance(table, pd.DataFrame):
        cells = np.column_stack([_column_words(column) for _, column in table.items()])
        salts = _text_words([str(name) for name in table.columns])
    else:
        cells = _cell_words(table)
        salts = _scrambled(np.arange(1, table.shape[1] + 1, dtype=np.uint64))
    return _scrambled(cells + salts).sum(axis=1)


def _column_words(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.append(_cell_words(column.cat.categories.to_numpy()), _MISSING)[column.cat.codes.to_numpy()]
    dtype = getattr(column.dtype, "numpy_dtype", None)
    if dtype is not None and dtype.kind in "biuf":
        return np.where(column.isna(), _MISSING, _cell_words(column.to_numpy(dtype, na_value=dtype.type(0))))
    return _cell_words(column.to_numpy())


def _cell_words(cells: np.ndarray) -> np.ndarray:
    """Each cell as one uint64."""
    if cells.dtype.kind == "f":
        return cells.astype(np.float64).view(np.uint64)
    if cells.dtype.kind in "biumM":
        return cells.astype(np.int64).view(np.uint64)
    texts = [repr(cell.tolist() if isinstance(cell, np.ndarray) else cell) for cell in cells.ravel().tolist()]
    return _text_words(texts).reshape(cells.shape)


def _text_words(texts: list[str]) -> np.ndarray:
    parts = [blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest() for text in texts]
    return np.frombuffer(b"".join(parts), "<u8")


def _scrambled(words: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
