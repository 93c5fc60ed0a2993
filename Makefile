PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Compiling every module at install time takes longer than the install. Python compiles those that are used.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt

.PHONY: study test lint lab bench reference

study: $(VENV)/.installed
	$(BIN)/llmgames run --size quick --seed 1

test: $(VENV)/.installed-extras
	$(BIN)/pytest -n 2 --dist loadfile
	LLMGAMES_REFERENCE_ONLY=1 $(BIN)/pytest -n 2 --dist loadfile --nbval --nbval-current-env notebooks

lint: $(VENV)/.installed-extras
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: $(VENV)/.installed
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter lab notebooks $(ARGS)

bench: $(VENV)/.installed-extras
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/embedded.py
	$(BIN)/python benchmarks/large_file.py
	$(BIN)/python benchmarks/chaos.py
	$(BIN)/python benchmarks/calibration.py

# A report holds exactly the replies that its notebooks use, and those become the reference.
reference: $(VENV)/.installed
	$(BIN)/llmgames run notebooks/*.ipynb --out reports/reference
	rm -f data/reference/*.parquet figures/*.png
	cp reports/reference/data/reference/*.parquet data/reference/
	cp reports/reference/*.png figures/
	LLMGAMES_REFERENCE_ONLY=1 PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter nbconvert --execute --inplace \
		--ExecutePreprocessor.record_timing=False notebooks/*.ipynb

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-extras: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev,openspiel,axelrod,cluster]"
	touch $@ $(VENV)/.installed
