# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints-dev.txt

.PHONY: demo test docs bench

demo: .venv/demo-ready
	$(BIN)/python examples/demo.py

test: .venv/dev-ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

docs: .venv/dev-ready
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

# docs/benchmarks.md says what DATA holds. Run this on an idle machine.
bench: .venv/dev-ready
	$(if $(DATA),,$(error Name the data folder, as in: make bench DATA=path/to/data))
	$(BIN)/python benchmarks/default_audit.py
	$(BIN)/python benchmarks/speed.py --data "$(DATA)"
	$(BIN)/python benchmarks/review.py --data "$(DATA)" --dask
	$(INSTALL) woodelf-explainer
	$(BIN)/python benchmarks/tree_shap.py --data "$(DATA)"
	$(BIN)/python benchmarks/kernel_shap.py
	$(BIN)/python benchmarks/text_columns.py
	$(BIN)/python benchmarks/reasons_and_gate.py --data "$(DATA)" --speed
	$(BIN)/python benchmarks/prompt_prefix.py
	$(BIN)/python benchmarks/backgrounds.py
	$(BIN)/python benchmarks/analogy_search.py
	$(BIN)/python benchmarks/query_accuracy.py --data "$(DATA)"

.venv/pip-ready:
	$(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	touch $@

.venv/demo-ready: pyproject.toml constraints-dev.txt .venv/pip-ready
	$(INSTALL) --editable .
	touch $@

.venv/dev-ready: pyproject.toml constraints-dev.txt .venv/pip-ready
	$(INSTALL) --editable ".[all]" --group dev
	touch $@
