PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-slow test-older-cpus test-gpu-code lint bench

demo: $(VENV)/.core
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal

test-slow: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m slow

# On x86-64: the same answers with the code limited to AVX2, and to the baseline.
test-older-cpus: $(VENV)/.test
	for level in x86-64-v3 x86-64; do \
		PARTITA_CPU=$$level $(BIN)/python -m pytest -q -n auto --dist worksteal \
			tests/backends/test_conformance.py tests/backends/test_cpu_schedules.py || exit; \
	done

# With no GPU: Triton's interpreter runs each kernel, which is also compiled for sm_90.
test-gpu-code: $(VENV)/.test
	TRITON_INTERPRET=1 $(BIN)/python -m pytest -q -n auto --dist worksteal -p tests.backends.cuda.sm90 --device=cuda \
		tests/backends/test_conformance.py tests/ops/cutting/test_recorded_sizes.py \
		tests/ops/cutting/test_known_faults.py

lint: $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/pip uninstall -qy openvino-telemetry
	$(BIN)/python -m benchmarks

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test: $(VENV)/.core
	$(BIN)/pip install -q -e '.[test,lint]'
	touch $@
