PYTHON_VERSION := $(file < .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find csrc -type f) setup.py pyproject.toml .python-version

.PHONY: demo test test-demos test-sanitizers test-v100 test-cluster lint bench gpu-check locks

demo: $(VENV)/installed
	$(BIN)/cloudhpc demo

test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

test-demos: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal tests/demos

test-sanitizers: $(VENV)/installed
	bash tests/sanitizers.sh $(BIN)/python

# The same tests on the V100 image's versions.
test-v100:
	$(MAKE) test test-demos VENV=.venv-v100 PINS='--constraint containers/v100.lock'

# As root, with Slurm installed. Its daemons listen in a network of their own.
test-cluster: $(VENV)/installed
	OMP_NUM_THREADS=1 unshare --net --mount $(BIN)/pytest tests/cluster $(OPTIONS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/shellcheck --external-sources jobs/*.sh jobs/lib/*.sh containers/*.sh tests/*.sh .ci/run

bench: $(VENV)/installed
	mkdir -p bench-data
	bash -o pipefail -c '$(BIN)/python -m benchmarks $(OPTIONS) | tee bench-data/table.md'

# Installs nothing, so it needs no network. Without a .venv, it uses the Python that is there.
gpu-check:
	bash tests/gpu_check.sh $(firstword $(wildcard $(BIN)/python) $(PYTHON) python3)

locks: $(VENV)/installed
	$(BIN)/pip install uv
	for image in v100 current; do \
	    $(BIN)/uv pip compile --quiet --no-annotate --custom-compile-command 'make locks' --upgrade \
	        --python-version $(PYTHON_VERSION) --python-platform x86_64-manylinux_2_36 \
	        --extra mpich --extra fetch --extra tensorboard --extra zarr \
	        pyproject.toml containers/$$image.in --output-file containers/$$image.lock || exit; \
	done

$(VENV)/installed: $(NATIVE)
	$(or $(PYTHON),python$(PYTHON_VERSION)) -m venv $(VENV)
	$(BIN)/pip install $(PINS) --editable '.[mpich,dev]'
	touch $@
