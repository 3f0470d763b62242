PYTHON ?= python3
MXNET_PYTHON ?= $(PYTHON)
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard src/c/*)
QUICK_TESTS := tests/recorder tests/runfile tests/analysis tests/findings tests/views \
	tests/adapters/test_torch_loops.py
MATRIX_TESTS := tests/matrix tests/adapters/test_torch_loops.py \
	tests/analysis/test_loop_shapes.py tests/analysis/test_layers.py
HOT_PATH := src/stepwatch/_recorder/_hot.abi3.so
WHEN_IDLE := nice -n 19 $(BIN)/pytest -q -p no:cacheprovider
FIND_CHROMIUM := command -v chromium || command -v chromium-browser || command -v google-chrome

.PHONY: test-real-clock test-fake-clock
.PHONY: demo quick test slow lint docs gpu matrix bench fuzz trackers browser system-browser

demo: .venv/demo-installed
	PATH="$(CURDIR)/$(BIN):$$PATH" examples/demo.sh

# Lint, types, and the tests that run on the fake clock and start no process.
quick: lint
	$(BIN)/pytest -q -n 2 -m fake_clock $(QUICK_TESTS)

# Hundreds of tests start an interpreter, which may not be allowed to write bytecode itself.
test:
	$(MAKE) -j 3 lint .venv-mxnet/installed browser
	$(BIN)/python -m compileall -q src
	$(MAKE) -j 2 --keep-going --output-sync test-real-clock test-fake-clock
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not fake_clock" tests/accelerator
	STEPWATCH_PURE_PYTHON=1 $(BIN)/pytest -q -n 2 tests/recorder tests/adapters/test_torch_loops.py

# One test for each of two cores, so that no planted cost is blurred by a wait for a core.
test-real-clock:
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow and not fake_clock"

# These take the time in which those sleep.
test-fake-clock:
	$(WHEN_IDLE) -m "not slow and fake_clock"
	$(WHEN_IDLE) -m fake_clock tests/accelerator
	STEPWATCH_PURE_PYTHON=1 $(WHEN_IDLE) tests/accelerator/test_loops.py -k "backward or checkpoint"

slow: .venv/test-installed
	$(BIN)/pytest -q -n 2 -m slow

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/test-installed
	$(BIN)/mkdocs build

# From a bare checkout, offline, with the machine's own Python. ON=simdevice needs no hardware.
gpu: export PYTHONPATH := $(CURDIR)/src:$(CURDIR)/tests:$(CURDIR)/benchmarks
gpu: $(HOT_PATH)
	@failed=0; \
	$(PYTHON) -m $(ON) stepwatch selftest || failed=1; \
	$(PYTHON) -m $(ON) pytest -q -rs -p no:cacheprovider --confcutdir=tests/gpu tests/gpu || failed=1; \
	$(PYTHON) -m $(ON) accelerator_cost $(if $(ON),--tiny) || failed=1; \
	exit $$failed

# Without setuptools, which such a machine may have too old. If it fails, pure Python takes over.
$(HOT_PATH):
	-$(CC) -shared -fPIC -O2 -o $@ src/c/*.c \
		-I"$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')"

# The adapters on the oldest versions that the docs name, and on the newest. It needs 15 GB.
matrix: .venv-oldest/installed .venv-newest/installed
	.venv-oldest/bin/pytest -q $(MATRIX_TESTS)
	.venv-newest/bin/pytest -q $(MATRIX_TESTS)

.venv-oldest/installed .venv-newest/installed: .venv-%/installed: tests/matrix/%.txt $(BUILD_INPUTS)
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install -q -r $< -e . pytest hypothesis
	touch $@

bench: .venv/test-installed .venv-mxnet/installed .venv-peers/installed
	.venv-peers/bin/python benchmarks/peers.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/loop_cost.py
	$(BIN)/python benchmarks/storage.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/eta.py
	$(BIN)/python benchmarks/whatif.py
	$(BIN)/python benchmarks/verdicts.py
	$(BIN)/python benchmarks/causes.py --peers
	$(BIN)/python benchmarks/rewrites.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/comparisons.py
	$(BIN)/python benchmarks/ranks.py

fuzz: .venv/test-installed
	$(BIN)/pip install -q atheris
	mkdir -p build
	$(BIN)/python fuzz/reader.py -max_total_time=300 -timeout=20 -artifact_prefix=build/
	fuzz/sanitize.sh
	KILLS=100 $(BIN)/pytest -qs tests/launch/test_faults.py -k killed

# Servers on the loopback address. MLflow's is too large to install in CI.
trackers: .venv-trackers/installed
	PYTHONPATH=$(CURDIR)/src .venv-trackers/bin/python -m pytest -q \
		--confcutdir=tests/tracker_servers tests/tracker_servers

.venv-trackers/installed: pyproject.toml
	$(PYTHON) -m venv .venv-trackers
	.venv-trackers/bin/python -m pip install -q mlflow wandb pytest .
	touch $@

# The pages are tested in Chromium and Firefox. Only root's are installed for the whole system.
browser: .venv/test-installed system-browser
	@$(FIND_CHROMIUM) || $(BIN)/playwright install chromium

system-browser:
	@{ { $(FIND_CHROMIUM); } && command -v firefox-esr; } || [ "$$(id -u)" != 0 ] \
	|| { apt-get -qq update && apt-get -qq install -y chromium firefox-esr >/dev/null; } || true

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install -q -e '.[demo]' $$(grep ^torch== tests/requirements.txt)
	touch $@

# pip would compile on one core, the packages' own tests too. A few files need a newer Python.
.venv/test-installed: $(BUILD_INPUTS) tests/requirements.txt | $(BIN)/python
	$(BIN)/pip install -q --no-compile -r tests/requirements.txt -e '.[demo,dev]'
	$(BIN)/python -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	touch $@

# MXNet needs NumPy 1.23, and so Python 3.10 or 3.11. It also needs the system's libgomp.
.venv-mxnet/required: tests/requirements-mxnet.txt
	$(MXNET_PYTHON) -m venv .venv-mxnet
	.venv-mxnet/bin/pip install -q -r $<
	touch $@

# Both environments build the extension in src, so they take turns.
.venv-mxnet/installed: $(BUILD_INPUTS) .venv-mxnet/required | .venv/test-installed
	.venv-mxnet/bin/pip install -q -r tests/requirements-mxnet.txt -e .
	touch $@

# train-doctor needs Python 3.11 or newer.
.venv-peers/installed: $(BUILD_INPUTS) benchmarks/requirements-peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r benchmarks/requirements-peers.txt -e .
	touch $@
