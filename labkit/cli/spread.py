"""`labkit spread`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from labkit.cli.options import add_results, results_of
from labkit.errors import UsageError
from labkit.gate.carry import add_reruns
from labkit.records.table import check_replaceable, rebuild
from labkit.runner.console import say


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "reruns", nargs="+", type=Path, metavar="RERUN", help="results folders of the same code"
    )
    add_results(parser)


def command(args: Namespace) -> None:
    for folder in args.reruns:
        if not folder.is_dir():
            raise UsageError(f"There is no folder {folder}.")
    check_replaceable(results := results_of(args))
    for path, labs in add_reruns(results, args.reruns).items():
        say(f"{path}: {', '.join(f'{lab} ({runs} runs)' for lab, runs in labs.items())}")
    rebuild(results)
