"""`labkit publish`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from labkit.notebook.places import project_root
from labkit.runner.console import say
from labkit.runner.publish import newest_run, publish


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run", nargs="?", type=Path, metavar="RUN", help="a folder in runs/ (default: the newest)"
    )


def command(args: Namespace) -> None:
    root = project_root()
    for path in publish(args.run or newest_run(root), root / "labs"):
        say(f"Published {path.relative_to(root)}")
