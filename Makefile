PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint docs bench

demo: $(VENV)/.with-base
	$(VENV)/bin/skysift demo --overwrite

# MARKS="real_data or services" runs the tests that need survey files and local servers.
test: $(VENV)/.with-test
	$(VENV)/bin/pytest -n auto --dist loadfile $(if $(MARKS),-m "$(MARKS)")

lint: $(VENV)/.with-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/.with-dev
	$(VENV)/bin/mkdocs build --strict

# ONLY="svm match" runs some of the groups. DATA is the directory of real survey files.
bench: $(VENV)/.with-bench
	$(VENV)/bin/python benchmarks/run.py $(if $(DATA),--data $(DATA)) $(ONLY)

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
