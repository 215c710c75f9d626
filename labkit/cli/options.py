"""Arguments that several commands take."""

import argparse
import math
from pathlib import Path

from labkit.errors import UsageError
from labkit.notebook.places import project_root
from labkit.records.entries import is_run
from labkit.records.folder import CUSTOM, card_folders, lab_folders
from labkit.runner.console import shown


def add_labs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "labs", nargs="*", metavar="LAB", help="a lab's name or a notebook's path (default: all)"
    )


def add_results(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--results", type=Path, metavar="DIR", help="the results folder (default: results)")


def results_of(args: argparse.Namespace) -> Path:
    results: Path = (args.results or project_root() / "results").resolve()
    if results.exists() and not results.is_dir():
        raise UsageError(f"{results} is a file, not a results folder.")
    return results


def recorded_results_of(args: argparse.Namespace) -> Path:
    if not card_folders(results := results_of(args)):
        raise no_records(results)
    return results


def no_records(results: Path) -> UsageError:
    if lab_folders(results) and not is_run(results):
        return UsageError(f"{results} is one card's folder. Give --results the folder that holds the cards.")
    custom = sorted((results / CUSTOM).glob("[!.]*"))
    hint = f" Those with custom parameters are apart: try --results {shown(custom[0])}." if custom else ""
    return UsageError(f"{results} holds no records.{hint}")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number, not {text!r}") from None


def percent(text: str) -> float:
    if not 0 <= (value := _number(text.removesuffix("%"))) < math.inf:
        raise argparse.ArgumentTypeError(f"must be 0 or more, not {text}")
    return value


def positive(text: str) -> float:
    if not 0 < (value := _number(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"must be more than 0, not {text}")
    return value
