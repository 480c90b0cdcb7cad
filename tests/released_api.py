"""Describe the public interface of the xstab that is installed, as JSON data.

At a release, record it with ``python tests/released_api.py > tests/fixtures/api-VERSION.json``.
"""

import importlib
import inspect
import json
from dataclasses import fields, is_dataclass

MODULES = [
    "xstab",
    "xstab.analogy",
    "xstab.conditioning",
    "xstab.explainers",
    "xstab.features",
    "xstab.metrics",
    "xstab.models",
    "xstab.noise",
]
SPECIAL_METHODS = {"__call__", "__getitem__", "__iter__", "__len__", "_repr_html_"}


def arguments(function):
    """As in ``["x", "k=", "*", "rng=", "**options"]``, where "=" marks a default."""
    listed = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in listed:
            listed.append("*")
        if parameter.kind is parameter.VAR_POSITIONAL:
            listed += ["*args", "*"]
        elif parameter.kind is parameter.VAR_KEYWORD:
            listed.append("**options")
        else:
            listed.append(name if parameter.default is parameter.empty else f"{name}=")
    return listed


def members(cls):
    """The public methods, properties and fields that xstab gives a class."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("xstab")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_") or name in SPECIAL_METHODS}
    # scikit-learn writes its set_fit_request and the like into each estimator.
    names = {name for name in names if not name.endswith("_request")}
    found = {field.name: None for field in fields(cls)} if is_dataclass(cls) else {}
    for name in names:
        member = getattr(cls, name)
        found[name] = arguments(member) if inspect.isfunction(member) or inspect.ismethod(member) else None
    return found


def describe():
    """For each public name, its arguments, or None if it is not called."""
    api = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            path = f"{module.__name__}:{name}"
            is_class = inspect.isclass(value) and not issubclass(value, Exception)
            api[path] = arguments(value) if is_class or inspect.isfunction(value) else None
            if is_class:
                api |= {f"{path}.{member}": listed for member, listed in members(value).items()}
    return api


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(listed)}" for name, listed in sorted(describe().items())]
    print("{", ",\n".join(lines), "}", sep="\n")
