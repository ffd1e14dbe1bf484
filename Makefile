# Every target sets up what it needs, from Python, make and a C++ compiler.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal
EXTRAS := dev$(shell command -v mpiexec | grep -qvF "$(CURDIR)/.venv" || echo ,mpich)
ADIOS2_VERSION := 2.13.0.3000
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/insitu-sr-tests
export PARALLEL_ENV ?= $(CACHE)/adios2-$(ADIOS2_VERSION)-mpi
export BINDINGS_TOOLS ?= $(CACHE)/conda-forge
export BINDINGS_BUILD := $(CURDIR)/build/bindings
export PARAVIEW_ENV ?= $(CACHE)/paraview
export TORCHSCRIPT_PATH := $(CURDIR)/.venv/torchscript
# The tests need no optimisation. Benchmarks pass -O3.
BINDINGS_FLAGS ?= -O0
NATIVE_SOURCES = $(filter %.c %.h %.cpp %.hpp %.cu %.cuh,$(shell find csrc tests examples benchmarks -type f))

.PHONY: install demo test test-all test-heavy test-gpu parallel-adios2 bindings paraview fuzz lint benchmark-tools clean

# Without a GPU, one architecture is enough to check that the kernels compile.
ifeq ($(shell command -v nvidia-smi),)
export CUDAARCHS ?= 75
endif

# It compiles only what has changed, and installs the extension module and the plugin into insitu_sr/.
install: build/python/build.ninja
	$(BIN)/cmake --build build/python --target install

build/python/build.ninja: | .venv/installed
	$(BIN)/cmake -S . -B build/python -G Ninja --install-prefix "$(CURDIR)" --log-level=WARNING \
	  -DCMAKE_MAKE_PROGRAM="$(CURDIR)/$(BIN)/ninja" -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" \
	  -DCMAKE_INSTALL_MESSAGE=LAZY -DINSITU_SR_PYTHON=ON -DINSITU_SR_LIBRARY=OFF

# pip would compile in a temporary directory, so it installs only the Python side.
PIP_INSTALL := $(BIN)/pip install --quiet --no-compile --config-settings cmake.define.INSITU_SR_PYTHON=OFF --editable

.venv/installed: pyproject.toml setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP_INSTALL) ".[$(EXTRAS)]"
	touch $@

demo: install
	$(BIN)/insitu-sr demo demo --force

test: install
	$(PYTEST) -m "not heavy"

# Adds the tests that need the C and Fortran libraries, an older torch, an ADIOS2 with MPI, ParaView or chromium.
test-all: test test-heavy

test-heavy: install parallel-adios2 bindings paraview .venv/torchscript
	$(PYTEST) -m heavy

parallel-adios2:
	tests/scripts/build_parallel_adios2.sh $(PYTHON) "$(PARALLEL_ENV)" $(ADIOS2_VERSION)

bindings:
	tests/scripts/build_bindings.sh "$(BINDINGS_TOOLS)" "$(BINDINGS_BUILD)" "$(BINDINGS_FLAGS)"

paraview:
	tests/scripts/install_paraview.sh "$(PARAVIEW_ENV)"

# A torch that still has TorchScript, to put in front of the environment's own.
.venv/torchscript: | .venv/installed
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@.part "torch<2.16"
	mv $@.part $@

test-gpu: install
	tests/scripts/run_gpu_tests.sh $(BIN)/python

fuzz: install
	PATH="$(CURDIR)/$(BIN):$$PATH" tests/scripts/fuzz.sh $(BIN)/python 600

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)
	$(BIN)/python tests/scripts/check_includes.py csrc
	$(BIN)/mypy

benchmark-tools: install
	$(PIP_INSTALL) ".[benchmarks]"

clean:
	rm -rf .venv build demo *.egg-info insitu_sr/*.so
