PREFIX := $(CURDIR)/.conda
ENVIRONMENT := environment.yml
BIN := .conda/bin
MANAGER := $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))) $(MAMBA_EXE) $(CONDA_EXE))
PIP := $(BIN)/python -m pip install --quiet --root-user-action ignore

.PHONY: demo test lint bench env

demo: env
	$(BIN)/d2-orient demo

test: env
	$(BIN)/python -m pytest

lint: env
	$(PIP) --editable ".[lint]"
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: env
	$(PIP) --editable ".[bench]"
	$(PIP) --no-deps dotadevkit sahi ultralytics ultralytics-thop
	$(BIN)/python tools/benchmarks/labels.py
	$(BIN)/python tools/benchmarks/geometry.py
	$(BIN)/python tools/benchmarks/matching.py
	$(BIN)/python tools/benchmarks/training_step.py
	$(BIN)/python tools/benchmarks/models.py

env: .conda/.installed

.conda/.created: $(ENVIRONMENT)
ifeq ($(MANAGER),)
	@echo "error: set-up needs micromamba, mamba or conda on PATH, and found none." >&2
	@echo "Install one, for example from https://conda-forge.org/download/" >&2
	@exit 1
endif
	@echo "Creating the environment in .conda from $(ENVIRONMENT)"
	rm -rf .conda
	"$(MANAGER)" env create --yes --quiet --prefix "$(PREFIX)" --file $(ENVIRONMENT)
	touch $@

.conda/.installed: .conda/.created pyproject.toml
	$(PIP) --editable ".[geo,export,test]"
	touch $@
