PYTHON ?= python3

export VIRTUAL_ENV := $(CURDIR)/.venv
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH)
# The tests start hundreds of processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE
PIP := .venv/bin/python -m pip install --quiet --disable-pip-version-check
# For torch and vLLM, over which pip takes minutes longer. It does not read pip's settings.
UV := .venv/bin/uv pip install --quiet --system-certs
# The tests mostly wait for their farms. Files go in order, so that a package's farm starts once in each process.
IN_PARALLEL := -n 2 --dist loadfile --no-loadscope-reorder
CARGO := env cargo
BIOME := .tools/biome/bin/biome
ENGINE := --manifest-path engine/Cargo.toml
ENGINE_SOURCES := $(shell find engine -name target -prune -o \( -name '*.rs' -o -name Cargo.toml \) -print)

.PHONY: build gpu gpu-check demo test test-fast test-full test-heavy test-vllm lint benchmark wheel
.NOTPARALLEL:

build: .venv/.built

gpu: build
	$(UV) -c constraints.txt -r pyproject.toml --extra gpu

# It builds nothing, so that it runs in a vendor's image as it is.
gpu-check:
	env $(PYTHON) -m benchmarks.gpu_check $(ARGS)

demo: build
	env -u STENOFARM_URL stenofarm transcribe stenofarm/speech/sample.wav --model whisper-base --format words

test: build .venv/.group-test
	$(CARGO) test --quiet $(ENGINE) --workspace --exclude stenofarm-python
	.venv/bin/pytest -q $(IN_PARALLEL)

test-fast: build .venv/.group-test
	.venv/bin/pytest -q tests/unit tests/released/test_public_names.py

test-full: test test-heavy test-vllm

test-heavy: build .venv/.group-test .venv/.group-full
	.venv/bin/pytest -q tests/full

test-vllm: build .venv/.group-test .venv/.group-full
	.venv/bin/pytest -q -m vllm tests/contract

lint: build .venv/.group-lint $(BIOME)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	$(BIOME) lint --error-on-warnings
	$(CARGO) fmt $(ENGINE) --all --check
	$(CARGO) clippy --quiet $(ENGINE) --workspace --all-targets -- -D warnings

benchmark: build .venv/.group-benchmark
	.venv/bin/python -m benchmarks.farm $(ARGS)

wheel: .venv/.ready
	.venv/bin/maturin build --release --out dist

.venv/.ready: constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Name one with: make PYTHON=python3.12")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	$(PIP) -c constraints.txt pip maturin py-rattler uv
	.venv/bin/python scripts/toolchain.py .tools
	@touch $@

.venv/.built: .venv/.ready pyproject.toml $(ENGINE_SOURCES)
	@echo "Building the engine and installing the package. The first time takes a few minutes."
	$(PIP) -c constraints.txt --no-build-isolation --editable .
	@touch $@

$(BIOME): | .venv/.ready
	.venv/bin/python scripts/toolchain.py .tools/biome "biome 2.4.*"

INSTALL = $(PIP)
.venv/.group-full .venv/.group-benchmark: INSTALL = $(UV)
.venv/.group-%: .venv/.ready pyproject.toml
	$(INSTALL) -c constraints.txt --group $*
	@touch $@
