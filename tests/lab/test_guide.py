"""What the start-here notebook shows outside the checkout. tests/release/test_jupyterlab.py runs it."""

from labkit.lab.guide import card_facts, headlines
from labkit.records.store import store
from tests.conftest import make_claim, make_record


def test_it_shows_the_shipped_results_until_the_project_has_its_own(project, monkeypatch):
    monkeypatch.setattr("labkit.lab.guide.driver_installed", lambda: False)
    monkeypatch.setattr("labkit.records.entries.stale", lambda *_: False)  # slow, and not the point here
    project.lab("demo", "pass")
    assert "came with labkit" in headlines().data and "graph_loop" in headlines().data
    cards = card_facts().data
    assert "REPLAY" in cards and "50 MiB" in cards and "3,352 GB/s" in cards  # the H100's 3.35 TB/s

    store(project.results, make_record(make_claim(statement="<b>mine</b>")))
    shown = headlines().data
    assert "&lt;b&gt;mine" in shown and "graph_loop" not in shown
