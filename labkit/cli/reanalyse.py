"""`labkit reanalyse`."""

from argparse import ArgumentParser, Namespace

from labkit.cli.options import add_labs, add_results, results_of
from labkit.errors import UsageError
from labkit.records.folder import card_folders
from labkit.runner.plan import chosen
from labkit.runner.reanalyse import reanalyse


def add_arguments(parser: ArgumentParser) -> None:
    add_labs(parser)
    add_results(parser)


def command(args: Namespace) -> int:
    if not card_folders(results := results_of(args)):
        raise UsageError(f"{results} holds no records.")
    return int(not reanalyse(results, chosen(args.labs)))
