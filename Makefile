PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEMO_INSTALLED := .venv/installed-for-demo
PIP_INSTALL := $(BIN)/pip install --disable-pip-version-check -c constraints.txt

.PHONY: install demo test lint docs chaos bench

# Where PYTHONDONTWRITEBYTECODE is set, every process would otherwise compile the source anew.
install: $(INSTALLED)
	@$(BIN)/python -m compileall -q src

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"tunelock needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) --quiet -e '.[train,sagemaker,kubernetes,dev]'
	@touch $@ $(DEMO_INSTALLED)

$(DEMO_INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing tunelock and PyTorch into .venv. This takes a few minutes, once."
	$(PIP_INSTALL) -e '.[train]'
	@touch $@

demo: $(DEMO_INSTALLED)
	@$(BIN)/python -m compileall -q src
	$(BIN)/tunelock run examples/sft/spec.yaml

# Three workers keep two cores busy, since many tests wait for a job or a scheduler.
test: install
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy src
	$(BIN)/lint-imports --no-logo
	$(BIN)/cfn-lint infra/stack.yaml

docs: install
	$(BIN)/python docs/reference/generate.py

chaos: install
	.ci/rigs chaos
	$(BIN)/python .ci/check_wheel.py --git
	$(BIN)/pytest -m chaos -n 3 --dist worksteal -rP --show-capture=stdout

bench: install
	$(BIN)/python -m benchmarks $(ONLY)
