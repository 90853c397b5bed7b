PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all check docs

demo: .venv/core
	$(BIN)/tether stress examples/driver.py:drive --steps 200000

test: .venv/dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not extensive"

test-all: .venv/dev
	$(BIN)/pytest -n 2 --dist worksteal

docs: .venv/dev
	$(BIN)/mkdocs build --strict

check: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tether needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e '.[dev]'
	touch $@ .venv/core
