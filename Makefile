PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
RELEASES := megatron-core==0.20.1 megatron-core==0.21.0 torchtitan==0.4.0
TRAINERS := trl llamafactory axolotl ms-swift unsloth verl

.PHONY: run dev test lint check-install check-slurm check-launchers check-trl check-trainers bench fit snapshots docs

run: $(VENV)/.run
	@$(BIN)/llmplan $(ARGS)

dev: $(VENV)/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" textual run --dev -c llmplan $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -n auto $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: $(VENV)/.dev
	bash checks/install.sh $(BIN)/python

check-slurm: $(VENV)/.dev
	bash checks/with-slurm.sh $(BIN)/pytest checks/test_slurm.py

check-launchers: $(VENV)-launchers/.ready
	$(VENV)-launchers/bin/pytest checks/test_launchers.py $(ARGS)

check-trl: $(VENV)-trl/.ready
	PYTHONPATH=scripts $(VENV)-trl/bin/pytest checks/test_trl.py $(ARGS)

check-trainers: $(VENV)/.dev $(VENV)-launchers/.ready $(TRAINERS:%=$(VENV)-%/.ready)
	$(BIN)/pytest -n 2 checks/trainers $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/pip install -q --no-deps llm-analysis==0.2.2 fire termcolor
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/slow_end.py
	PYTHONPATH=tests $(BIN)/python benchmarks/commands.py
	PYTHONPATH=tests $(BIN)/python benchmarks/app.py
	$(BIN)/python benchmarks/data.py
	PYTHONPATH=tests $(BIN)/python benchmarks/logs.py

fit: $(VENV)/.dev
	$(BIN)/pip install -q -e '.[fit]'
	OPENBLAS_NUM_THREADS=1 $(BIN)/python scripts/fit.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python scripts/fit_site.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python scripts/fit_twins.py
	$(BIN)/python scripts/fit_campaigns.py

snapshots: $(VENV)/.dev
	$(BIN)/pytest tests/tui/test_snapshots.py --snapshot-update

docs: $(VENV)/.dev
	$(BIN)/python scripts/docs.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "llmplan needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@ $(VENV)/.run

$(VENV)-launchers/.ready: pyproject.toml checks/launchers.txt Makefile
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -e . -r checks/launchers.txt
	@# Each has a folder of its own. megatron-core asks for Python 3.12, and pip would otherwise settle for 0.16.
	for release in $(RELEASES); do \
	  $(@D)/bin/pip install -q --no-deps --ignore-requires-python --upgrade --target $(@D)/releases/$$release $$release || exit; \
	done
	@touch $@

$(VENV)-trl/.ready: pyproject.toml checks/trl.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -e . -r checks/trl.txt
	@touch $@

$(VENV)-%/.ready: checks/trainers/environment.py
	$(PYTHON) checks/trainers/environment.py $* $(@D)
	@touch $@
