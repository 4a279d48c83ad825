PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt $(PIP_FLAGS)

.PHONY: install install-dev demo test test-tokenizers-1 test-optional pin-cuda lint bench

install: .venv/installed
install-dev: .venv/installed-dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch .venv/installed $@

demo: install
	$(BIN)/python examples/docstrings.py demo/docstrings.jsonl
	$(BIN)/shardwise run demo/docstrings.jsonl -o demo/out

# Three processes keep two cores busy, since many tests wait for a schedule, a timeout or a server. Each has its
# own servers, and runs whole files so that their fixtures are made once. Files go in their order, which has the
# slow end-to-end tests first.
test: install-dev
	.ci/in-memory $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# transformers holds the environment at tokenizers 0.23, so 1.x goes in a folder that comes first on the path.
build/tokenizers-1: Makefile | $(BIN)/python
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $@ 'tokenizers==1.0.*'

test-tokenizers-1: install-dev build/tokenizers-1
	PYTHONPATH=$(CURDIR)/build/tokenizers-1 $(BIN)/pytest tests/tasks/steps/tokenize tests/flows/cli/test_export.py

# The packages that users install for gs://, az:// and Slurm stay out of the environment, which runs without them.
build/optional: Makefile constraints.txt | $(BIN)/python
	$(INSTALL) --ignore-installed --upgrade --no-compile --target $@ \
		gcsfs==2026.12.0 adlfs==2026.8.0 dask-jobqueue==0.9.0

test-optional: install-dev build/optional
	PYTHONPATH=$(CURDIR)/build/optional $(BIN)/pytest tests/infra/storage/test_stores.py tests/end_to_end/test_slurm.py

# The versions in the CUDA image. This needs uv.
pin-cuda:
	for cuda in cuda12 cuda13; do \
		uv pip compile pyproject.toml --extra $$cuda --extra postgres --extra html --only-binary :all: --quiet \
			--python-version 3.11 --python-platform x86_64-manylinux_2_36 --no-annotate \
			--custom-compile-command 'make pin-cuda' --output-file docker/constraints-$$cuda.txt || exit; \
	done

# The folders import each other relatively, so mypy must see them inside a package named shardwise.
lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/shardwise && cp -R flows tasks infra loader build/typed/shardwise
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache \
		--explicit-package-bases shardwise
	$(BIN)/python .ci/check_imports.py

bench: install
	@test -f "$(CORPUS)" || { echo "Name a JSON Lines file with a text field: make bench CORPUS=FILE" >&2; exit 2; }
	$(INSTALL) matplotlib scipy
	$(BIN)/python benchmarks/compare.py "$(CORPUS)"
