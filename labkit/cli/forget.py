"""`labkit forget`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from datetime import UTC, datetime

from labkit.cli.options import add_results, recorded_results_of
from labkit.errors import UsageError
from labkit.records.forget import forget
from labkit.records.table import check_replaceable, rebuild
from labkit.runner.console import say


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("labs", nargs="+", metavar="LAB", help="a lab's name")
    parser.add_argument(
        "--before", required=True, type=_moment, metavar="TIME", help="a date or a time, in UTC by default"
    )
    parser.add_argument("--card", metavar="NAME", help="a card folder's whole name (default: every card)")
    add_results(parser)


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ArgumentTypeError(f"must look like 2026-03-31 or 2026-03-31T14:05, not {text!r}") from None


def command(args: Namespace) -> None:
    if args.before > datetime.now(UTC):
        raise UsageError("--before lies in the future. Give the time at which the lab changed.")
    check_replaceable(results := recorded_results_of(args))
    for card, runs in forget(results, args.labs, args.before, args.card).items():
        for run in runs:
            say(f"{card.name}: forgot {len(run.figures)} figures of {run.lab}'s run of {run.recorded_at}")
        if not runs:
            say(f"{card.name}: nothing to forget")
    rebuild(results)
