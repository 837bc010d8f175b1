PYTHON ?= python3
PORT ?= 0
BIN := .venv/bin
READY := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The tests start hundreds of Python processes, and the install leaves compiling to the first of them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick compile lint docs lock

# In a terminal it goes on serving. In CI, or without a terminal, it reads from the service once and ends.
demo: $(READY)
	$(BIN)/jobcast demo --output build/demo
	@if [ -t 0 ] && [ -t 1 ] && [ -z "$$CI" ]; then $(BIN)/jobcast serve --demo --port $(PORT); \
	else $(BIN)/jobcast serve --demo --port 0 --check; fi

# Otherwise both test processes would compile the same loops.
compile: $(READY)
	$(BIN)/jobcast compile

test: compile
	$(PYTEST)

quick: compile
	$(PYTEST) -m "not slow and not server"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(READY)
	$(BIN)/python -m tests.manual.surface
	$(BIN)/mkdocs build --strict --quiet

# Run it after a change to the dependencies in pyproject.toml.
lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate pyproject.toml --output-file requirements-dev.txt

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jobcast needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@
