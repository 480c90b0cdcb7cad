"""Every public function and result says what goes in and what comes out, and has an example."""

import importlib
import inspect

import pytest

import xstab

validate = pytest.importorskip("numpydoc.validate").validate

PACKAGES = ["", ".analogy", ".conditioning", ".explainers", ".features", ".metrics", ".models", ".noise"]
UNDOCUMENTED_PARAMETERS = "PR01"
# No docstring, unknown or misplaced sections, parameters that differ from the signature, no Returns, no Examples.
FAULTS = {"GL06", "GL07", "GL08", UNDOCUMENTED_PARAMETERS, "PR02", "PR03", "PR04", "PR07", "RT01", "EX01"}
# Errors need no example, and docs/extending.md has those of the protocols.
EXEMPT = {"XstabWarning", "NoFeatures", "Design", "Estimate", "Explainer", "Native", "Task"}
EXEMPT |= {"Branch", "Cutter", "FeatureSpace", "Features", "InputNoise", "Source"}


def public_objects():
    for package in PACKAGES:
        module = importlib.import_module(xstab.__name__ + package)
        for name in set(module.__all__) - EXEMPT:
            value = getattr(module, name)
            if inspect.isclass(value) or inspect.isfunction(value):
                yield f"{value.__module__}.{name}", value


def faults_of(path, value):
    faults = {code for code, _ in validate(path)["errors"]} & FAULTS
    is_result = "Attributes\n" in value.__doc__ and "Parameters\n" not in value.__doc__
    return faults - {UNDOCUMENTED_PARAMETERS} if is_result else faults


def test_numpydoc_finds_no_fault_in_a_public_docstring():
    faults = {path: faults_of(path, value) for path, value in public_objects()}
    assert "xstab.audit.run.audit" in faults
    assert {path: found for path, found in faults.items() if found} == {}
