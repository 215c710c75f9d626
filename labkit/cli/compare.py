"""`labkit compare`."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from labkit.cli.options import percent
from labkit.gate.compare import Finding, compare, own_record
from labkit.records.folder import card_folders, skipped
from labkit.records.wording import this_run, value_and_extent
from labkit.runner.console import note, print_table, say

_COLUMNS = ("Claim", "Base", "New", "Outcome", "Trips at", "Note")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("base", type=Path, metavar="BASE")
    parser.add_argument("new", type=Path, metavar="NEW")
    parser.add_argument(
        "--tolerance", type=percent, metavar="PCT", help="default: 3, or 5 for host-timed figures"
    )


def command(args: Namespace) -> int:
    findings = compare(args.base, args.new, args.tolerance)
    for folder in (args.base, args.new):
        for reason in skipped(folder) if card_folders(folder) else ():
            note(reason)
    for cards in dict.fromkeys(finding.cards for finding in findings):
        say(cards)
        print_table(_COLUMNS, (_row(finding) for finding in findings if finding.cards == cards))
    alarms = own_record(args.base, args.tolerance)
    if alarms.runs:
        say(
            f"On unchanged code this gate trips on {alarms.tripped} of the {alarms.runs} runs of a lab "
            "that BASE's history can judge from other cards."
        )
    outcomes = Counter(finding.judgement.outcome for finding in findings)
    say(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    say(_conclusion(findings))
    return int(any(finding.judgement.trips for finding in findings))


def _name(finding: Finding) -> str:
    claim = finding.base or finding.new
    return f"{finding.lab}.{claim.id if claim else ''}"


def _row(finding: Finding) -> tuple[str, ...]:
    judgement = finding.judgement
    base = _with_range(*value_and_extent(finding.base, counted=False)) if finding.base else "–"
    new = _with_range(*this_run(finding.new)) if finding.new else "–"
    can_trip = judgement.limit is not None and finding.base and finding.base.better
    limit = f"{judgement.limit:.2g}" if can_trip else ""
    return _name(finding), base, new, judgement.outcome, limit, judgement.note


def _with_range(value: str, extent: str) -> str:
    return f"{value} ({extent})" if extent else value


def _conclusion(findings: Sequence[Finding]) -> str:
    """Says whether the gate tripped or passed, and how many timings it could not judge."""
    tripped = list(dict.fromkeys(_name(finding) for finding in findings if finding.judgement.trips))
    if tripped:
        more = f" and {len(tripped) - 10} more" if len(tripped) > 10 else ""
        return f"The gate TRIPPED on {', '.join(tripped[:10])}{more}."
    timings = [each.judgement for each in findings if each.base and each.base.clock and each.base.better]
    unjudged = sum(judgement.limit is None for judgement in timings)
    outcomes = {finding.judgement.outcome for finding in findings}
    if outcomes <= {"ambiguous", "missing"} and unjudged == len(timings):
        return "Nothing could be gated; the notes say why."
    if unjudged:
        return (
            "The gate passed on what it could judge. "
            f"{unjudged} of {len(timings)} timings were NOT judged: see the notes."
        )
    return "The gate passed."
