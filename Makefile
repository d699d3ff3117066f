# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# PyMC needs Python 3.12 or later, so has an environment of its own.
PYMC_VENV ?= build/pymc-venv
PYMC_PYTHON ?= $(shell for each in $(PYTHON) python3.13 python3.12 python3.14 \
	"$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/3.1[2-9]*/bin/python; do \
	"$$each" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo "$$each" && break; done)
PYTEST = $(BIN)/python -m pytest -n auto --dist worksteal
SIMULATED = PYTHON=$(BIN)/python tests/cudasim/run
# With no PoCL device, Mesa's on the CPU comes first.
RUSTICL = LP_CL=1 RUSTICL_ENABLE=llvmpipe POCL_DEVICES=none OCL_ICD_VENDORS=rusticl.icd
SMALL_POCL = POCL_MAX_WORK_GROUP_SIZE=64 POCL_MEMORY_LIMIT=1
# Runs a command if the part named first has its system tools, and otherwise says what is missing.
IF_ABLE = $(BIN)/python -m tests.tools

.PHONY: demo fuzz test test-host test-cudasim on-cudasim test-oclgrind test-lasagne test-pycuda pycuda-tools lint
.PHONY: test-opencl-limits test-models test-gpt2 test-onnx test-clients test-keras test-pymc3 test-theano
.PHONY: test-pymc pymc-tools test-platforms test-versions platform-tools docs

demo: $(VENV)/has-demo
	$(BIN)/symgraph demo

test: test-host test-cudasim test-oclgrind test-opencl-limits test-lasagne test-pycuda

# OpenCL runs on PoCL, with the small limits of a laptop's GPU.
test-host: $(VENV)/has-dev
	rm -rf build/opencl-launches
	$(SMALL_POCL) $(PYTEST) -p tests.oclgrind.record --record-launches build/opencl-launches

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

# On Rusticl, the tests most at risk and one in SHARE of the others. Then our own routines on PoCL with its full limits.
SHARE ?= 8
test-opencl-limits: $(VENV)/has-dev
	$(RUSTICL) $(IF_ABLE) rusticl $(PYTEST) --device opencl0:0 --share $(SHARE)
	$(IF_ABLE) pocl $(PYTEST) --device opencl0:0 tests/device/opencl/test_own_routines.py tests/device/gpu

# Lasagne 0.1's own tests, then a convolutional network written for it, on each kind of device.
test-lasagne: $(VENV)/has-dev
	$(BIN)/python -m tests.clients.lasagne_suite

# These download 440 MB, so are not part of `make test`.
test-models: test-gpt2 test-onnx

# The text that distilgpt2 generates, against NumPy.
test-gpt2: $(VENV)/has-dev
	SYMGRAPH_TEST_MODEL=distilbert/distilgpt2 $(BIN)/python -m pytest tests/examples/test_generate_text.py -k published

# MiniLM from ONNX, and every operator test of ONNX, compiled.
test-onnx: $(VENV)/has-dev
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

# The back end for today's PyMC, against PyTensor's Python linker. `make pymc-tools` only installs.
test-pymc: pymc-tools
	SYMGRAPH_REQUIRE_PYMC=1 $(PYMC_VENV)/bin/python -m pytest tests/bayes

pymc-tools: $(PYMC_VENV)/has-pymc

$(PYMC_VENV)/has-pymc: setup.cfg
	$(or $(PYMC_PYTHON),$(error PyMC needs Python 3.12 or later. Name one with PYMC_PYTHON=...)) -m venv $(PYMC_VENV)
	$(PYMC_VENV)/bin/python -m pip install -q -e ".[pymc,pymc-tests]"
	touch $@

# The Pythons that the next two targets use. They install them too, if need be.
platform-tools: $(VENV)/has-dev
	$(BIN)/python -m tests.platforms install

# Windows under Wine, and ARM64 and old x86 under QEMU.
test-platforms: $(VENV)/has-dev
	$(BIN)/python -m tests.platforms platforms
	$(BIN)/python -m tests.platforms workflows

# The lowest versions that setup.cfg allows, and the newest Python.
test-versions: $(VENV)/has-dev
	$(BIN)/python -m tests.platforms versions

# Random programs against NumPy; about half an hour.
fuzz: $(VENV)/has-dev
	$(BIN)/python -m tests.fuzz.check 0 50000
	SYMGRAPH_FLAGS=device=opencl0:0 POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable $(BIN)/python -m tests.fuzz.check 0 1000
	SYMGRAPH_FLAGS=device=cuda0 $(SIMULATED) $(BIN)/python -m tests.fuzz.check 0 1000
	$(BIN)/python -m tests.fuzz.mapped 0 10000
	$(BIN)/python -m tests.fuzz.extremes 0 10000
	SYMGRAPH_FLAGS=device=opencl0:0 POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable $(BIN)/python -m tests.fuzz.extremes 0 200
	SYMGRAPH_FLAGS=device=cuda0 $(SIMULATED) $(BIN)/python -m tests.fuzz.extremes 0 200

docs: $(VENV)/has-docs
	$(BIN)/python -m sphinx -q -E -W --keep-going docs build/docs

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

$(VENV)/has-docs: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[docs]"
	touch $@

$(VENV)/has-clients: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[clients]"
	touch $@

$(VENV)/has-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[demo,models,mpi,opencl,dev]"
	touch $@
