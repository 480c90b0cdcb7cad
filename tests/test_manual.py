"""Run the code of the README, the manual and the notebooks, as a reader would."""

import json
import re
import warnings
from pathlib import Path

import pytest

import xstab

ROOT = Path(__file__).parents[1]
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if SAMPLE.search(page.read_text("utf-8"))
]
NOTEBOOKS = sorted(ROOT.glob("examples/notebooks/*.ipynb"))


def skip_without_imports(code):
    for package in ("torch", "transformers", "captum", "lime", "shap", "dask"):
        if re.search(rf"(import|from) {package}\b", code):
            pytest.importorskip(package)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_samples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    samples = SAMPLE.findall(page.read_text("utf-8"))
    skip_without_imports("".join(samples))
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    with warnings.catch_warnings(record=True, action="always") as caught:
        for sample in samples:
            exec(compile(sample, page.name, "exec"), names)
    assert [str(warning.message) for warning in caught if warning.category is xstab.XstabWarning] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_a_notebook_runs_and_shows_its_results(path, tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(path, 4)
    skip_without_imports("\n".join(cell.source for cell in notebook.cells))
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any('class="xstab' in output.get("data", {}).get("text/html", "") for output in outputs)
    assert "XstabWarning" not in json.dumps(outputs)
