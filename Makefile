PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint speed wheel

demo: .venv/installed
	$(BIN)/keepseg demo

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

speed: .venv/installed .peers/installed
	$(BIN)/python -m benchmarks.training.compare .peers/bin/python $(OPTIONS)

wheel: .venv/installed
	$(BIN)/python -m build --wheel

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.14.1 torchvision==0.29.1 --editable '.[cpu,dev]'
	touch $@

.peers/installed: benchmarks/training/peers/requirements.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --requirement $<
	touch $@
