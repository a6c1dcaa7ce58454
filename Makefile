PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin
TOOLS := $(CURDIR)/.venv/tools

# The tests start hundreds of processes, and each would otherwise compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: .venv/train.installed
	$(BIN)/widerank demo --port $(PORT)

# One thread a process: two workers' thread pools would spin against each other on two cores.
test: lint
	tests/support/tools.sh "$(TOOLS)"
	PATH="$$PATH:$(TOOLS)/bin" OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1 \
		$(BIN)/pytest -q -rfEs --numprocesses 2 --dist loadfile

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The tests import a small part of what they install, so that is compiled as they need it.
.venv/dev.installed: PIP_OPTIONS := --no-compile

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --constraint constraints.txt --editable '.[$*]'
	touch $@
