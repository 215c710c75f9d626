"""Nothing of the user's is written over or counted twice, and their text is never obeyed."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from labkit.records.store import store
from tests.conftest import CARD, make_claim, make_record, read_rows, snapshot

THEIRS = [
    ("README.md", "# Results\n\nOf my own work.\n"),
    ("results.csv", "lab,claim,my_notes\n"),
    ("results-excel.csv", "a,b\n"),
]


@pytest.mark.parametrize(("name", "text"), THEIRS)
@pytest.mark.parametrize("command", ["report", "run", "reanalyse", "spread rerun"])
def test_a_users_own_file_stops_the_command_before_it_writes(project, toy, labkit, command, name, text):
    toy.measure(10.0, "--results", "rerun")
    toy.measure(10.0)
    shutil.copytree(project.results / "test-100", "test-100")
    (project.root / name).write_text(text)
    before = snapshot(project.root)
    code, _, err = labkit(*command.split(), "--results", ".")
    assert code == 2 and f"{name}: labkit did not write it" in err
    assert snapshot(project.root) == before


def test_a_column_added_to_the_table_makes_it_the_users(project, labkit):
    store(project.results, make_record())
    assert labkit("report").code == labkit("report").code == 0
    path = project.results / "results.csv"
    path.write_text(edited := path.read_text().replace("\n", ",mine\n"))
    assert labkit("report").code == 2
    assert labkit("report", "--out", "elsewhere.html").code == 0 and path.read_text() == edited


@pytest.mark.parametrize(
    ("source", "copy", "reason"),
    [
        ("results/test-100/demo", "results/test-100/demo.bak", "it holds a record of demo"),
        ("results", "results/theirs", "it is a results folder inside another"),
        ("results/test-100/demo", "results/demo", "it is a lab's record with no card's folder"),
    ],
)
def test_a_stray_copy_is_skipped_and_named(project, labkit, source, copy, reason):
    store(project.results, make_record())
    shutil.move(shutil.copytree(source, "copy"), copy)
    code, _, err = labkit("report")
    assert code == 0 and f"Skipped {copy}: {reason}" in err
    assert f"Skipped {copy}" in (project.results / "report.html").read_text()
    assert [(row["lab"], row["card"]) for row in read_rows(project.results / "results.csv")] == [
        ("demo", "test-100")
    ]


@pytest.mark.parametrize(
    "command",
    ["report", "report --out -", "report --out - --format md", "compare results results", "list", "run demo"],
)
def test_control_characters_never_reach_the_terminal(project, toy, labkit, command):
    text = "\x1b[2J\x07\x9b\u202e"
    store(project.results, make_record(make_claim(text, statement=text), card={**CARD, "cpu": text}))
    shutil.copytree("results/test-100/demo", f"results/test-100/demo{text}")
    (project.results / "test-100").rename(project.results / f"card{text}")
    toy.write(f"# Title{text}", f"raise ValueError({text!r})")
    printed = "".join(labkit(*command.split())[1:])
    assert "x1b" in printed and not set("\x1b\x07\x9b\u202e") & set(printed)


def test_the_draft_of_a_killed_report_is_cleared_by_the_next(project, labkit):
    store(project.results, make_record())
    labkit("report")
    before = snapshot(project.results)
    code = """if True:
        import os, labkit.cli
        def fsync(handle):
            if "report" in os.path.basename(os.readlink(f"/proc/self/fd/{handle}")):
                os.kill(os.getpid(), 9)
        os.fsync = fsync
        labkit.cli.main(["report"])
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    left = snapshot(project.results)
    assert len(left) == len(before) + 1 and before.items() < left.items()
    assert labkit("report").code == 0 and snapshot(project.results) == before


def test_ctrl_c_in_report_leaves_no_draft_and_speaks_of_no_labs(project, labkit, monkeypatch):
    def interrupt(handle):
        raise KeyboardInterrupt

    store(project.results, make_record())
    before = snapshot(project.results)
    monkeypatch.setattr(os, "fsync", interrupt)
    assert labkit("report") == (130, "", "labkit: interrupted.\n")
    assert snapshot(project.results) == before
