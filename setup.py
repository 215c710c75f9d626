"""Puts `labs/`, `docs/` and `results/` inside a built package, as `labkit/shipped/`."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

_NOT_SHIPPED = (".*", "__pycache__")


class BuildWithLabs(build_py):
    def run(self) -> None:
        if self.editable_mode:  # the checkout's own folders serve, and a copy would hide edits to them
            super().run()
            return
        package = Path(self.build_lib, "labkit")
        if package.exists() and not package.samefile("labkit"):
            shutil.rmtree(package)  # setuptools would ship whatever an earlier build left there
        super().run()
        for folder, more in (("labs", ()), ("docs", ()), ("results", ("report.*",))):
            ignored = shutil.ignore_patterns(*_NOT_SHIPPED, *more)
            shutil.copytree(folder, package / "shipped" / folder, ignore=ignored)


setup(cmdclass={"build_py": BuildWithLabs})
