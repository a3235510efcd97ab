VERSION := $(shell cat .python-version)
BIN := .venv/bin
# The tests start hundreds of processes, which should not each compile the source.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadfile

# $(call right,PROGRAM[,VERSION]) is the program if it is a Python of that version, and else nothing.
right = $(if $(1),$(shell $(1) -V 2>/dev/null | grep -qF 'Python $(or $(2),$(VERSION)).' && echo $(1)))
PYTHON ?= $(or $(call right,python3),$(call right,python$(VERSION)),$(shell uv python find $(VERSION) 2>/dev/null))
# CARLA's client has no build for a later Python than 3.12.
CARLA_PYTHON ?= $(or $(call right,python3.12,3.12),$(call right,$(shell pyenv prefix 3.12 2>/dev/null)/bin/python,3.12),$(shell uv python find 3.12 2>/dev/null))

define MISSING
keepseg needs Python $(VERSION), because Ray has no build for a later one yet, and none was found.
Install it with `uv python install $(VERSION)` or `pyenv install $(VERSION)`, or from python.org.
If it is somewhere else, name it: make PYTHON=/path/to/python$(VERSION)
endef

# $(call environment,FOLDER) makes a virtual environment, unless one of that version is there.
environment = $(if $(call right,$(1)/bin/python),,$(or $(call right,$(PYTHON)),$(error $(MISSING))) -m venv --clear $(1))

.PHONY: demo test test-long lint gpu-check gpu-speed speed wheel always

demo: .venv/installed
	$(BIN)/keepseg demo

test: .venv/installed
	@$(MAKE) --no-print-directory --silent .carla/installed || echo "CARLA's real client is not installed, so its tests cannot run."
	$(PYTEST) -m 'not long'

test-long: .venv/installed .mlflow/installed
	$(PYTEST) -m long

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A GPU machine's own python3 is used as it is if it has torch and Ray, so that nothing is downloaded.
READY = $(shell python3 -c 'from importlib.util import find_spec as f; f("torch").name, f("ray").name' 2>/dev/null && echo python3)
DEVICE ?= cuda
define on_gpu_machine
$(if $(READY),,@$(MAKE) --no-print-directory --silent .venv/installed)
PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(or $(READY),$(BIN)/python) -m $(1) --device $(DEVICE) $(2)
endef

gpu-check:
	$(call on_gpu_machine,benchmarks.gpu_check,$(OPTIONS))

gpu-speed:
	$(call on_gpu_machine,benchmarks.training.gpu,$(OPTIONS))

speed: .venv/installed .peers/installed
	$(BIN)/python -m benchmarks.training.compare .peers/bin/python $(OPTIONS)

wheel: .venv/installed
	$(BIN)/python -m build --wheel

.venv/installed: pyproject.toml .python-version
	$(call environment,.venv)
	$(BIN)/pip install --quiet --editable '.[cpu,dev]'
	touch $@

# Made anew if its Python has gone.
.carla/installed: $(if $(call right,.carla/bin/python,3.12),,always)
	$(or $(CARLA_PYTHON),$(error No Python 3.12 was found. Name one: make CARLA_PYTHON=/path/to/python3.12)) -m venv --clear .carla
	.carla/bin/pip install --quiet --only-binary :all: carla==0.9.16
	touch $@

# MLflow's server needs an older pyarrow than keepseg does.
.mlflow/installed: .python-version
	$(call environment,.mlflow)
	.mlflow/bin/pip install --quiet mlflow
	touch $@

.peers/installed: benchmarks/training/peers/requirements.txt .python-version
	$(call environment,.peers)
	.peers/bin/pip install --quiet --requirement $<
	touch $@
