"""`labkit spread`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from labkit.cli.options import add_results, results_of
from labkit.errors import UsageError
from labkit.records.merge import merge
from labkit.records.table import check_replaceable, rebuild
from labkit.runner.console import say, shown


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "reruns", nargs="+", type=Path, metavar="RERUN", help="results folders, or cards' folders"
    )
    add_results(parser)


def command(args: Namespace) -> None:
    for folder in args.reruns:
        if not folder.is_dir():
            raise UsageError(f"There is no folder {folder}.")
    results = results_of(args)
    check_replaceable(results)
    for card, labs in merge(results, args.reruns).items():
        added = ", ".join(f"{lab} ({count})" for lab, count in labs.items())
        say(f"{shown(card)}: runs added: {added or 'none that it lacked'}")
    rebuild(results)
