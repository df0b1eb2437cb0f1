PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find csrc -type f) setup.py pyproject.toml

.PHONY: demo test lint bench gpu-check

demo: .venv/installed
	$(BIN)/cloudhpc demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed
	$(BIN)/python -m benchmarks

# Installs nothing, so it needs no network. Without a .venv, it uses the Python that is there.
gpu-check:
	bash tests/gpu_check.sh $(firstword $(wildcard $(BIN)/python) $(PYTHON))

.venv/installed: $(NATIVE)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[mpich,dev]'
	touch $@
