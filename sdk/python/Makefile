ROOT := $(abspath ../..)
VENV := $(ROOT)/.tools/venv
BIN := $(VENV)/bin
PYTHON ?= python3
export RAFTSIDECAR_BIN ?= $(ROOT)/bin/raftsidecar

.PHONY: setup test lint format dist

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml requirements-dev.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt -e .
	touch $@

# The tests need the daemon (`make build` at the root), and some run the Node SDK.
test: setup
	$(MAKE) -C ../node setup
	$(BIN)/pytest -q $(PYTEST_ARGS)

lint: setup
	cd $(ROOT) && $(BIN)/ruff check --config sdk/python/pyproject.toml .
	cd $(ROOT) && $(BIN)/ruff format --check --config sdk/python/pyproject.toml --exclude '*.md' .
	$(BIN)/mypy src bench $(wildcard $(ROOT)/examples/*/*.py)

format: setup
	cd $(ROOT) && $(BIN)/ruff check --fix-only --config sdk/python/pyproject.toml .
	cd $(ROOT) && $(BIN)/ruff format --config sdk/python/pyproject.toml --exclude '*.md' .

dist: setup
	$(BIN)/python -m build --wheel --no-isolation --outdir $(ROOT)/dist .
