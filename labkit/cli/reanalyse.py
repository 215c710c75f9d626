"""`labkit reanalyse`."""

from argparse import ArgumentParser, Namespace

from labkit.cli.options import add_labs, add_results, recorded_results_of
from labkit.runner.plan import chosen
from labkit.runner.reanalyse import reanalyse


def add_arguments(parser: ArgumentParser) -> None:
    add_labs(parser)
    add_results(parser)


def command(args: Namespace) -> int:
    return int(not reanalyse(recorded_results_of(args), chosen(args.labs)))
