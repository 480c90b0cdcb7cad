import importlib
import sys

import matplotlib
import pytest

matplotlib.use("agg")

# Without an OpenMP library these fail as they load, with errors that importorskip would not take for "missing".
for _booster in ("lightgbm", "xgboost"):
    try:
        importlib.import_module(_booster)
    except (ImportError, OSError, ValueError):
        sys.modules[_booster] = None


@pytest.fixture(autouse=True)
def _close_figures():
    from matplotlib import pyplot

    yield
    pyplot.close("all")
