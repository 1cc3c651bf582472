# Needs only Python 3.11 or later: uv goes into .uv/, and the locked dependencies into .venv/.
PYTHON ?= python3
UV := .uv/bin/uv
RUN := $(UV) run --locked --python $(PYTHON)

.PHONY: demo test lint bench

demo: $(UV)
	$(RUN) --no-dev imbframe demo

test: $(UV)
	$(RUN) pytest

lint: $(UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

bench: $(UV) .bench/capymoa
	$(RUN) --group bench python -m tests.benchmarks --data "$(DATA)" $(ONLY)

# Only for the MOA jar inside it, so without its dependencies.
.bench/capymoa: | $(UV)
	$(UV) pip install --quiet --python $(PYTHON) --no-deps --target .bench capymoa==0.15.1

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet "uv>=0.9"
