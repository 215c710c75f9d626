"""`labkit compare` and `labkit spread`. The cases stay well clear of the edge of the noise allowance."""

import json
import shutil

import numpy as np
import pytest

from labkit.gate.compare import compare
from labkit.records.claims import Documented
from labkit.records.record import failure
from labkit.records.store import store
from tests.conftest import (
    BUSY,
    CAPPED,
    CARD,
    HOT,
    OTHER_CARD,
    make_claim,
    make_record,
    read_rows,
    snapshot,
    timed,
)

LIMIT = Documented(101, "description", "Guide", relation="at most")


def withheld(why, **fields):
    return make_claim(None, withheld=why, unit="µs", **fields)


@pytest.fixture
def judge(tmp_path):
    """Stores two records, or claims, in `base` and `new`; gives each outcome and whether it trips."""

    def call(base, new, tolerance=None):
        for name, item in (("base", base), ("new", new)):
            store(tmp_path / name, item if hasattr(item, "claims") else make_record(item))
        return [
            (f.judgement.outcome, f.judgement.trips)
            for f in compare(tmp_path / "base", tmp_path / "new", tolerance)
        ]

    return call


CASES = {
    "2% slower on the device": (timed(100), timed(102), "same"),
    "4% slower on the device": (timed(100), timed(104), "worse"),
    "4% slower on the host": (timed(100, clock="host"), timed(104, clock="host"), "same"),
    "6% slower on the host": (timed(100, clock="host"), timed(106, clock="host"), "worse"),
    "faster": (timed(100), timed(90), "better"),
    "a speed-up shrinks": (timed(7, better="higher"), timed(6, better="higher"), "worse"),
    "a speed-up grows": (timed(7, better="higher"), timed(8, better="higher"), "better"),
    "a negative cost stays": (timed(-100), timed(-99), "same"),
    "a negative cost rises": (timed(-100), timed(-90), "worse"),
    "slower within the base's noise": (timed(100, 30), timed(110), "ambiguous"),
    "slower within the new noise": (timed(100), timed(110, 30), "ambiguous"),
    "a figure with no better direction": (timed(100, better=None), timed(150, better=None), "ambiguous"),
    "a behaviour holds": (make_claim("refused"), make_claim("refused"), "same"),
    "a behaviour changes": (make_claim("refused"), make_claim("clamped"), "changed"),
    "an exact figure moves a little": (make_claim(62.5), make_claim(62.6), "changed"),
    "a verdict flips": (timed(100, documented=LIMIT), timed(102, documented=LIMIT), "changed"),
    "a verdict flips by chance": (
        timed(100.9, 0.09, documented=LIMIT),
        timed(101.1, 0.09, documented=LIMIT),
        "ambiguous",
    ),
    "a small figure moves within its slack": (timed(0.02, 0.001, slack=0.02), timed(0.03, 0.001), "same"),
    "a small figure moves past its slack": (timed(0.02, 0.001, slack=0.02), timed(0.06, 0.001), "worse"),
    "the unit changes": (timed(100), timed(100, unit="ms"), "changed"),
    "a control failed": (timed(100), timed(150, withheld="inconclusive"), "ambiguous"),
    "no longer supported": (timed(100), withheld("unsupported"), "missing"),
    "never supported": (withheld("unsupported"), withheld("unsupported"), "same"),
    "an optional package is absent": (timed(100), withheld("unsupported", optional=True), "ambiguous"),
}


@pytest.mark.parametrize("case", CASES)
def test_outcomes(judge, case):
    base, new, outcome = CASES[case]
    assert judge(base, new) == [(outcome, outcome in ("worse", "changed", "missing"))]


def test_a_lost_claim_trips_and_a_new_one_does_not(judge):
    one, two = make_record(1.0), make_record(1.0, make_claim(2.0, "extra", headline=False))
    assert judge(two, one) == [("same", False), ("missing", True)]
    assert not any(trips for _, trips in judge(one, two))


def test_a_lost_lab_trips(judge):
    assert judge(make_record(lab="a"), make_record(lab="b")) == [("missing", True), ("missing", False)]


def test_a_failed_lab_trips_even_with_a_good_record_beside_it(judge):
    assert judge(timed(100), timed(100)) == [("same", False)]
    assert judge(timed(100), failure("demo", CARD, "it hung")) == [("missing", True)]


@pytest.mark.parametrize(
    "other",
    [{"card": OTHER_CARD}, {"parameters": {"size": 2}}, {"analysis_parameters": {"step_us": 2}}],
    ids=["card", "parameters", "analysis_parameters"],
)
def test_different_cards_or_parameters_are_never_gated(judge, other):
    usual = {"parameters": {"size": 1}, "analysis_parameters": {"step_us": 1}}
    rules = (make_claim("refused", id, headline=False) for id in ("rule", "lost"))
    base = make_record(timed(100), *rules, **usual)
    new = make_record(timed(200), make_claim("clamped", "rule", headline=False), **usual | other)
    assert judge(base, new) == [("ambiguous", False), ("ambiguous", False), ("missing", False)]


def test_a_parameter_that_a_release_has_added_does_not_open_the_gate(judge):
    assert judge(timed(100), make_record(timed(200), parameters={"suffix": ""})) == [("worse", True)]


def test_a_busy_card_excuses_a_timing_but_not_a_behaviour(judge):
    assert judge(timed(100), make_record(timed(200), conditions=BUSY)) == [("ambiguous", False)]
    assert judge(make_claim("a"), make_record(make_claim("b"), conditions=BUSY)) == [("changed", True)]


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        (CAPPED, CAPPED, "worse"),
        ([], CAPPED, "ambiguous"),
        (CAPPED, [], "ambiguous"),
        (HOT, HOT, "ambiguous"),
    ],
)
def test_the_power_cap_excuses_a_timing_unless_both_runs_reached_it(judge, before, after, outcome):
    base = make_record(timed(100), conditions=before)
    assert judge(base, make_record(timed(200), conditions=after)) == [(outcome, outcome == "worse")]


@pytest.mark.parametrize(("clock", "expected"), [("host", ("ambiguous", False)), ("device", ("worse", True))])
def test_another_cpu_excuses_only_host_timings_and_a_new_driver_nothing(judge, clock, expected):
    new = make_record(timed(200, clock=clock), card={**CARD, "cpu": "B", "driver": "590.1"})
    assert judge(timed(100, clock=clock), new) == [expected]


@pytest.mark.parametrize("base", ["base", "base/test-100"])
@pytest.mark.parametrize("new", ["new", "new/test-100"])
def test_results_folders_and_card_folders_mix_and_cards_not_rerun_are_left_out(project, judge, base, new):
    store(project.root / "base", make_record(timed(50), card=OTHER_CARD))
    judge(timed(100), timed(110))
    (finding,) = compare(project.root / base, project.root / new)
    assert (finding.base.measured, finding.new.measured, finding.judgement.trips) == (100, 110, True)


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["base", "base"], 0, "The gate passed"),
        (["base", "new"], 1, "TRIPPED on demo.cost"),
        (["base", "new", "--tolerance", "15%"], 0, "The gate passed"),
        (["base", "new", "--tolerance", "-1"], 2, "0 or more"),
        (["base", "nowhere"], 2, "nowhere"),
        (["base", "damaged"], 1, "is damaged"),
        (["damaged", "new"], 2, "is damaged"),
    ],
)
def test_exit_codes(project, judge, labkit, args, code, message):
    judge(timed(100), timed(110))
    (
        shutil.copytree(project.root / "base", project.root / "damaged") / "test-100/demo/record.json"
    ).write_text("")
    outcome = labkit("compare", *args)
    assert outcome.code == code and message in outcome.out + outcome.err


def reruns(project, values, **fields):
    for day, value in enumerate(values, 1):
        record = make_record(timed(value), recorded_at=f"2026-02-{day:02}T00:00:00Z", **fields)
        store(project.root / f"rerun{day}", record)
    return sorted(project.root.glob("rerun*"))


def test_a_measured_spread_excuses_what_reruns_do_anyway_and_no_more(project, judge, labkit):
    assert judge(timed(100), timed(108)) == [("worse", True)]
    assert labkit("spread", *reruns(project, [94, 106, 97, 104]), "--results", "base").code == 0
    outcomes = [judge(timed(100), timed(value))[0] for value in (108, 125, 200)]
    assert outcomes == [("same", False), ("ambiguous", False), ("worse", True)]


def test_ten_percent_trips_a_steady_figure_and_its_reruns_do_not(project, judge, labkit):
    runs = reruns(project, np.random.default_rng(0).normal(100, 0.4, 10).tolist())
    judge(timed(100), timed(110))
    assert labkit("spread", *runs[:5], "--results", "base").code == 0
    assert [labkit("compare", "base", run).code for run in (*runs[5:], "new")] == [0, 0, 0, 0, 0, 1]


def test_runs_of_another_model_of_card_are_refused(project, labkit):
    store(project.results, make_record(timed(100)))
    before = snapshot(project.results)
    outcome = labkit("spread", *reruns(project, [99, 101], card=OTHER_CARD))
    assert outcome.code == 2 and "copy that folder in" in outcome.err and snapshot(project.results) == before


@pytest.mark.parametrize(("text", "message"), [("{", "from git"), (json.dumps({"format": 99}), "upgrade")])
def test_an_unreadable_spread_stops_the_gate(project, judge, labkit, text, message):
    judge(timed(100), timed(100))
    (project.root / "base/test-100/spread.json").write_text(text)
    outcome = labkit("compare", "base", "new")
    assert outcome.code != 0 and "spread.json" in outcome.err and message in outcome.err


def test_on_a_new_host_only_device_timings_are_judged_and_the_summary_says_so(project, labkit):
    def keep(name, card, host_time, device_time):
        claims = timed(host_time, clock="host"), timed(device_time, id="kernel", headline=False)
        store(project.root / name, make_record(*claims, card=card))

    elsewhere = {**CARD, "unit": "another"}
    keep("base", CARD, 100, 100)
    keep("slow_host", elsewhere, 130, 100)
    keep("slow_kernel", elsewhere, 100, 110)
    outcome = labkit("compare", "base", "slow_host")
    assert outcome.code == 0
    assert "1 of 2 timings were NOT judged" in outcome.out
    assert labkit("compare", "base", "slow_kernel").code == 1


def test_a_small_figure_is_judged_on_its_own_card_but_not_on_an_unseen_one(judge):
    base, moved = timed(0.2, slack=0.02), timed(0.3, slack=0.02)
    assert judge(base, moved) == [("worse", True)]
    assert judge(base, make_record(moved, card={**CARD, "unit": "another"})) == [("ambiguous", False)]


@pytest.mark.parametrize(
    ("value", "outcome"), [(110, "same"), (122, "ambiguous"), (150, "worse"), (70, "better")]
)
@pytest.mark.parametrize("clock", ["device", "host"])
def test_another_card_is_judged_by_the_range_that_is_quoted(project, judge, labkit, clock, value, outcome):
    for n, earlier in enumerate((108, 109, 110, 111)):
        card = {**CARD, "unit": f"card{n}"}
        store(
            project.root / "base",
            make_record(timed(earlier, clock=clock), card=card, recorded_at=f"2025-0{n + 1}"),
        )
    new = make_record(timed(value, clock=clock), card={**CARD, "unit": "unseen"})
    assert judge(timed(100, clock=clock), new)[0][0] == outcome
    labkit("report", "--results", "base")
    (row,) = read_rows(project.root / "base/results.csv")
    assert (float(row["expect_low"]) <= value <= float(row["expect_high"])) == (outcome == "same")
    assert "On unchanged code this gate trips on 0 of the 5 runs" in labkit("compare", "base", "new").out


@pytest.mark.parametrize(("value", "outcome"), [(300, "same"), (40, "ambiguous"), (600, "worse")])
def test_a_lopsided_range_is_judged_on_the_side_that_the_figure_moved_to(project, judge, value, outcome):
    for n, earlier in enumerate((100, 170)):  # with 130, they give a range of 53 to 318
        card = {**CARD, "unit": f"card{n}"}
        store(project.root / "base", make_record(timed(earlier), card=card, recorded_at=f"2025-0{n + 1}"))
    assert judge(timed(130), timed(value))[0][0] == outcome


def test_another_revision_of_a_lab_is_never_gated(judge):
    assert judge(timed(100), make_record(timed(200), revision=2)) == [("ambiguous", False)]
