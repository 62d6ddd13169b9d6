PYTHON ?= python3
PEER ?= none
BIN = .venv/bin

.PHONY: demo test lint test-gpu test-extras

demo: .venv/.base
	$(BIN)/dtm-zoo demo

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The CUDA kernels against the plain reference, then their speed. PEER=kyutai/mimi downloads the peer.
test-gpu: .venv/.dev
	$(BIN)/pytest -rs tests/test_attention.py
	if $(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then \
		$(BIN)/dtm-zoo bench --copies 200 --peer $(PEER) --recipe vfr-ple --dtype bfloat16; fi

# FlexiCodec pins an old protobuf, so it gets an environment of its own.
test-extras:
	$(PYTHON) -m venv .venv/extras
	.venv/extras/bin/pip install --quiet -e '.[dev,sensevoice,flexicodec]'
	.venv/extras/bin/pytest tests/test_extras.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@ .venv/.base
