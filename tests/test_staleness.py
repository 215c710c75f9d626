"""A fingerprint is computed once, until a file that it reads is edited."""

import os

import pytest

from labkit.notebook.document import Notebook
from labkit.records import fingerprint, folder, table
from tests.conftest import CARD, OTHER_CARD, make_record

CODE = 'lab.measure(lab.kernels("k.cu"), size)'


@pytest.fixture
def stale(project):
    notebook = project.lab("demo", CODE, parameters="size = 1")
    (project.labs / "kernels").mkdir()
    (project.labs / "kernels/k.cu").write_text('#include "../../far.h"\nint a;')
    (project.root / "far.h").write_text("int b;")
    current = fingerprint.fingerprint(Notebook(notebook), {"size": 1})
    for card in (CARD, OTHER_CARD):
        folder.store(project.results, make_record(card=card, fingerprint=current))
    return lambda: [entry.stale for entry in table.entries(project.results)]


def test_two_cards_and_two_rebuilds_share_one_fingerprint(stale, monkeypatch):
    calls, compute = [], fingerprint.fingerprint
    monkeypatch.setattr(fingerprint, "fingerprint", lambda *args: calls.append(args) or compute(*args))
    assert stale() == stale() == [False, False]
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("labs/demo.ipynb", "size = 1", "size = 2"), ("labs/kernels/k.cu", "a;", "c;"), ("far.h", "b;", "c;")],
)
def test_an_edit_shows_at_once_even_with_the_same_size_and_time(project, stale, name, old, new):
    assert stale() == [False, False]
    path = project.root / name
    text, before = path.read_text(), path.stat()
    path.write_text(text.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert stale() == [True, True]
    path.write_text(text)
    assert stale() == [False, False]


@pytest.mark.parametrize("alias", ["partial(lab.claim, unit='µs')", "lab.claim"])
def test_editing_a_claim_made_through_an_alias_makes_a_record_stale(project, alias):
    def write(scale):
        return Notebook(project.lab("demo", f"timed = {alias}", f"timed('cost', 'A cost', {scale} * 3)"))

    hashes = [fingerprint.fingerprint(write(1), {}, wide) for wide in (False, True)]
    record = make_record(notebook="labs/demo.ipynb", fingerprint=hashes[0], wide_fingerprint=hashes[1])
    assert not table.entry("card", record).stale
    write(2)
    assert table.entry("card", record).stale
