# Needs Python 3.11 or later, and neither root nor Docker. `make PYTHON=/path/to/python` picks the one
# that a new .venv is made from.

PYTHON ?=
VENV ?= .venv
BIN := $(VENV)/bin
PYTHONS := python3 python3.14 python3.13 python3.12 python3.11 python
RECENT := import sys; sys.exit(sys.version_info < (3, 11))
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
INPUTS := pyproject.toml constraints.txt $(VENV)/.created

.PHONY: setup demo test typescript fuzz brokers mcp bench against search soak simulate chaos kills failover flood scaling boards deploy files nats
.NOTPARALLEL:
# The tests start hundreds of interpreters, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

setup: $(VENV)/.installed-dev

demo: $(VENV)/.installed
	$(BIN)/epochboard demo

test: setup nats typescript
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 3

# What the TypeScript example needs. Without Node.js its test is skipped.
typescript: $(VENV)/typescript/package.json

$(VENV)/typescript/package.json: examples/typescript/package.json $(VENV)/.created
	@if command -v npm >/dev/null; then \
		mkdir -p $(@D) && cp $< $@ && \
		npm install --prefix $(@D) --silent --ignore-scripts --no-package-lock --no-audit --no-fund || { rm -f $@; exit 1; }; \
	fi

fuzz: setup nats
	FUZZ_EXAMPLES=$(or $(EXAMPLES),100) $(BIN)/pytest tests/ops/api/test_document.py -k schemathesis

brokers: setup
	$(BIN)/python -m tests.generations $(ARGS)

# The makers' own MCP servers, which need Node.js.
mcp: setup nats
	mkdir -p $(VENV)/mcp
	cp tests/client/mcp/reference/* $(VENV)/mcp
	npm install --prefix $(VENV)/mcp --silent --ignore-scripts
	$(BIN)/python -m venv --without-pip $(VENV)/mcp/python
	$(BIN)/python -m pip --python $(VENV)/mcp/python/bin/python install --quiet --requirement $(VENV)/mcp/requirements.txt
	MCP_REFERENCE_SERVERS=$(VENV)/mcp $(BIN)/pytest tests/client/mcp/test_reference_servers.py

bench: $(VENV)/.installed-bench nats
	$(BIN)/python ops/bench/run.py $(ARGS)

against: nats
	$(BIN)/python ops/bench/against.py $(or $(COMMIT),HEAD) $(ARGS)

search: $(VENV)/.installed-bench nats
	$(BIN)/python ops/bench/search.py $(ARGS)

soak: nats
	$(BIN)/python ops/bench/soak.py

simulate: setup
	$(BIN)/python -m tests.simulation --seeds $(or $(SEEDS),10000) --jobs 2

chaos: nats
	$(BIN)/python ops/bench/chaos/run.py --faults $(or $(FAULTS),100) --seed $(or $(SEED),1)

kills: setup nats
	EVERY_STEP=1 $(BIN)/pytest tests/ops/cluster/test_compaction.py

failover: nats
	$(BIN)/python ops/bench/chaos/failover.py

scaling: nats
	$(BIN)/python ops/bench/scaling/run.py $(ARGS)

flood: nats
	$(BIN)/python ops/bench/flood.py

files: setup nats
	HEADER_FILES=2400 $(BIN)/pytest tests/client/files/test_real_trees.py

deploy: setup nats
	$(BIN)/pytest -s tests/examples/long_support_web.py

boards: nats
	$(BIN)/python ops/bench/boards.py $(ARGS)

nats: $(VENV)/.installed
	@$(BIN)/python -c 'from epochboard.server.broker import installed_binary as b; raise SystemExit(not b())' \
		|| $(BIN)/epochboard nats install

$(VENV)/.installed: $(INPUTS)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: $(INPUTS)
	$(INSTALL) --editable '.[dev,langgraph,mcp,openai-agents,pydantic-ai]'
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-bench: $(INPUTS)
	$(INSTALL) --editable '.[bench]'
	@touch $@ $(VENV)/.installed

# Debian and Ubuntu ship ensurepip apart. Without it, any pip or uv on the machine can seed the venv.
$(VENV)/.created:
	@set -e; python=; \
	for candidate in $(if $(PYTHON),'$(PYTHON)',$(PYTHONS)); do \
		if "$$candidate" -c '$(RECENT)' 2>/dev/null; then python=$$candidate; break; fi; \
	done; \
	if [ -z "$$python" ]; then \
		echo "Found no Python 3.11 or later among: $(or $(PYTHON),$(PYTHONS)). Name one with PYTHON=." >&2; \
		exit 1; \
	fi; \
	echo "Setting up $(VENV) with $$("$$python" --version)"; \
	[ -x $(BIN)/python ] || "$$python" -m venv --without-pip $(VENV); \
	{ $(BIN)/python -m pip --version \
		|| $(BIN)/python -m ensurepip --default-pip \
		|| "$$python" -m pip --python $(BIN)/python install pip \
		|| pip3 --python $(BIN)/python install pip \
		|| uv pip install --python $(BIN)/python pip; \
	} >$(VENV)/pip-setup.log 2>&1 || { \
		echo "Could not put pip into $(VENV); see $(VENV)/pip-setup.log." >&2; \
		echo "Install your system's python3-venv package, or pip, or uv, then run make again." >&2; \
		exit 1; \
	}
	@touch $@
