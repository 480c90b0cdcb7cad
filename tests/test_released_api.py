"""Programs written for a release keep working: no public name or argument disappears or moves."""

import importlib
import json
from functools import reduce
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
from released_api import arguments

import xstab

RELEASED = json.loads((Path(__file__).parent / "fixtures" / "api-0.1.0.json").read_text())


def positional(listed):
    return [name.rstrip("=") for name in takewhile(lambda name: not name.startswith("*"), listed)]


def broken_calls(old, new):
    """The ways in which a call that fitted the `old` arguments could fail on the `new` ones."""
    problems = [f"{name} is gone or required" for name in old if name != "*" and not {name, f"{name}="} & set(new)]
    problems += [f"{name} is newly required" for name in new if name.isidentifier() and name not in old]
    if positional(new)[: len(positional(old))] != positional(old):
        problems.append(f"the positions {positional(old)} became {positional(new)}")
    return problems


def problems_of(path):
    module_name, qualified = path.split(":")
    module = importlib.import_module(module_name)
    *owners, name = qualified.split(".")
    if qualified.partition(".")[0] not in module.__all__:
        return ["it left __all__"]
    owner = reduce(getattr, owners, module)
    is_field = any(name in getattr(base, "__annotations__", {}) for base in getattr(owner, "__mro__", ()))
    if not hasattr(owner, name) and not is_field:
        return ["it is gone"]
    return [] if RELEASED[path] is None else broken_calls(RELEASED[path], arguments(getattr(owner, name)))


@pytest.mark.parametrize("module", sorted({path.partition(":")[0] for path in RELEASED}))
def test_every_released_name_takes_its_arguments_in_their_positions(module):
    problems = {path: problems_of(path) for path in RELEASED if path.startswith(f"{module}:")}
    assert {path: found for path, found in problems.items() if found} == {}


@pytest.mark.parametrize(
    "new",
    [
        ["k=", "x", "*", "rng="],
        ["x", "by=", "k=", "*", "rng="],
        ["x", "*", "k=", "rng="],
        ["x", "k", "*", "rng="],
        ["x", "k="],
        ["x", "k=", "*", "rng=", "level"],
    ],
)
def test_a_moved_removed_or_newly_required_argument_is_noticed(new):
    old = ["x", "k=", "*", "rng="]
    assert broken_calls(old, new)
    assert not broken_calls(old, [*old, "level="])


def test_objects_keep_the_attributes_that_their_constructors_set():
    predictor = xstab.as_predictor(lambda rows: np.full(len(rows), 0.5))
    released = [
        (predictor, "function batch_size class_names bounded n_queries is_random"),
        (xstab.ProbabilityPerturber(predictor, 0.1), "clean noise n_queries class_names"),
        (xstab.LimeAdapter(), "n_samples options"),
        (xstab.ShapAdapter(), "algorithm n_samples options"),
    ]
    assert [(value, name) for value, names in released for name in names.split() if not hasattr(value, name)] == []
