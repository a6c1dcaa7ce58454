PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin
TOOLS := $(CURDIR)/.venv/tools

.PHONY: demo test lint

demo: .venv/train.installed
	$(BIN)/widerank demo --port $(PORT)

test: lint
	tests/support/tools.sh "$(TOOLS)"
	PATH="$$PATH:$(TOOLS)/bin" $(BIN)/pytest -q -rfEs --numprocesses 2 --dist loadfile

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
