# Every target installs what it needs: see testbed/setup.sh.
SETUP := testbed/setup.sh
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup -rfE --durations 15
DEV := $(or $(WARMSTART_DEV),$(HOME)/.cache/warmstart-dev)
RELEASES := $(shell cat testbed/releases.txt)
NEWEST := $(lastword $(RELEASES))
SGLANG_RELEASES := 0.5.21 0.5.22 0.5.23 1.0.1
export AWS_EC2_METADATA_DISABLED := true

.PHONY: demo demo-cluster test test-all test-releases test-sglang-releases test-models test-fast lint generate bench bench-cluster lock

demo:
	@$(SETUP) python vllm
	@$(SETUP) model-chat || true
	@$(BIN)/python -m demos.machine

demo-cluster:
	@$(SETUP) python vllm nixl tools base
	@$(BIN)/python -m demos.cluster

# A part that cannot be installed is no error here. The tests that need it are left out, and the summary says so.
test:
	$(SETUP) python
	-$(SETUP) tracers tools oci python-3.14
	-$(SETUP) base sglang & $(SETUP) vllm-$(NEWEST); wait
	$(PYTEST) -m "not (thorough or gpu or releases or models)" $(ARGS)

test-all:
	$(SETUP) python
	-$(SETUP) tracers tools oci python-3.14
	-$(SETUP) vllm-$(NEWEST) sglang & $(SETUP) vllm base; wait
	-$(SETUP) model-chat model-lora nixl
	$(PYTEST) -m "not (gpu or releases or models)" $(ARGS)

# RELEASES=newest takes the newest release that pip finds, and no other.
test-releases:
	VLLM_RELEASES=$(firstword $(RELEASES)) $(SETUP) python sources
	export WARMSTART_VLLM_RELEASES="$(patsubst newest,$$(ls $(DEV)/sources | sort -V | tail -1),$(RELEASES))"; \
	$(SETUP) $$(printf 'vllm-%s ' $$WARMSTART_VLLM_RELEASES) && \
	WARMSTART_RECORD=1 $(PYTEST) tests/vllm/test_releases.py $(ARGS)

# SGLANG_RELEASES=newest checks the newest release's source, and runs it.
test-sglang-releases:
	SGLANG_RELEASES=$(firstword $(SGLANG_RELEASES)) $(SETUP) python sglang-sources
	export WARMSTART_SGLANG_RELEASES="$(patsubst newest,$$(ls $(DEV)/sglang-sources | sort -V | tail -1),$(SGLANG_RELEASES))"; \
	$(SETUP) $$(printf 'sglang-%s ' $$WARMSTART_SGLANG_RELEASES) && \
	WARMSTART_RECORD=1 $(PYTEST) tests/sglang/test_releases.py $(ARGS)

test-models:
	$(SETUP) python vllm models nixl tools base
	WARMSTART_RECORD=1 $(PYTEST) -m models $(ARGS)

test-fast:
	$(SETUP) python
	$(BIN)/pytest -q -m "not (thorough or gpu or slow or s3 or tools or apiserver or vllm or sglang or releases or cluster)" $(ARGS)

lint:
	$(SETUP) python tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	testbed/with-tools.sh helm lint --strict charts/warmstart --set cache.store.bucket=example

generate:
	$(SETUP) python tools
	testbed/with-tools.sh $(BIN)/python -m codegen

bench:
	$(SETUP) python vllm sglang model-chat tools bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-cluster:
	$(SETUP) python tools base
	$(BIN)/python -m benchmarks fleet $(ARGS)

LOCK := testbed/with-tools.sh uv pip compile -q pyproject.toml --universal --python-version 3.11 --no-header --no-annotate
lock:
	$(SETUP)
	$(LOCK) -o requirements/runtime.txt $(ARGS)
	$(LOCK) --extra dev -c requirements/runtime.txt -o requirements/dev.txt $(ARGS)
