# `make run` and `make test` each set up .venv first. Pass more to Snakemake or pytest with ARGS="...".
PYTHON ?= $(shell command -v python3.15 || echo python3)
BIN := .venv/bin

.PHONY: run test test-unit lint setup

run: setup
	@$(BIN)/openworld run $(ARGS)

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

test-unit: setup
	$(BIN)/pytest tests/unit -m "not slow" --numprocesses logical --dist loadfile --no-loadscope-reorder $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

# torch goes in first and alone, so that a CPU build of it is used wherever pip is set up to find one.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Python 3.15 or later is needed: make PYTHON=python3.15 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt $$(grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
