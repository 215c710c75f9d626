"""Faults through the real runner: nothing good is lost, nothing is left running, and the cause is named."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from labkit.records import folder, table
from labkit.records.lookup import recorded
from labkit.records.store import store
from tests.conftest import CARD, CHECKOUT, hands_over, make_record, snapshot

pytestmark = pytest.mark.usefixtures("live")

SPAWN = """
    import os, pathlib, signal, subprocess, time
    child = subprocess.Popen(["sh", "-c", "sleep 300 & echo $!; wait"], stdout=subprocess.PIPE)
    grandchild = int(child.stdout.readline())
    pathlib.Path("pids.new").write_text(f"{os.getppid()} {os.getpid()} {child.pid} {grandchild}")
    os.rename("pids.new", "pids")
"""
HANG = "signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(300)"  # as inside a driver call
RUNNER = f"""
import signal, sys
from labkit import cli
from labkit.runner import plan
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
plan.ask_card = lambda device: {CARD!r}
sys.exit(cli.main(["run"]))
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def assert_nothing_left(project):
    pids = (project.labs / "pids").read_text().split()
    eventually(lambda: not any(map(running, pids)))


def assert_failed(project, lab, cause):
    row = project.headlines()[lab]
    assert (row["verdict"], row["measured"]) == ("failed", "")
    assert cause in row["note"]
    assert recorded(project.results, lab, {}).headline.measured == 1


@pytest.fixture
def earlier(project):
    """Stores a good record of each named lab, whose headline is 1."""

    def make(*labs):
        for lab in labs:
            store(project.results, make_record(1.0, lab=lab))
        table.rebuild(project.results)
        return snapshot(project.results)

    return make


@pytest.fixture
def start_runner(project):
    """Starts `labkit run` as a terminal would, and waits until a lab has run SPAWN."""
    started = []

    def start():
        environment = {**os.environ, "PYTHONPATH": str(CHECKOUT)}
        command = [sys.executable, "-c", RUNNER]
        runner = subprocess.Popen(
            command, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
        )
        started.append(runner)
        eventually(lambda: (project.labs / "pids").exists() or runner.poll() is not None)
        assert all(map(running, (project.labs / "pids").read_text().split()))
        return runner

    yield start
    for runner in started:
        runner.kill()
        runner.wait()
        runner.stderr.close()


def test_each_broken_lab_becomes_a_failed_row_and_the_next_one_still_runs(project, labkit, earlier):
    faults = {
        "killed": ([SPAWN, "## Sweep", "os.kill(os.getpid(), 9)"], 'killed by SIGKILL in "Sweep"'),
        "exits": (["raise SystemExit(0)", hands_over(make_record(2.0, lab="exits"))], "no headline"),
        "silent": (["1 + 1"], "no headline"),
        "raises": ([hands_over(make_record(2.0, lab="raises")), "1 / 0"], "ZeroDivisionError"),
        "garbles": (
            [hands_over(make_record(2.0, lab="garbles")), "(outbox / 'timings.csv').write_text('')"],
            "timings.csv is damaged",
        ),
    }
    for number, (lab, (cells, _)) in enumerate(faults.items()):
        project.lab(f"{number}_{lab}", *cells)
    project.lab("9_sound", hands_over(make_record(2.0, lab="sound")))
    earlier(*faults, "sound")
    (project.results / "test-100/sound/record.json").write_text("{")  # a rerun mends a damaged record

    code, out, err = labkit("run")

    assert code == 1 and "Traceback" not in out + err
    for lab, (_, cause) in faults.items():
        assert_failed(project, lab, cause)
        assert any(line.startswith(f"{lab}: FAILED") and cause in line for line in out.splitlines())
    assert project.headlines()["sound"]["measured"] == "2"
    assert_nothing_left(project)


def test_a_hung_cell_is_stopped_at_the_timeout(project, labkit, earlier):
    project.lab("demo", SPAWN, HANG)
    earlier("demo")
    assert labkit("run", "--timeout", 6).code == 1
    assert_failed(project, "demo", "timed out after 6 s")
    if (project.labs / "pids").exists():  # on a loaded machine the time may run out before the first cell
        assert_nothing_left(project)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_an_interrupt_keeps_finished_labs_and_starts_no_more(project, earlier, start_runner, number):
    project.lab("1_done", hands_over(make_record(2.0, lab="done")))
    project.lab("2_hung", hands_over(make_record(2.0, lab="hung")), SPAWN, HANG)
    project.lab("3_later", hands_over(make_record(2.0, lab="later")))
    earlier("done", "hung", "later")
    runner = start_runner()

    os.killpg(runner.pid, number)

    _, err = runner.communicate(timeout=60)
    assert runner.returncode == 130 and "interrupted" in err and "Traceback" not in err
    measured = {lab: row["measured"] for lab, row in project.headlines().items()}
    assert measured == {"done": "2", "hung": "1", "later": "1"}
    assert_nothing_left(project)


def test_a_second_run_is_refused_until_the_first_is_killed(project, labkit, earlier, start_runner):
    project.lab("demo", SPAWN, HANG)
    before = earlier("demo")
    runner = start_runner()
    code, _, err = labkit("run", "--timeout", 1)
    assert code == 1 and "Another labkit run is measuring" in err

    runner.kill()

    assert_nothing_left(project)
    assert snapshot(project.results) == before
    project.lab("demo", hands_over(make_record(2.0)))
    assert labkit("run").code == 0


def test_a_read_only_disk_is_found_before_anything_is_measured(project, labkit, earlier, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    project.lab("demo", "open('started', 'w').close()")
    before = earlier("demo")
    monkeypatch.setattr("tempfile.TemporaryFile", refuse)  # root may write anywhere, whatever the mode
    code, _, err = labkit("run")
    assert code == 1 and f"{project.results}: Read-only file system" in err
    assert snapshot(project.results) == before and not (project.labs / "started").exists()


def test_a_disk_that_fills_during_a_run_loses_neither_record(project, labkit, earlier, monkeypatch):
    def fsync(handle):
        if Path(f"/proc/self/fd/{handle}").readlink().is_relative_to(project.results):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    project.lab("demo", hands_over(make_record(2.0)))
    before = earlier("demo")
    monkeypatch.setattr(os, "fsync", fsync)
    code, out, _ = labkit("run")
    assert code == 1 and "No space left" in out
    assert snapshot(project.results) == before
    assert project.headlines(project.last_run)["demo"]["verdict"] == "failed"
    assert f"record is in runs/{project.last_run.name}/demo" in out
    assert folder.latest(project.last_run)["demo"].headline.measured == 2
