PYTHON ?= python3
LEROBOT_PYTHON ?= python3.12
BIN := .venv/bin

.PHONY: demo retry test test-slow test-robot test-tutorial docs lint install gpu

demo: install
	$(BIN)/fdjax demo

retry: .venv/retry.installed
	$(BIN)/fdjax demo --retry

test: .venv/dev.installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: .venv/dev.installed
	$(BIN)/pytest -m slow

test-robot: .venv/dev.installed .venv/lerobot/installed
	FDJAX_TEST_LEROBOT=$(CURDIR)/.venv/lerobot $(BIN)/pytest -m lerobot

test-tutorial: .venv/dev.installed retry
	$(BIN)/pytest -m tutorial

# It downloads nothing, so it takes the environment as it finds it.
gpu: GPU_PYTHON = $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu:
	$(GPU_PYTHON) -c "import fdjax_configs" 2>/dev/null || $(GPU_PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --editable .
	$(GPU_PYTHON) benchmarks/speed.py --needs-gpu --work $(or $(OUT),runs/gpu)

docs: .venv/dev.installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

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

.venv/retry.installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable '.[sim,export]'
	touch $@ .venv/base.installed

.venv/dev.installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/base.installed .venv/retry.installed

# The newest LeRobot, apart from JAX. PYENV_VERSION lets pyenv's shim, if that is what it is, find 3.12.
.venv/lerobot/installed: | .venv/pyvenv.cfg
	PYENV_VERSION=3.12 $(LEROBOT_PYTHON) -m venv .venv/lerobot
	.venv/lerobot/bin/pip install --quiet --no-compile 'lerobot[dataset]>=0.7.1'
	touch $@
