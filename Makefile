PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := dev,openspiel,axelrod,cluster
# uv installs the tested versions in a fraction of pip's time. pip takes over for a mirror in pip.conf, or for a Python
# so new that those versions have no wheels.
install = $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --only-binary numpy \
	--editable "$(1)" || $(BIN)/python -m pip install --quiet --editable "$(1)"
# uv compiles nothing, so Python must keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: study test quick lint lab bench reference tuning

study: $(VENV)/.installed
	$(BIN)/llmgames run --size quick --seed 1 --model local:HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0

# Many of the slow tests wait for a server or a kernel, so two cores have room for three.
test: $(VENV)/.installed-extras
	$(BIN)/pytest -n 3 --dist worksteal -p no:nbval
	LLMGAMES_REFERENCE_ONLY=1 $(BIN)/pytest -n 2 --dist loadfile --nbval --nbval-current-env notebooks

quick: $(VENV)/.installed-extras
	$(BIN)/pytest -n 2 --dist worksteal -p no:nbval -m "not slow"

lint: $(VENV)/.installed-extras
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# A terminal is not made a login shell, which would reset PATH and lose the llmgames command.
lab: $(VENV)/.installed
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter lab --ServerApp.root_dir=. notebooks/00_start_here.ipynb \
		--ServerApp.terminado_settings="{'shell_command': ['$${SHELL:-sh}']}" $(ARGS)

bench: $(VENV)/.installed-extras
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/interfaces.py
	$(BIN)/python benchmarks/many_asks.py
	$(BIN)/python benchmarks/embedded.py
	$(BIN)/python benchmarks/large_file.py
	$(BIN)/python benchmarks/chaos.py
	$(BIN)/python benchmarks/calibration.py
	$(BIN)/python benchmarks/amounts.py
	$(BIN)/python benchmarks/agreement.py
	$(BIN)/python benchmarks/conversion.py

# The recordings are Q8_0 under the plain names, and what is added to their designs follows them.
# A report holds exactly the replies that its notebooks use, and those become the reference.
reference: $(VENV)/.installed-extras
	$(BIN)/llmgames run --model local:HuggingFaceTB/SmolLM2-1.7B-Instruct --out reports/reference-1.7B
	$(BIN)/llmgames run --model local:ibm-granite/granite-3.3-2b-instruct --out reports/reference-granite
	$(BIN)/llmgames run 04 -p matches 10 --out reports/reference-dilemmas
	$(BIN)/llmgames run notebooks/*.ipynb --out reports/reference
	rm -f figures/*.png data/reference/*.parquet
	cp reports/reference-1.7B/data/reference/*.parquet data/reference/
	cp reports/reference-granite/data/reference/*.parquet data/reference/
	cp reports/reference/data/reference/*.parquet data/reference/
	cp reports/reference-dilemmas/data/reference/*.parquet data/reference/
	cp reports/reference/*.png figures/
	ls notebooks/*.ipynb | LLMGAMES_REFERENCE_ONLY=1 PATH="$(abspath $(BIN)):$$PATH" xargs -n 1 -P 2 \
		jupyter nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False

# Its replies are stored under this name, so the folder is the same on every computer.
TUNED := ~/.cache/llmgames/fair-135M
tuning: $(VENV)/.installed-extras
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[tune]"
	if [ -e $(TUNED) ]; then mv $(TUNED) $(TUNED)-$$(date +%s); fi
	$(BIN)/llmgames run 14 -p tuning '$(TUNED)/tuning.json' --out reports/tuning
	cp $(TUNED)/tuning.json data/
	$(MAKE) reference

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(call install,.)
	touch $@

$(VENV)/.installed-extras: pyproject.toml constraints.txt | $(BIN)/uv
	$(call install,.[$(EXTRAS)])
	touch $@ $(VENV)/.installed
