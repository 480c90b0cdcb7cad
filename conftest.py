"""Docstring examples are tests too, and skip where they need an extra that is not installed."""

import doctest

import pytest

EXTRAS = {"captum", "dask", "lime", "PIL", "sentencex", "shap", "skimage", "torch", "transformers"}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except doctest.UnexpectedException as failure:
        error = failure.exc_info[1]
        cause = error.__cause__ or error  # xstab raises its advice from Python's own error.
        if isinstance(cause, ModuleNotFoundError) and cause.name in EXTRAS:
            pytest.skip(f"The example needs {cause.name}.")
        raise
