"""Headless Chromium, for the tests that look at what a user sees."""

import os
import shutil
from contextlib import contextmanager

import pytest

_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_QUIET += ["--disable-component-update", "--disable-sync"]


@contextmanager
def chromium():
    """Skips the test where there is none, unless LABKIT_REQUIRE_BROWSER is set."""
    if not (path := shutil.which("chromium")):
        give_up = pytest.fail if os.environ.get("LABKIT_REQUIRE_BROWSER") else pytest.skip
        give_up("needs chromium on PATH; on Debian, apt-get install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_QUIET) as it:
        yield it
