PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint reference

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/rlrecsys demo

# Three workers keep two cores busy, since tests often wait for Ray, a database or a browser.
test: setup
	$(BIN)/python -m compileall -q rlrecsys
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 3 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: setup
	$(BIN)/python docs/reference.py > docs/python.md
