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
TEST_SETUP += chromium
test: export LABKIT_REQUIRE_BROWSER = 1
endif
endif
LABKIT := $(PYTHON) -m labkit

RERUNS ?= 5

.PHONY: labs test test-setup chromium lint test-labs test-rest jupyter check spread sanitize memcheck memcheck-loops racecheck

labs: $(SETUP)
	$(LABKIT) run $(ARGS)

# Two jobs at a time. Every GPU test is in test-rest, so no two share the card.
test:
	@$(MAKE) --no-print-directory -j2 test-setup
	@$(MAKE) --no-print-directory -j2 --keep-going --output-sync test-rest lint test-labs

test-setup: $(TEST_SETUP)
	@:

chromium:
	@command -v chromium >/dev/null || { apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
	apt-get install -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null; }

lint: $(SETUP)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

# Compiling and replaying the labs takes about as long as all the other tests.
test-labs: $(SETUP)
	$(PYTHON) -m pytest -p no:cacheprovider tests/test_labs.py

test-rest: $(SETUP)
	$(PYTHON) -m pytest --ignore tests/test_labs.py

jupyter: $(SETUP)
	$(PYTHON) -m jupyterlab labs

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

# API errors are not reported, because the labs provoke refusals on purpose. docs/method.md has the limits.
SANITIZED = compute-sanitizer --error-exitcode 1 --report-api-errors no --tool
PLAIN = $(PYTHON) -m pytest -q tests/gpu -m 'not unsanitized and not device_loop'
memcheck racecheck: $(SETUP)
	LABKIT_SANITIZING=1 $(SANITIZED) $@ $(PLAIN) $(if $(filter racecheck,$@),--ignore tests/gpu/test_decoder.py)

memcheck-loops: $(SETUP)
	tests=$$($(PYTHON) -m pytest -q --collect-only tests/gpu -m device_loop | grep ::) && set -f && \
	for test in $$tests; do $(SANITIZED) memcheck $(PYTHON) -m pytest -q $$test || exit; done

sanitize: memcheck memcheck-loops racecheck

# Too little of these packages is ever imported to repay compiling them all.
.venv/.installed: pyproject.toml
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@

# PyTorch is large, and only the tests need it.
.venv/.reference: .venv/.installed
	.venv/bin/python -m pip install --quiet --no-compile --editable '.[dev,reference]'
	touch $@
