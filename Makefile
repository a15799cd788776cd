# Each target installs what it needs under .cache/, from only Python 3.11 or later.
PYTHON ?= python3
WORKERS ?= auto
BIN := $(CURDIR)/.cache/venv/bin
UV := "$(BIN)/uv" --quiet

# The tests start hundreds of processes, and each would otherwise compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
# Trust the certificates that the system does, as behind a company's proxy.
export UV_NATIVE_TLS ?= 1

# run_tests ENVIRONMENT
run_tests = .cache/$1/bin/python -m compileall -q src && "$(CURDIR)/.cache/$1/bin/pytest" -n $(WORKERS) --dist loadfile

# What depends most on Python or on a library. None of it needs an agent framework, a browser or a server.
PORTABLE := tests/checks tests/evals tests/files tests/pytest_plugin tests/runner/project tests/traffic \
	tests/judging/test_providers.py --ignore tests/traffic/test_sdks.py --ignore tests/traffic/test_script_conditions.py \
	--ignore tests/traffic/guard/test_namespace.py --ignore tests/traffic/proxy/test_node_agent.py
ON_NEWEST := $(PORTABLE) tests/runtime tests/tools/test_marked.py tests/workers/test_pool.py
# Log records need a newer exporter than spans do, and say so.
AT_FLOORS := $(PORTABLE) tests/datasets/test_examples.py tests/reports/test_reports.py tests/reports/otel/test_spans.py \
	tests/targets/remote/agentcore/test_hosted.py tests/targets/remote/ag_ui/test_events.py \
	tests/targets/remote/test_commands.py::test_a_hosted_runtime_and_its_batch_evaluation \
	tests/workers/dask/test_cluster.py::test_a_cluster_records_and_replays_with_no_shared_disk_and_gets_no_keys \
	-k 'not log_record'

.PHONY: example test test-newest test-floors test-mcp1 test-strands-adk soak lint benchmarks

example: .cache/example.done
	cd examples/support && "$(BIN)/sparring" run --replay

test: .cache/all.done
	$(call run_tests,venv) $(ARGS)

test-newest: .cache/newest.done
	$(call run_tests,newest) $(ON_NEWEST)

test-floors: .cache/floors.done
	$(call run_tests,floors) $(AT_FLOORS)

test-mcp1: .cache/mcp1.done
	$(call run_tests,mcp1) tests/tools/mcp/test_mcp_sdk.py

test-strands-adk: .cache/strands-adk.done
	$(call run_tests,strands-adk) tests/frameworks/*_strands_and_adk.py

.PHONY: frameworks test-coding-agent test-wrappers test-crewai
frameworks: test-strands-adk test-coding-agent test-wrappers test-crewai

test-wrappers: .cache/wrappers.done
	export SPARRING_TEST_WRAPPERS='litellm agno smolagents llama_index dspy'; \
		$(call run_tests,wrappers) tests/frameworks/test_wrappers.py

test-crewai: .cache/crewai.done
	export SPARRING_TEST_WRAPPERS=crewai; $(call run_tests,crewai) tests/frameworks/test_wrappers.py

test-coding-agent: .cache/all.done .cache/mini.done
	SPARRING_TEST_MINI="$(CURDIR)/.cache/mini" "$(BIN)/pytest" tests/frameworks/test_coding_agent.py

soak: .cache/all.done
	SPARRING_TEST_HEAVY=1 "$(BIN)/pytest" --timeout 3600 tests/runner/test_reliability.py

lint: .cache/all.done
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The peers get an environment of their own, as they hold some packages back. `viewer` needs Chromium.
benchmarks:
	$(PYTHON) -m venv .cache/bench
	.cache/bench/bin/python -m pip install --quiet 'pip>=25.1'
	.cache/bench/bin/pip install --quiet --editable '.[all]' --group bench
	for name in $(or $(ARGS),pull_request core remote_agent pacing replay tools mcp_session workers scale logs viewer); do \
		.cache/bench/bin/python benchmarks/$$name.py || exit; done

.cache/pip.done:
	$(PYTHON) -m venv .cache/venv
	"$(BIN)/python" -m pip install --quiet 'pip>=25.1'
	touch $@

.cache/example.done: pyproject.toml .cache/pip.done
	"$(BIN)/pip" install --quiet --editable . openai
	touch $@

.cache/uv.done: .cache/pip.done
	"$(BIN)/pip" install --quiet uv
	touch $@

.cache/all.done: pyproject.toml .cache/uv.done
	$(UV) pip install --python .cache/venv --compile-bytecode --editable '.[all]' --group test --group lint
	touch $@

.cache/mini.done: .cache/uv.done
	$(UV) venv --clear --python "$(BIN)/python" .cache/mini
	$(UV) pip install --python .cache/mini --compile-bytecode 'mini-swe-agent>=2.4,<3'
	touch $@

.cache/newest-python/bin/python:
	micromamba create -q -y -p "$(CURDIR)/.cache/newest-python" -c conda-forge 'python>=3.14'

.cache/newest.done: pyproject.toml .cache/uv.done | .cache/newest-python/bin/python
	$(UV) venv --clear --python .cache/newest-python/bin/python .cache/newest
	$(UV) pip install --python .cache/newest --editable '.[all]' --group test-core
	touch $@

.cache/mcp1.done: pyproject.toml .cache/uv.done
	$(UV) venv --clear --python "$(BIN)/python" .cache/mcp1
	$(UV) pip install --python .cache/mcp1 --compile-bytecode --editable . 'mcp<2' openai hypothesis pytest pytest-timeout pytest-xdist
	touch $@

# Exact pins, as a resolver that is asked for the lowest versions quietly passes over a floor that can't be installed.
.cache/floors.done: pyproject.toml .ci/floors .cache/uv.done
	"$(BIN)/python" .ci/floors >.cache/floors.txt
	$(UV) venv --clear --python "$(BIN)/python" .cache/floors
	$(UV) pip install --python .cache/floors --constraints .cache/floors.txt --editable '.[all]' --group test-core
	touch $@

.cache/strands-adk.done: pyproject.toml .cache/uv.done
	$(UV) venv --clear --python "$(BIN)/python" .cache/strands-adk
	$(UV) pip install --python .cache/strands-adk --editable . --group strands-adk
	touch $@

.cache/wrappers.done .cache/crewai.done: .cache/%.done: pyproject.toml .cache/uv.done
	$(UV) venv --clear --python "$(BIN)/python" .cache/$*
	$(UV) pip install --python .cache/$* --compile-bytecode --editable . --group $*
	touch $@
