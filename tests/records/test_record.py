"""A record comes back from disk as it went in, or says that it is damaged."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from labkit.errors import LabkitError, UsageError
from labkit.records.claims import Claim, Documented, Prior
from labkit.records.entries import entry
from labkit.records.headlines import headline_markdown
from labkit.records.record import FORMAT, DamagedRecord, Record
from labkit.records.table import as_csv
from labkit.records.writing import write_files
from tests.conftest import make_claim, make_record

AWKWARD = [
    "",
    " ",
    "NA",
    "null",
    "007",
    "1e3",
    "True",
    'a "b", c',
    "a\nb",
    "a\rb",
    "a\r\nb",
    "=1+1",
    "µs × 🙂",
]
text = st.sampled_from(AWKWARD) | st.text(st.characters(codec="utf-8", exclude_characters="\0"))
FULL = make_claim(
    unit="µs",
    low=9.0,
    high=11.0,
    documented=Documented(10, "hint", "Guide", 1, "at most"),
    prior=Prior(3, "A paper"),
    driver_reported=12,
    clock="device",
    better="lower",
    method="graph",
    note="a note",
)


def through_disk(record, folder):
    write_files(folder, record.files())
    return Record.read(folder / "record.json")


def table_through_disk(table, folder):
    record = make_record()
    record.add_table("step", table)
    return through_disk(record, folder).table("step")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("record")


@pytest.fixture
def saved(tmp_path):
    write_files(tmp_path, make_record(FULL, parameters={"size": 1}).files())
    return tmp_path / "record.json"


def test_every_field_survives(tmp_path):
    others = [
        make_claim(0, "zero", headline=False),
        Claim("peer", "P", withheld="unsupported", optional=True),
    ]
    record = make_record(FULL, *others, fingerprint="abc", parameters={"sizes": [1, 2], "on": False})
    assert through_disk(record, tmp_path) == record


@settings(derandomize=True, deadline=None, max_examples=25)
@given(text)
@example("")
def test_any_text_survives_in_a_claim(scratch, words):
    record = make_record(make_claim(words, statement=words, unit=words, note=words))
    assert through_disk(record, scratch) == record


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(text, min_size=1, max_size=4))
@example(AWKWARD)
@example([""])
def test_any_text_survives_in_a_table_and_other_readers_see_the_same(scratch, cells):
    assert table_through_disk(pd.DataFrame({"arm": cells}), scratch)["arm"].tolist() == cells
    with (scratch / "step.csv").open(encoding="utf-8", newline="") as file:
        assert [row["arm"] for row in csv.DictReader(file)] == cells


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.array([True, False]), "b"),
        (np.int8([-128, 127]), "i"),
        (np.int64([-(2**63), 2**63 - 1]), "i"),
        (np.uint32([0, 2**32 - 1]), "i"),
        (np.uint64([1, 2**64 - 1]), "u"),
        (np.array([1.0, 2.0]), "f"),
        (np.array([np.nan, np.inf, -np.inf, 0.125]), "f"),
        (np.float32([np.nan]), "f"),
    ],
)
def test_numbers_keep_their_value_and_kind(tmp_path, values, kind):
    back = table_through_disk(pd.DataFrame({"x": values}), tmp_path)["x"].to_numpy()
    np.testing.assert_array_equal(back, values)
    assert back.dtype.kind == kind


def test_a_gap_in_a_column_of_integers_comes_back_as_nan(tmp_path):
    back = table_through_disk(pd.DataFrame({"x": pd.array([1, None], "Int64")}), tmp_path)
    np.testing.assert_array_equal(back["x"], [1, np.nan])


def test_floats_keep_seven_digits(tmp_path):
    values = np.random.default_rng(0).lognormal(0, 20, 200)
    np.testing.assert_allclose(table_through_disk(pd.DataFrame({"x": values}), tmp_path)["x"], values, 5e-7)


def test_a_step_needs_rows_and_a_name_that_is_safe_for_a_file():
    with pytest.raises(LabkitError, match="at least one row"):
        make_record().add_table("step", pd.DataFrame({"x": []}))
    with pytest.raises(UsageError, match="snake_case"):
        make_record().add_table("<lambda>", pd.DataFrame({"x": [1]}))


def test_windows_line_endings_and_a_byte_order_mark_are_not_damage(saved):
    for path in saved.parent.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert Record.read(saved).table("timings").to_dict("list") == {"us": [1.5, 2.5, 8.0]}


def test_a_newer_format_asks_for_an_upgrade(saved):
    saved.write_text(json.dumps({"format": FORMAT + 1, "something": "new"}))
    with pytest.raises(LabkitError, match=f"format {FORMAT + 1} .*upgrade"):
        Record.read(saved)


@pytest.mark.parametrize("name", ["record.json", "timings.csv"])
@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:-4], id="cut short"),
        pytest.param(lambda data: b"\xff\xfe" + data, id="not UTF-8"),
        pytest.param(lambda data: b"<<<<<<< HEAD\n" + data, id="merge conflict"),
        pytest.param(lambda data: b"[]", id="something else"),
        pytest.param(None, id="deleted"),
    ],
)
def test_damage_is_reported_with_the_file_and_the_remedy(saved, name, damage):
    path = saved.with_name(name)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(DamagedRecord, match="Restore it") as error:
        Record.read(saved)
    assert name in str(error.value)


def places(data):
    """Each (container, key) of a JSON document."""
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


def test_any_one_wrong_field_is_either_reported_or_harmless(project, saved):
    project.lab("demo", "lab.measure(step, size)", parameters="size = 1")
    document, crashes = json.loads(saved.read_text()), []
    for container, key in places(document):
        original = container[key]
        for wrong in (None, "x", [1], {"a": 1}, float("nan")):
            container[key] = wrong
            saved.write_text(json.dumps(document))
            try:
                record = Record.read(saved)
                shown = [entry(record)]
                as_csv(shown), headline_markdown(shown), [record.table(step) for step in record.steps]
            except LabkitError:
                pass
            except Exception as error:
                crashes.append((key, wrong, error))
        container[key] = original
    assert not crashes
