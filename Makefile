# Each target makes what it needs: a virtual environment with the versions in constraints.txt.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip --disable-pip-version-check
PYTEST = $(BIN)/python -m pytest
TORCH := $(shell grep '^torch==' constraints.txt)

.PHONY: demo test lint test-slow sweep reference bench reproduce examples pins clean

demo: $(VENV)/has-syftnode
	$(BIN)/syftnode demo

test: lint
	$(PYTEST) -n logical --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: $(VENV)/with-test
	$(PYTEST) -m slow $(ARGS)

sweep: $(VENV)/with-test
	$(BIN)/python -m tests.ops.sweep $(ARGS)
	$(BIN)/python -m tests.ops.sweep_kinds $(ARGS)

reference: $(VENV)/with-test
	$(BIN)/python -m tests.reference

bench: $(VENV)/with-bench build/flower/has-flower
	$(BIN)/python benchmarks/run.py --flower build/flower/bin/python $(ARGS)

reproduce: $(VENV)/with-bench
	$(BIN)/python benchmarks/reproduce.py $(ARGS)

# Flower has an environment of its own, since it pins other versions of some of our dependencies.
build/flower/has-flower:
	$(PYTHON) -m venv build/flower
	build/flower/bin/python -m pip --disable-pip-version-check install --quiet flwr==1.42.0
	touch $@

# Installs what the programs in examples/ need.
examples: $(VENV)/with-examples

# Pins the newest versions that pyproject.toml admits, but for torch, whose line in constraints.txt is edited by hand.
pins: VENV = build/pins
pins:
	rm -rf $(VENV)
	$(MAKE) VENV=$(VENV) $(VENV)/has-torch
	$(PIP) install --quiet --no-compile --editable '.[test,bench,examples]'
	$(PIP) freeze --exclude-editable > $(VENV)/frozen
	{ echo '# The versions that are tested. `make pins` rewrites this file.'; sed 's/+cpu$$//' $(VENV)/frozen; } > constraints.txt
	rm -rf $(VENV)

clean:
	rm -rf .venv build dist .mypy_cache .pytest_cache .ruff_cache .import_linter_cache .hypothesis

# On Linux, plain `torch` brings gigabytes of CUDA. Take a CPU build from pip's own sources, or else from PyTorch's.
$(VENV)/has-torch: constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --quiet --no-deps '$(TORCH)+cpu' 2>/dev/null || \
		$(PIP) install --no-deps --index-url https://download.pytorch.org/whl/cpu '$(TORCH)'
	touch $@

$(VENV)/has-syftnode: $(VENV)/has-torch pyproject.toml
	$(PIP) install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/with-%: $(VENV)/has-torch pyproject.toml
	$(PIP) install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
