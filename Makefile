# PYTHON chooses the interpreter. TORCH=cpu, cu126 or cu130 chooses torch's build; the default follows the GPU.
PYTHON ?= python3
TORCH ?=
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: run test lint gpu-check

run: .venv/installed$(TORCH)
	$(BIN)/stocklstm fit --config configs/v100.yaml $(ARGS)

# Without bytecode, each process that a test starts would compile the source again.
test: .venv/installed-dev$(TORCH)
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q -n 2 --dist worksteal $(ARGS)

gpu-check: .venv/installed-dev$(TORCH)
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

lint: .venv/installed-dev$(TORCH)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

.venv/installed$(TORCH): pyproject.toml constraints.txt
	$(PYTHON) scripts/install.py --torch=$(TORCH)
	touch $@

.venv/installed-dev$(TORCH): pyproject.toml constraints.txt
	$(PYTHON) scripts/install.py --torch=$(TORCH) --dev
	touch $@ .venv/installed$(TORCH)
