PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: install demo test lint generated

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	$(BIN)/python -m compileall -q gdldsl
	touch $@

demo: $(READY)
	$(BIN)/gdlc compile specs/deep_set.gdl -o runs/demo
	$(BIN)/gdlc check specs/deep_set.gdl
	$(BIN)/python docs/make_sets.py runs/demo/sets.npz
	$(BIN)/gdlc train specs/deep_set.gdl --data runs/demo/sets.npz --epochs 20 \
		--out runs/demo/run --overwrite

test: $(READY)
	$(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 8

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/gdlc fmt --check specs

generated: $(READY)
	$(BIN)/gdlc compile specs/*.gdl
