PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint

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

# The folders import each other relatively, so mypy must see them inside a package named shardwise.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/shardwise && cp -R flows tasks infra build/typed/shardwise
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache \
		--explicit-package-bases shardwise
	$(BIN)/python .ci/check_imports.py
