# `make run`, `make test`, `make lab` and `make docs` each set up .venv first.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
WORKERS ?= 2
export PATH := $(BIN):$(PATH)

.PHONY: run test test-slurm test-gpu lint export lab docs benchmark

run: .venv/ready
	"$(BIN)/hetnb" study shop -o study --time-limit 1m --workers $(WORKERS)
	@printf '\nFor papermill, nbdev_test and hetnb itself, first run:\n    source .venv/bin/activate\n'

.venv/ready: requirements.lock settings.ini setup.py
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hetnb needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

test: export OMP_NUM_THREADS = 1
test: .venv/ready
	"$(BIN)/nbdev_test" --n_workers $(WORKERS)
	"$(BIN)/pytest" --numprocesses $(WORKERS) --dist loadfile

test-slurm: .venv/ready
	tests/with_slurm.sh "$(BIN)/pytest" -m slurm

test-gpu: .venv/ready
	"$(BIN)/pytest" -m gpu tests/test_gpu.py

lint: .venv/ready
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/mypy"

export: .venv/ready
	"$(BIN)/nbdev_clean"
	"$(BIN)/nbdev_export"

lab: .venv/ready
	"$(BIN)/jupyter" lab nbs/index.ipynb

# Without Quarto on the PATH, nbdev_docs would try to install it as root.
docs: .venv/ready
	@command -v quarto >/dev/null || { echo "make docs needs Quarto: see quarto.org, or conda-forge's quarto."; exit 1; }
	"$(BIN)/nbdev_docs"

benchmark: .venv/ready
	results/speed/run.sh
