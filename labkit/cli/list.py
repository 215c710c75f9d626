"""`labkit list`."""

from argparse import ArgumentParser, Namespace

from labkit.notebook.document import labs_in
from labkit.notebook.places import labs_folder
from labkit.runner.console import say


def add_arguments(parser: ArgumentParser) -> None:
    """Adds nothing, since the command takes no arguments."""


def command(args: Namespace) -> None:
    for name, notebook in labs_in(labs_folder()).items():
        say(f"{name}: {notebook.title}")
        if notebook.untagged:
            say("    No cell is tagged `parameters`.")
        for parameter in notebook.parameters.values():
            mark = "" if parameter.name in notebook.measuring_parameters else "; works in a replay"
            say(f"    {f'{parameter.name} = {parameter.default!r}':<42} {parameter.comment}{mark}")
