# Needs only Python 3.15 or later: uv goes into .uv/, and the locked dependencies into .venv/.
# The tests on Apache Kafka skip without Java 25 and Maven, and the daemon's benchmarks need them.
PYTHON ?= python3
UV := .uv/bin/uv
RUN := $(UV) run --locked --python $(PYTHON)

.PHONY: demo kernels test lint bench test-slow plugins test-plugins reproduce soak

demo: $(UV)
	$(RUN) --no-dev imbframe demo

# The tests need the kernels compiled first and once. A process that compiles its own can round
# differently from one that loads them, and would spend a test's timeout on it.
kernels: $(UV)
	$(RUN) python deploy/docker/compile_kernels.py > /dev/null

test: kernels
	$(RUN) pytest --numprocesses 3

lint: $(UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

soak: $(UV)
	DATA="$(DATA)" $(RUN) --group bench python -m tests.benchmarks.soak $(ONLY)

bench: plugins .bench/capymoa .bench/peers
	$(RUN) --group bench python -m tests.benchmarks --data "$(DATA)" $(ONLY)

test-slow: kernels
	$(RUN) pytest --numprocesses 3 -m 'long and not slow'
	$(RUN) pytest -m slow

# An environment of its own for plugins/, so that the other tests see imbframe alone.
WITH_PLUGINS := .venv-plugins
plugins: $(UV)
	UV_PROJECT_ENVIRONMENT=$(WITH_PLUGINS) $(UV) sync --locked --python $(PYTHON) --inexact --group bench
	$(UV) pip install --quiet --python $(WITH_PLUGINS) $(addprefix --editable ,$(wildcard plugins/*))

test-plugins: plugins
	$(WITH_PLUGINS)/bin/mypy plugins/*/src
	$(WITH_PLUGINS)/bin/pytest plugins
	for plugin in plugins/*; do $(WITH_PLUGINS)/bin/imbframe plugins check $${plugin#*/} || exit; done

reproduce: plugins .bench/capymoa
	$(WITH_PLUGINS)/bin/python -m tests.reproduce --data "$(DATA)" $(ONLY)

# Only for the MOA jar inside it, so without its dependencies.
.bench/capymoa: | $(UV)
	$(UV) pip install --quiet --python $(PYTHON) --no-deps --target .bench capymoa==0.15.1

# Quix Streams pins an older Kafka client, and neither it nor Vowpal Wabbit installs on Python 3.15.
.bench/peers: | $(UV)
	$(UV) venv --quiet --python 3.14 $@
	$(UV) pip install --quiet --python $@ quixstreams river vowpalwabbit

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet "uv>=0.14"
