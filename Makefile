# Each target installs what it needs under .cache/, from only Python 3.11 or later.
PYTHON ?= python3
BIN := $(CURDIR)/.cache/venv/bin

.PHONY: example test lint benchmarks

example: .cache/example.done
	cd examples/support && "$(BIN)/sparring" run --replay

test: .cache/all.done
	"$(BIN)/pytest" -n auto --dist loadfile $(ARGS)

lint: .cache/all.done
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

benchmarks: .cache/pip.done
	"$(BIN)/pip" install --quiet --editable '.[all]' --group bench
	"$(BIN)/python" benchmarks/core.py

.cache/pip.done:
	$(PYTHON) -m venv .cache/venv
	"$(BIN)/python" -m pip install --quiet 'pip>=25.1'
	touch $@

.cache/example.done: pyproject.toml .cache/pip.done
	"$(BIN)/pip" install --quiet --editable . openai
	touch $@

.cache/all.done: pyproject.toml .cache/pip.done
	"$(BIN)/pip" install --quiet --editable '.[all]' --group test --group lint
	touch $@
