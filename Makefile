PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test lint notebooks

lab: .venv/installed-lab  ## Open JupyterLab on the tour
	$(BIN)/gemmlab lab notebooks

test: .venv/installed  ## Run every test, notebooks included
	$(BIN)/python -m pytest --nbval-lax --nbval-current-env --numprocesses=auto --dist=loadfile

notebooks: .venv/installed  ## Run the notebooks and store their outputs
	$(BIN)/python docs/refresh_notebooks.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed-lab: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile --editable .
	touch $@

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --no-compile --editable '.[test]'
	touch $@ .venv/installed-lab

# An environment that uv made has no pip.
$(BIN)/pip:
	test -d .venv || $(PYTHON) -m venv .venv
	test -f $@ || $(BIN)/python -m ensurepip --default-pip
