import matplotlib
import pytest

matplotlib.use("agg")
collect_ignore = ["tiny_transformers.py", "plain_networks.py"]  # They need torch, and hold no tests.


@pytest.fixture(autouse=True)
def _close_figures():
    from matplotlib import pyplot

    yield
    pyplot.close("all")
