PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-fate test-deploy test-install test-lowest test-ray test-slow soak lint protos bench

demo: $(READY)
	$(BIN)/colonnade demo

# One thread for each library, as three test processes share the cores.
test: $(READY)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 POLARS_MAX_THREADS=1 \
		$(BIN)/pytest -q -n 3 --dist loadfile

test-fate: $(READY)
	scripts/test-fate.sh

test-deploy: $(READY)
	scripts/test-deploy.sh

test-install: $(READY)
	scripts/test-install.sh

test-lowest: $(READY)
	scripts/test-lowest.sh

test-ray: $(READY)
	scripts/test-ray.sh

test-slow: $(READY)
	$(BIN)/pytest -q -m 'slow and not ray'

soak: $(READY)
	$(BIN)/pytest -q -m soak --timeout 0 -n 4 --maxschedchunk 1

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# The installed libraries may be too new for 3.10, which makes some of their types Any.
	$(BIN)/mypy --python-version 3.10 --no-warn-return-any --no-warn-unused-ignores
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_cycles.py colonnade colonnade_core
	scripts/check-protos.sh

protos:
	scripts/protos.sh

# `make bench TOPICS="kmeans knn"` runs only those. TOPICS=--write also updates docs/performance.md.
bench: $(READY)
	$(BIN)/python -m benchmarks $(TOPICS)

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--requirement requirements-dev.txt --editable .
	$(BIN)/python -m compileall -q common services
	@# Compiles the kernels once, and not in each of the first nodes.
	$(BIN)/python -c 'import colonnade.tasks.knn.runner, colonnade.tasks.clustering.runner'
	touch $@
