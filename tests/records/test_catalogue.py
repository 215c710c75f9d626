"""The catalogue of documented statements says where each comes from."""

import pytest

from labkit.records.catalogue import catalogue, cite, published
from labkit.records.claims import verdict
from labkit.records.entries import entries
from tests.conftest import CHECKOUT

KEYS = {"says", "remark", "value", "strength", "source", "relation", "tolerance", "because"}


@pytest.mark.parametrize("key", catalogue()["documented"])
def test_a_statement_has_a_source_and_a_reason_for_any_tolerance(key):
    entry, stated = catalogue()["documented"][key], cite(key)
    assert set(entry) <= KEYS  # a misspelt key would be dropped in silence
    assert stated.says and all(entry["source"]) and ", https://docs.nvidia.com/" in stated.source
    assert bool(stated.tolerance) == bool(entry.get("because"))


def test_every_published_figure_has_a_source():
    assert all(published(key).source for key in catalogue()["priors"]) and catalogue()["priors"]


def test_the_records_settle_a_hundred_statements_of_the_catalogue(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    claims = [claim for entry in entries(CHECKOUT / "results") for claim in entry.record.claims]
    settled = {c.documented.says for c in claims if verdict(c) in ("agrees", "differs", "contradicts")}
    assert len(settled & {entry["says"] for entry in catalogue()["documented"].values()}) >= 100
