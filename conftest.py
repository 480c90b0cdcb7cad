"""Tests and docstring examples skip where they need an extra that is not installed."""

import doctest

import pytest

EXTRAS = {"captum", "dask", "lime", "openai", "PIL", "sentencex", "shap", "skimage", "torch", "transformers"}


def skip_if_extra(error):
    if isinstance(error, ModuleNotFoundError) and error.name in EXTRAS:
        pytest.skip(f"This needs {error.name}.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    # xstab raises its advice from Python's own error.
    try:
        return (yield)
    except ImportError as advice:
        skip_if_extra(advice.__cause__)
        raise
    except doctest.UnexpectedException as failure:
        error = failure.exc_info[1]
        skip_if_extra(error.__cause__ or error)
        raise
