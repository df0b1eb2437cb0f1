PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find csrc -type f) setup.py pyproject.toml

.PHONY: demo test test-cluster lint bench gpu-check locks

demo: .venv/installed
	$(BIN)/cloudhpc demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

# As root, with Slurm installed. Its daemons listen in a network of their own.
test-cluster: .venv/installed
	OMP_NUM_THREADS=1 unshare --net --mount $(BIN)/pytest tests/cluster $(OPTIONS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/shellcheck --external-sources jobs/*.sh jobs/lib/*.sh containers/*.sh tests/*.sh .ci/run

bench: .venv/installed
	$(BIN)/python -m benchmarks

# Installs nothing, so it needs no network. Without a .venv, it uses the Python that is there.
gpu-check:
	bash tests/gpu_check.sh $(firstword $(wildcard $(BIN)/python) $(PYTHON))

locks: .venv/installed
	$(BIN)/pip install uv
	for image in v100 current; do \
	    $(BIN)/uv pip compile --quiet --no-annotate --custom-compile-command 'make locks' --python-version 3.11 \
	        --python-platform x86_64-manylinux_2_36 --extra mpich --extra fetch \
	        pyproject.toml containers/$$image.in --output-file containers/$$image.lock || exit; \
	done

.venv/installed: $(NATIVE)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[mpich,dev]'
	touch $@
