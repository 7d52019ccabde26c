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

.PHONY: lab test lint notebooks

lab: $(VENV)/.has-lab
	"$(BIN)/tilefuse" course --solutions "$(COURSE)"
	cd "$(COURSE)" && "$(BIN)/jupyter" lab $(LAB_FLAGS) $(notdir $(firstword $(sort $(wildcard notebooks/*.ipynb))))

test: $(VENV)/.has-test
	"$(BIN)/pytest" --nbval --nbval-current-env --numprocesses auto --maxprocesses 4 --dist loadfile $(PYTEST_FLAGS)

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

# Even an editable install copies JupyterLab's extension.
$(VENV)/.has-%: pyproject.toml $(wildcard tilefuse_nb/editing/labextension/static/*) | $(VENV)/bin/pip
	"$(BIN)/python" -m pip install --editable ".[$*]"
	touch $@
