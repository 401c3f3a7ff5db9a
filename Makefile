PYTHON ?= python3
CORES ?= all
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: install quick lint test test-slurm bench

install: .venv/.installed

.venv/.installed: envs/requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -r envs/requirements.txt --editable .
	.venv/bin/python -m compileall -q workflow/dmlsweep
	touch $@

.venv/.installed-dev: .venv/.installed envs/requirements-dev.txt
	.venv/bin/python -m pip install --quiet -r envs/requirements-dev.txt
	touch $@

quick: .venv/.installed
	.venv/bin/snakemake --cores $(CORES) --configfile workflow/studies/quick.yaml

lint: .venv/.installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/snakefmt --check Snakefile workflow/rules
	.venv/bin/lint-imports

test: lint
	.venv/bin/pytest -n 2

# Starts a two-node Slurm cluster on loopback, which needs root.
test-slurm: .venv/.installed-dev
	.venv/bin/pytest -m slurm tests/pipeline/slurm

# BENCH narrows it, as in `make bench BENCH="ratios dml-rf"`.
bench: .venv/.installed-dev
	.venv/bin/python tests/benchmarks $(BENCH)
