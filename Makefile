# Needs only Python 3.11+ and make: each target installs what it uses into .venv.
PYTHON ?= python3
VENV ?= .venv
# Where `make lab` keeps your work.
COURSE ?= my-course
BIN := $(abspath $(VENV))/bin
# Kernels and tests start `python` and `tilefuse` by name.
export PATH := $(BIN):$(PATH)
# Without cached bytecode, each of them would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
# Even an editable install copies JupyterLab's extension.
INSTALLED_FROM := pyproject.toml $(wildcard tilefuse_nb/editing/labextension/static/*)
# The version that is tested. Left to choose, pip may take a build for CUDA, of several gigabytes.
TORCH := torch==2.13.0

.PHONY: lab test test-slow gpu gpu-installed lint notebooks ci-packages

lab: $(VENV)/.has-lab
	"$(BIN)/tilefuse" course --solutions "$(COURSE)"
	cd "$(COURSE)" && "$(BIN)/jupyter" lab $(LAB_FLAGS) $(notdir $(firstword $(sort $(wildcard notebooks/*.ipynb))))

test: MARKED = not slow
test-slow: MARKED = slow
test test-slow: $(VENV)/.has-test $(VENV)/.has-any-nvrtc
	"$(BIN)/python" -m compileall -q tilefuse_nb # many tests start a new process
	OPENBLAS_NUM_THREADS=1 "$(BIN)/pytest" -m "$(MARKED)" --nbval --nbval-current-env --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(PYTEST_FLAGS)

# On a machine with an NVIDIA GPU. CUDA 12 and 13 cannot share an environment, so each gets its own.
gpu:
	@extra=$$($(PYTHON) -I tilefuse_nb/backends/cuda/extras.py) && env="$(VENV)-$$extra" && \
	$(MAKE) VENV="$$env" "$$env/.has-$$extra" "$$env/.has-pytest" && \
	$(MAKE) VENV="$$env" PYTHON="$$env/bin/python" gpu-installed

# Only the files that may have such a test, since the others import more.
GPU_TESTS = $$(grep -lE 'backend[,)]|ON_A_GPU|mark\.gpu' tests/backends/test_*.py)

# The same with what $(PYTHON) has already. With these two variables, a test fails where it would skip.
gpu-installed: export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-installed:
	CI=1 REQUIRE_GPU=1 $(PYTHON) -m pytest -m gpu $(GPU_TESTS) $(PYTEST_FLAGS)
	$(PYTHON) benchmarks/gpu.py

lint: $(VENV)/.has-test $(VENV)/.has-lint
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

notebooks: $(VENV)/.has-lab
	"$(BIN)/python" notebooks/refresh.py

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-pytest: | $(VENV)/bin/pip
	"$(BIN)/python" -m pip install pytest
	touch $@

$(VENV)/.has-pytorch: $(VENV)/.has-models
	"$(BIN)/python" -m pip install $(TORCH)
	touch $@

ci-packages: $(VENV)/.has-all $(VENV)/nvrtc-12.8 $(VENV)/nvrtc-12.9

# One run of pip for what would take five. Of the modules that it would compile, most are never imported.
$(VENV)/.has-all: $(INSTALLED_FROM) | $(VENV)/bin/pip
	"$(BIN)/python" -m pip install --no-compile --editable ".[test,lint,models,nvrtc]" $(TORCH)
	touch $(addprefix $(VENV)/.has-,test lint models pytorch any-nvrtc all)

# The `cuda12` extra brings its own, which that of CUDA 13 would break.
$(VENV)/.has-any-nvrtc: $(VENV)/.has-test
	"$(BIN)/python" -m pip show --quiet nvidia-cuda-nvrtc-cu12 2>/dev/null || "$(BIN)/python" -m pip install --editable ".[nvrtc]"
	touch $@

# An NVRTC of CUDA 12, such as nvrtc-12.8, for the tests to compile with too.
$(VENV)/nvrtc-%: | $(VENV)/bin/pip
	"$(BIN)/python" -m pip install --target $@ "nvidia-cuda-nvrtc-cu12==$*.*"

$(VENV)/.has-%: $(INSTALLED_FROM) | $(VENV)/bin/pip
	"$(BIN)/python" -m pip install --editable ".[$*]"
	touch $@
