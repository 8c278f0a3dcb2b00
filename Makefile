PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

.PHONY: install horovod airflow demo test test-all lint docs peers bench lock

install: .venv/installed
	@infra/java.sh
	-@test .venv/share/hvacf/spark.jsa -nt $< || $(BIN)/python -m hvacf.pipeline.spark.class_archive

.venv/installed: hvacf/__init__.py pyproject.toml requirements.lock
	@command -v $(PYTHON) >/dev/null || { echo "hvacf needs $(PYTHON): install it, or give its path as PYTHON=" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements.lock --editable .
	@touch $@

horovod: install
	@$(BIN)/python -c 'import horovod.torch as hvd; hvd.gloo_built()' 2>/dev/null || infra/horovod.sh $(CURDIR)/$(BIN)/python

# Airflow has an environment of its own, as it does in production.
.venv-airflow/installed: infra/airflow/requirements.lock | install
	$(PYTHON) -m venv .venv-airflow
	$(BIN)/uv pip install --quiet --python .venv-airflow/bin/python --compile-bytecode --requirement $<
	@touch $@

airflow: .venv-airflow/installed
	infra/airflow/start.sh

demo: install
	$(BIN)/hvacf demo

test: install
	$(BIN)/pytest --ignore tests/production -m "not slow"

# Adds the slow tests, and the Horovod, cluster, S3 and Airflow tests.
test-all: test horovod .venv-airflow/installed
	$(BIN)/pytest --ignore tests/production -m slow
	$(BIN)/pytest tests/production

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m hvacf.config.reference docs/settings-reference.md

# Only benchmarks use these, so they stay out of the lock file. LightFM's own release doesn't build on this Python; its fork does.
peers: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock lightfm-next==1.19.0 cornac==3.4.0

# With DATA=directory, also on the real logs and photos in it. ONLY="top_k nights" picks some.
bench: $(if $(DATA),horovod peers,install)
	$(BIN)/python -m benchmarks $(ONLY) $(if $(DATA),--data "$(DATA)")

COMPILE := $(BIN)/uv pip compile --universal --python-version 3.14 --upgrade --no-annotate --no-header --quiet
lock: install
	$(COMPILE) pyproject.toml --all-extras --output-file requirements.lock
	$(COMPILE) infra/airflow/requirements.in --output-file infra/airflow/requirements.lock
