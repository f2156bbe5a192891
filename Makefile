PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-cluster test-platforms lint docs

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/sparkcf demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

test-cluster: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m cluster --numprocesses 2 --dist worksteal

test-platforms: install
	$(BIN)/python -m pytest -m platforms

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/python -c 'from sparkcf.cli.reference import markdown; print(markdown(), end="")' > docs/settings.md
