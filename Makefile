PYTHON ?= $(firstword $(shell command -v python$$(cat .python-version)) python3)
VENV ?= .venv
BIN := $(VENV)/bin
ARGS ?= --env-id CartPole-v1
PINS := pyproject.toml requirements.txt constraints.txt

.PHONY: train test lint

train: $(VENV)/.base
	$(BIN)/python algos/ppo.py $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: $(PINS) | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

# Box2D is built from source with SWIG, which an isolated build cannot run.
$(VENV)/.dev: $(PINS) | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt swig setuptools
	. $(BIN)/activate && python -m pip install -q -c constraints.txt --no-build-isolation -e ".[dev]"
	touch $@ $(VENV)/.base
