PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-tokenizers-1 lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python examples/docstrings.py demo/docstrings.jsonl
	$(BIN)/shardwise run demo/docstrings.jsonl -o demo/out

test: install
	$(BIN)/pytest

# transformers holds the environment at tokenizers 0.23, so 1.x goes in a folder that comes first on the path.
test-tokenizers-1: install
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target build/tokenizers-1 'tokenizers==1.0.*'
	PYTHONPATH=$(CURDIR)/build/tokenizers-1 $(BIN)/pytest tests/tokens

# The folders import each other relatively, so mypy must see them inside a package named shardwise.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/shardwise && cp -R flows tasks infra loader build/typed/shardwise
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache \
		--explicit-package-bases shardwise
	$(BIN)/python .ci/check_imports.py
