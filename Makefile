# uv supplies the Python in .python-version and installs into .venv. If uv is absent, any Python
# installs it into .uv. PYTHON=path/to/python names the interpreter for .venv instead.
UV := $(shell command -v uv || echo .uv/bin/uv)
SYSTEM_PYTHON := $(or $(PYTHON),$(shell command -v python3 || echo python))
PYTHON_OPTION := $(if $(PYTHON),--python "$(PYTHON)")
UV_RUN := "$(UV)" run $(PYTHON_OPTION)
# Bytecode halves the time of an import, but checking it takes a second, which `run` shouldn't pay.
UV_RUN_COMPILED := $(UV_RUN) --compile-bytecode
ADELIE_PYTHON ?= 3.12
LESSON ?= Example_LinearRegression.py

.PHONY: run serve test test-all lint docs bench

run: .venv
	$(UV_RUN) --no-dev $(LESSON) $(ARGS)

serve: .venv
	$(UV_RUN) --no-dev --extra serve pmlfit serve $(LESSON) $(ARGS)

test: .venv
	$(UV_RUN_COMPILED) pytest -n 2 $(ARGS)

test-all: .venv
	$(UV_RUN_COMPILED) --group browser --extra serve pytest -n 2 -m "" --cov $(ARGS)

lint: .venv
	$(UV_RUN) --group lint ruff check .
	$(UV_RUN) --group lint ruff format --check .
	$(UV_RUN) --group lint --extra serve mypy
	$(UV_RUN) --group lint lint-imports

docs: .venv
	$(UV_RUN) --group docs python -m scripts.build_site

bench: .venv .venv-adelie
	ADELIE_PYTHON=.venv-adelie/bin/python $(UV_RUN_COMPILED) --group bench --group browser --extra serve python -m benchmarks $(ARGS)

.venv: | $(filter .uv/%,$(UV))
	@"$(SYSTEM_PYTHON)" scripts/check_platform.py
	"$(UV)" venv --seed $(PYTHON_OPTION)
	"$(UV)" sync --quiet --no-dev --inexact --compile-bytecode $(PYTHON_OPTION)

# adelie needs NumPy 1, and so Python 3.12 or earlier.
.venv-adelie: | .venv
	"$(UV)" venv --no-project --python "$(ADELIE_PYTHON)" $@
	"$(UV)" pip install --no-config --python $@ adelie

# Debian's Python lacks venv until it is installed, but may have pip.
.uv/bin/uv:
	{ "$(SYSTEM_PYTHON)" -m venv .uv && .uv/bin/python -m pip install --quiet uv; } || \
		"$(SYSTEM_PYTHON)" -m pip install --quiet --upgrade --target .uv uv
