PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test lint notebooks

lab: .venv/installed  ## Open JupyterLab on the tour
	$(BIN)/gemmlab lab notebooks

test: .venv/installed  ## Run every test, notebooks included
	$(BIN)/python -m pytest --nbval-lax --nbval-current-env --numprocesses=auto --maxprocesses=4 --dist=loadfile

notebooks: .venv/installed  ## Run the notebooks and store their outputs
	$(BIN)/python docs/refresh_notebooks.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@
