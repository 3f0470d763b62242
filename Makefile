PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml setup.py src/stepwatch/_recorder/_hot.c

.PHONY: demo test lint bench

demo: .venv/demo-installed
	$(BIN)/stepwatch demo

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal
	STEPWATCH_PURE_PYTHON=1 $(BIN)/pytest -q -n 2 tests/recorder tests/frameworks/test_torch_loops.py

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/test-installed
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/storage.py
	$(BIN)/python benchmarks/accuracy.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install -q -e '.[demo]'
	touch $@

.venv/test-installed: $(BUILD_INPUTS) tests/requirements.txt | $(BIN)/python
	$(BIN)/pip install -q -r tests/requirements.txt -e '.[demo,dev]'
	touch $@
