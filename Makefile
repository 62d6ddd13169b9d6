PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
PEER ?= none
# ONNX Runtime and Ray have no build for it yet, so .python-version is one behind.
NEWEST_PYTHON ?= python3.15
BIN = .venv/bin
INSTALL_IN = $(BIN)/uv pip install --quiet --python
export UV_COMPILE_BYTECODE ?= 1
NEWEST = $(CURDIR)/.venv/newest
OLDEST = $(CURDIR)/.venv/oldest

.PHONY: demo test lint test-newest test-oldest test-gpu test-extras

demo: .venv/.base
	$(BIN)/dtm-zoo demo

# Left to itself, xdist starts the files with few tests last, and those are the slow ones.
test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# What a new user gets: the built wheel with today's dependencies, run outside the checkout.
# The tests of audio files follow, since PyAV is what differs most between Pythons.
test-newest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) $(NEWEST)
	$(BIN)/uv build --quiet --wheel --python $(NEWEST) --out-dir $(NEWEST)/run
	$(INSTALL_IN) $(NEWEST) $(NEWEST)/run/*.whl
	cd $(NEWEST)/run && ../bin/dtm-zoo demo
	$(INSTALL_IN) $(NEWEST) pytest
	$(NEWEST)/bin/pytest -q --noconftest tests/test_audio_files.py

# Whether the lower bounds in pyproject.toml are true.
test-oldest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --seed --python $(PYTHON) $(OLDEST)
	$(INSTALL_IN) $(OLDEST) --resolution lowest-direct -e .
	$(OLDEST)/bin/dtm-zoo demo --out $(OLDEST)/demo
	$(INSTALL_IN) $(OLDEST) --resolution lowest-direct -e '.[all]'
	$(INSTALL_IN) $(OLDEST) -e '.[dev]'
	OMP_NUM_THREADS=1 $(OLDEST)/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder

# The CUDA kernels against the plain reference, then their speed. PEER=kyutai/mimi downloads the peer.
test-gpu: .venv/.dev
	$(BIN)/pytest -rs tests/test_attention.py
	if $(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then \
		$(BIN)/dtm-zoo bench --copies 200 --peer $(PEER) --recipe vfr-ple --dtype bfloat16; fi

# FlexiCodec needs an older protobuf and torch, so it gets an environment of its own.
test-extras: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) .venv/extras
	$(INSTALL_IN) .venv/extras -e '.[flexicodec,lm]' hypothesis pytest
	.venv/extras/bin/pytest tests/test_extras.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/python
	$(BIN)/pip install --quiet uv

.venv/.base: pyproject.toml | $(BIN)/uv
	$(INSTALL_IN) .venv -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/uv
	$(INSTALL_IN) .venv -e '.[dev]'
	touch $@ .venv/.base
