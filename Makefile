PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
FLOORS ?= .venv-floors

.PHONY: install demo test floors lint generated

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

# uv fetches and unpacks in parallel, and an older torch comes with several GB of CUDA libraries.
$(FLOORS)/.ready: pyproject.toml .ci/floors.py
	$(PYTHON) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/python .ci/floors.py >$(FLOORS)/floors.txt
	$(FLOORS)/bin/python -m pip install --quiet uv
	$(FLOORS)/bin/uv pip install --quiet --python $(FLOORS) --editable '.[all,dev]' \
		--constraints $(FLOORS)/floors.txt --build-constraints $(FLOORS)/floors.txt
	touch $@

# uv compiles no bytecode, so Python must be free to keep what it compiles.
floors: $(FLOORS)/.ready
	PYTHONDONTWRITEBYTECODE= $(FLOORS)/bin/python -m pytest --quiet --numprocesses auto \
		--maxprocesses 8 --disable-warnings @.ci/floor-tests.txt

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/gdlc fmt --check specs

generated: $(READY)
	$(BIN)/gdlc compile specs/*.gdl
