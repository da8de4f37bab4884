PREFIX := $(CURDIR)/.conda
ENVIRONMENT := environment$(if $(shell nvidia-smi -L 2>/dev/null | grep ^GPU),-cuda).yml
CREATED := .conda/.created-from-$(notdir $(ENVIRONMENT))
BIN := .conda/bin
MANAGER := $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))) $(MAMBA_EXE) $(CONDA_EXE))
MMROTATE := output/mmrotate
PIP := $(BIN)/python -m pip install --quiet --root-user-action ignore

.PHONY: demo test lint bench gpu-check env

demo: env
	$(BIN)/d2-orient demo

test: env
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses logical --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: env
	$(PIP) --editable ".[lint]"
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With MODEL and IMAGES, it also times a trained model through every interface.
bench: env $(MMROTATE)/.created
	$(PIP) --editable ".[bench]"
	$(PIP) --no-deps dotadevkit oriented-det sahi ultralytics ultralytics-thop
	$(BIN)/python tools/benchmarks/peers.py --mmrotate $(MMROTATE)/bin/python
ifdef MODEL
	$(BIN)/python tools/benchmarks/versus_yolo.py "$(MODEL)" "$(IMAGES)"
endif
	$(BIN)/python tools/benchmarks/labels.py
	$(BIN)/python tools/benchmarks/checking_growth.py
	$(BIN)/python tools/benchmarks/crowded_scoring.py
	$(BIN)/python tools/benchmarks/geometry.py
	$(BIN)/python tools/benchmarks/matching.py
	$(BIN)/python tools/benchmarks/training_step.py
	$(BIN)/python tools/benchmarks/models.py

gpu-check: env
	$(BIN)/python tools/benchmarks/gpu.py

env: .conda/.installed

$(MMROTATE)/.created:
	"$(MANAGER)" create --yes --quiet --prefix "$(CURDIR)/$(MMROTATE)" -c conda-forge \
		python=3.11 "mmcv=2.2.0=cpu*" mmdet torchvision "setuptools<80" pip
	$(MMROTATE)/bin/python -m pip install --quiet --no-deps mmrotate==1.0.0rc1 e2cnn
	touch $@

$(CREATED): $(ENVIRONMENT)
ifeq ($(MANAGER),)
	@echo "error: set-up needs micromamba, mamba or conda on PATH, and found none." >&2
	@echo "Install one, for example from https://conda-forge.org/download/" >&2
	@exit 1
endif
	@echo "Creating the environment in .conda from $(ENVIRONMENT)"
	rm -rf .conda
	"$(MANAGER)" env create --yes --quiet --prefix "$(PREFIX)" --file $(ENVIRONMENT)
	touch $@

.conda/.installed: $(CREATED) pyproject.toml
	$(PIP) --editable ".[geo,export,test]"
	touch $@
