# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -n auto --dist worksteal
SIMULATED = PYTHON=$(BIN)/python tests/cudasim/run
# Runs a command if the part named first has its system tools, and otherwise says what is missing.
IF_ABLE = $(BIN)/python -m tests.tools

.PHONY: demo fuzz test test-host test-cudasim on-cudasim test-oclgrind test-lasagne test-pycuda pycuda-tools lint
.PHONY: test-models test-clients test-keras test-pymc3 test-theano

demo: $(VENV)/has-demo
	$(BIN)/symgraph demo

test: test-host test-cudasim test-oclgrind test-lasagne test-pycuda

test-host: $(VENV)/has-dev
	rm -rf build/opencl-launches
	$(PYTEST) -p tests.oclgrind.record --record-launches build/opencl-launches

# The simulator's own tests, the device suite on it, then that suite's kernels through NVRTC. Needs Linux and g++.
test-cudasim: $(VENV)/has-dev
	$(IF_ABLE) cudasim $(MAKE) on-cudasim

on-cudasim:
	$(SIMULATED) $(BIN)/python -m pytest tests/cudasim
	mkdir -p build && rm -f build/cuda-modules
	CUDASIM_RECORD=$(CURDIR)/build/cuda-modules $(SIMULATED) $(PYTEST) --device cuda0
	$(BIN)/python -m tests.cudasim.spills build/cuda-modules

# Each OpenCL kernel that those tests launched, once more under Oclgrind.
test-oclgrind: test-host
	$(IF_ABLE) oclgrind oclgrind $(BIN)/python -m tests.oclgrind.replay build/opencl-launches

# Lasagne 0.1's own tests, then a convolutional network written for it, on each kind of device.
test-lasagne: $(VENV)/has-dev
	$(BIN)/python -m tests.clients.lasagne_suite

# The text that distilgpt2 generates, against NumPy; MiniLM from ONNX; and every operator test of ONNX, compiled.
# It downloads 440 MB, so is not part of `make test`.
test-models: $(VENV)/has-dev
	SYMGRAPH_TEST_MODEL=distilbert/distilgpt2 $(BIN)/python -m pytest tests/examples/test_generate_text.py -k published
	SYMGRAPH_TEST_ONNX=all $(BIN)/python -m pytest tests/onnx_models -k "published or operator"

# The other projects' own tests. They take several minutes, so are not part of `make test`.
test-clients: test-lasagne test-keras test-pymc3 test-theano

test-keras test-pymc3: test-%: $(VENV)/has-clients
	$(BIN)/python -m tests.clients.library_suite $*

test-theano: $(VENV)/has-clients
	$(BIN)/python -m tests.clients.theano_suite

# Ops written with PyCUDA and scikit-cuda, on the simulator. `make pycuda-tools` installs those two and nvcc.
test-pycuda: $(VENV)/has-dev
	$(IF_ABLE) pycuda $(BIN)/python -m tests.pycuda_ops.tools run $(BIN)/python -m pytest tests/pycuda_ops

pycuda-tools: $(VENV)/has-dev
	$(BIN)/python -m tests.pycuda_ops.tools install

# Random programs against NumPy; about half an hour.
fuzz: $(VENV)/has-dev
	$(BIN)/python -m tests.fuzz.check 0 50000
	SYMGRAPH_FLAGS=device=opencl0:0 POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable $(BIN)/python -m tests.fuzz.check 0 1000
	SYMGRAPH_FLAGS=device=cuda0 $(SIMULATED) $(BIN)/python -m tests.fuzz.check 0 1000
	$(BIN)/python -m tests.fuzz.mapped 0 10000
	$(BIN)/python -m tests.fuzz.extremes 0 10000
	SYMGRAPH_FLAGS=device=opencl0:0 POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable $(BIN)/python -m tests.fuzz.extremes 0 200
	SYMGRAPH_FLAGS=device=cuda0 $(SIMULATED) $(BIN)/python -m tests.fuzz.extremes 0 200

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-demo: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[demo]"
	touch $@

$(VENV)/has-clients: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[clients]"
	touch $@

$(VENV)/has-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[demo,models,mpi,opencl,dev]"
	touch $@
