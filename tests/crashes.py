"""What a power cut would leave of a results folder."""

import os
import shutil
from pathlib import Path

import pytest

from labkit.records.store import store


def crashes_while_storing(results, record, scratch):
    """Copies of `results` from just before and just after each rename that storing `record` makes."""
    crashes = []

    def copying(rename):
        def call(source, target):
            crashes.append(shutil.copytree(results, scratch / f"crash{len(crashes)}"))
            rename(source, target)
            crashes.append(shutil.copytree(results, scratch / f"crash{len(crashes)}"))

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "rename", copying(os.rename))
        patch.setattr(Path, "replace", copying(os.replace))
        store(results, record)
    return crashes
