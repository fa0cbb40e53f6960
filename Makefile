PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test lint

lab: .venv/installed  ## Open JupyterLab on the tour
	$(BIN)/gemmlab lab notebooks

test: .venv/installed  ## Run every test, notebooks included
	$(BIN)/python -m pytest --nbval-lax --nbval-current-env

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@
