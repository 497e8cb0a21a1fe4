PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-unit test-gpu lint

demo: $(VENV)/.installed
	$(BIN)/tst-search run demo --out runs/demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-unit: $(VENV)/.dev
	$(BIN)/pytest tests/unit --numprocesses 2 --dist loadfile

test-gpu: $(VENV)/.dev
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch finds no GPU.')"
	HF_HUB_OFFLINE=1 $(BIN)/pytest tests/gpu --numprocesses 4

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,kenlm,cluster]"
	touch $@
