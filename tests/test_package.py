import subprocess
import sys

import xstab

HEAVY = {"torch", "transformers", "lime", "shap", "captum", "skimage", "dask", "distributed", "matplotlib", "numba"}
WITHOUT_EXTRAS = """
import sys

class Missing:
    def find_spec(self, name, path, target=None):
        if name in ("lime", "shap", "transformers", "distributed", "torch", "captum", "skimage"):
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Missing())
import xstab

def model(texts):
    return [0.6 + 0.01 * len(text) for text in texts]

print(xstab.explain(model, "a good film").top(1)[0][0])
for adapter in (xstab.LimeAdapter, xstab.ShapAdapter):
    try:
        xstab.explain(model, "a good film", adapter())
    except ImportError as error:
        print(error)
"""


def output_of(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_importing_loads_nothing_heavy():
    assert not HEAVY & set(output_of("import sys, xstab; print(*sys.modules)").split())


def test_the_core_needs_no_extra_and_a_missing_one_names_its_command():
    best, lime, shap = output_of(WITHOUT_EXTRAS).splitlines()
    assert best in ("good", "film")
    assert 'pip install ".[lime]"' in lime
    assert 'pip install ".[shap]"' in shap


def test_the_top_level_stays_small():
    assert len(xstab.__all__) <= 36
    assert all(getattr(xstab, name).__doc__ for name in xstab.__all__)
