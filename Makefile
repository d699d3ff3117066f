# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/has-demo
	$(BIN)/symgraph demo

test: $(VENV)/has-dev
	$(BIN)/python -m pytest -n auto --dist worksteal

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-demo: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[demo]"
	touch $@

$(VENV)/has-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[demo,opencl,dev]"
	touch $@
