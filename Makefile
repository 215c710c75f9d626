# `make labs PYTHON=python3` uses that interpreter as it is. Without it, .venv is set up first.
ifeq ($(origin PYTHON),command line)
SETUP :=
TEST_SETUP :=
else
PYTHON := .venv/bin/python
SETUP := .venv/.installed
TEST_SETUP := .venv/.reference
# The comparison with transformers then fails where it would have been skipped.
test: export LABKIT_REQUIRE_REFERENCE = 1
# So do the browser tests, for whoever can install Chromium: root on Debian.
ifneq ($(shell [ "$$(id -u)" = 0 ] && grep -qsx ID=debian /etc/os-release && command -v apt-get),)
RELEASE_SETUP := chromium
test-release: export LABKIT_REQUIRE_BROWSER = 1
# The same goes for the CUDA's format.
LINT_SETUP := clang-format
endif
endif
LABKIT := $(PYTHON) -m labkit

# Each major version of clang-format lays some lines out differently. This is empty if there is no version 19.
CLANG_FORMAT = $(shell for name in clang-format-19 clang-format; do \
	$$name --version 2>/dev/null | grep -q 'version 19\.' && echo $$name && break; done)
NO_CLANG_FORMAT := clang-format 19 is missing. Get it with 'apt-get install clang-format-19', \
	or 'conda install -c conda-forge clang-format=19'.
ON_CARD = $(shell find tests -name 'test_*_on_card.py')
CUDA_FILES = $(shell find labkit labs tests -name '*.cu' -o -name '*.cuh' -o -name '*.h')

RERUNS ?= 5
# Processes at a time under each of the sanitizer's two tools.
JOBS ?= 4

.PHONY: labs core test test-cpu test-gpu test-release chromium clang-format lint format
.PHONY: jupyter check spread sanitize memcheck memcheck-loops racecheck

labs: $(SETUP)
	$(LABKIT) run $(ARGS)

core: $(SETUP)
	$(LABKIT) run graph_loop l2_window trie_mask $(ARGS)

# The tests start hundreds of processes, and each would otherwise compile all its imports anew.
unexport PYTHONDONTWRITEBYTECODE
test test-release: export PYTHONPYCACHEPREFIX = $(CURDIR)/.pytest_cache/bytecode
IN_PARALLEL := --numprocesses auto --maxprocesses 8 --dist loadfile

test: $(TEST_SETUP)
	@$(MAKE) --no-print-directory --keep-going lint test-cpu test-gpu

test-cpu: $(SETUP)
	$(PYTHON) -m pytest $(IN_PARALLEL) --ignore tests/release -m 'not gpu'

# One at a time, so that no two share the card.
test-gpu: $(SETUP)
	$(PYTHON) -m pytest $(ON_CARD)

# The wheel, the browser, and every architecture.
test-release: $(SETUP) $(RELEASE_SETUP)
	$(PYTHON) -m pytest $(IN_PARALLEL) tests/release

chromium:
	@command -v chromium >/dev/null || { apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
	apt-get install -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null; }

clang-format:
	@command -v clang-format-19 >/dev/null || { apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
	apt-get install -qq --no-install-recommends clang-format-19 >/dev/null; }

# `$(call clang_formatted,options)`
clang_formatted = if [ -n "$(CLANG_FORMAT)" ]; then echo $(CLANG_FORMAT) $(1); $(CLANG_FORMAT) $(1) $(CUDA_FILES); \
	else echo "Skipped the CUDA's format: $(NO_CLANG_FORMAT)"; [ -z "$(LINT_SETUP)" ]; fi

format: $(SETUP) $(LINT_SETUP)
	$(PYTHON) -m ruff format .
	@$(call clang_formatted,-i)

lint: $(SETUP) $(LINT_SETUP)
	@$(call clang_formatted,--dry-run --Werror)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

jupyter: $(SETUP)
	$(LABKIT) jupyter -- $(ARGS)

# Only their numbers are wanted, so these two leave the figures undrawn.
check spread: export LABKIT_NO_FIGURES = 1

# After a driver update. If a lab fails the rest are still compared, and the target fails too.
check: $(SETUP)
	@mkdir -p runs && new=$$(mktemp -d runs/check-XXXXXX) || exit; \
	$(LABKIT) run --live --results $$new $(ARGS); ran=$$?; \
	[ -f $$new/results.csv ] && $(LABKIT) compare results $$new && exit $$ran

spread: $(SETUP)
	@mkdir -p runs && all=$$(mktemp -d runs/spread-XXXXXX) && \
	for n in $$(seq $(RERUNS)); do $(LABKIT) run --live --results $$all/$$n $(ARGS) || exit; done && \
	$(LABKIT) spread $$all/*

# `$(call sanitized,tool,which tests,tests a process,processes)`. A test's id may hold spaces, so only line ends part them.
# API errors are not reported, because the labs provoke refusals on purpose. docs/method.md has the limits.
sanitized = tests=$$($(PYTHON) -m pytest -q --collect-only -m 'gpu and $(2)' $(ON_CARD) | grep ::) && \
	printf '%s\n' "$$tests" | xargs -d '\n' -P $(4) -n $(3) \
	compute-sanitizer --error-exitcode 1 --report-api-errors no --tool $(1) $(PYTHON) -m pytest -q -p no:cacheprovider

memcheck racecheck: export LABKIT_SANITIZING = 1

memcheck: $(SETUP)
	$(call sanitized,memcheck,not unsanitized and not device_loop,4,$(JOBS))

memcheck-loops: $(SETUP)
	$(call sanitized,memcheck,device_loop and not unsanitized,1,1)

racecheck: $(SETUP)
	$(call sanitized,racecheck,not unsanitized and not device_loop and not long_kernel,3,$(JOBS))

# Loops on the device go last and alone: under memcheck they often fault while others share the card.
sanitize: $(SETUP)
	@$(MAKE) --no-print-directory -j2 --keep-going --output-sync memcheck racecheck
	@$(MAKE) --no-print-directory memcheck-loops

# Too little of these packages is ever imported to repay compiling them all.
.venv/.installed: pyproject.toml
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@

# PyTorch is large, and only the tests need it.
.venv/.reference: .venv/.installed
	.venv/bin/python -m pip install --quiet --no-compile --editable '.[dev,reference]'
	touch $@
