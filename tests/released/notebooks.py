"""The labs as `labkit init` copied them at c0e3e28, less their outputs. The archive is never regenerated."""

import tarfile
from pathlib import Path

NAMES = "graph_loop l2_window trie_mask timers handoff decoder hash_probe tree_mask"


def copy_to(project):
    with tarfile.open(Path(__file__).with_name("labs.tar.gz")) as archive:
        archive.extractall(project.root, filter="data")
