PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test lint chaos bench

# Where PYTHONDONTWRITEBYTECODE is set, every process would otherwise compile the source anew.
install: $(INSTALLED)
	@$(BIN)/python -m compileall -q src

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"tunelock needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[train,sagemaker,kubernetes,dev]'
	@touch $@

demo: install
	$(BIN)/tunelock run examples/sft/spec.yaml

test: install
	$(BIN)/pytest -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy src
	$(BIN)/lint-imports --no-logo
	$(BIN)/cfn-lint infra/stack.yaml

chaos: install
	.ci/rigs chaos
	$(BIN)/pytest -m chaos -n 2 -rP --show-capture=stdout

bench: install
	$(BIN)/python -m benchmarks $(ONLY)
