import matplotlib
import pytest

matplotlib.use("agg")
collect_ignore = ["tiny_transformers.py"]  # It needs torch, and holds no tests.


@pytest.fixture(autouse=True)
def _close_figures():
    from matplotlib import pyplot

    yield
    pyplot.close("all")
