# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -n auto --dist worksteal
SIMULATED = PYTHON=$(BIN)/python tests/cudasim/run

.PHONY: demo test test-host test-cudasim test-oclgrind test-lasagne lint

demo: $(VENV)/has-demo
	$(BIN)/symgraph demo

test: test-host test-cudasim test-oclgrind test-lasagne

test-host: $(VENV)/has-dev
	$(PYTEST)

# The simulator's own tests, the device suite on it, then that suite's kernels through NVRTC. Needs Linux and g++.
test-cudasim: $(VENV)/has-dev
	$(SIMULATED) $(BIN)/python -m pytest tests/cudasim
	mkdir -p build && rm -f build/cuda-modules
	CUDASIM_RECORD=$(CURDIR)/build/cuda-modules $(SIMULATED) $(PYTEST) --device cuda0
	$(BIN)/python -m tests.cudasim.spills build/cuda-modules

test-oclgrind: $(VENV)/has-dev
	oclgrind --data-races --uniform-writes --num-threads 1 $(PYTEST) -p tests.oclgrind --device opencl0:0

# Lasagne 0.1's own tests, then a convolutional network written for it, on each kind of device.
test-lasagne: $(VENV)/has-dev
	$(BIN)/python -m tests.clients.lasagne_suite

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
	$(BIN)/python -m pip install -q -e ".[demo,mpi,opencl,dev]"
	touch $@
