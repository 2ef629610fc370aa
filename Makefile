PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/fdjax demo

test: .venv/dev.installed
	$(BIN)/pytest

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/base.installed

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/base.installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/base.installed
