PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The editable install is a tree of links, so it is made again when a file comes or goes.
FILES := $(shell find kernels service clients -type f ! -name '*.pyc' | sort | cat - pyproject.toml constraints.txt | cksum | cut -d' ' -f1)
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --config-settings editable_mode=strict --editable

# The tests start hundreds of processes, and without bytecode each compiles the whole package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-checked test-lowest benchmark docs pictures install

demo: install
	$(BIN)/thetahat demo $(ARGS)

test: $(VENV)/.test-$(FILES)
	sh .ci/programs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/mkdocs build
	$(BIN)/python -c 'from thetahat.kernels import compile_kernels; compile_kernels(print)'
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# The conformance suite again, on kernels that check every index.
test-checked: export THETAHAT_CHECKED = 1
test-checked: $(VENV)/.test-$(FILES)
	$(BIN)/python -c 'from thetahat.kernels import compile_kernels; compile_kernels(print)'
	$(BIN)/pytest -p no:cacheprovider tests/kernels/test_conformance.py $(ARGS)

# The quick part of the tests, which between them use every dependency, with each at the lower bound in pyproject.toml.
LOWEST := .venv-lowest
QUICK := tests/clients tests/kernels/test_estimator.py tests/kernels/readout tests/service/stores \
	$(addprefix tests/service/test_,access.py exports.py fleet.py limits.py rest.py server.py stream.py)

test-lowest: $(VENV)/.test-$(FILES)
	sh .ci/programs
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	rm -rf build/lib
	$(BIN)/uv pip install --python $(LOWEST) --resolution lowest-direct --reinstall-package thetahat '.[can,logs,mdf,mqtt,nats,test]'
	$(LOWEST)/bin/pytest --numprocesses 2 --dist loadfile -W ignore::DeprecationWarning $(QUICK) $(ARGS)

benchmark: $(VENV)/.benchmark-$(FILES)
	sh .ci/programs
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(VENV)/.docs-$(FILES)
	$(BIN)/mkdocs build

pictures: $(VENV)/.docs-$(FILES)
	$(BIN)/python docs/pictures/draw.py

install: $(VENV)/.install-$(FILES)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "thetahat needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.install-$(FILES): EXTRAS :=
$(VENV)/.docs-$(FILES): EXTRAS := [docs]
$(VENV)/.test-$(FILES): EXTRAS := [test]
$(VENV)/.benchmark-$(FILES): EXTRAS := [test,benchmark]

$(VENV)/.%-$(FILES): | $(BIN)/python
	@echo "Installing into $(VENV)"
	$(INSTALL) '.$(EXTRAS)'
	@rm -f $(VENV)/.$*-*
	@touch $@
