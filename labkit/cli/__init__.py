"""The `labkit` command. A sub-command's module is imported only if chosen, so that `--help` is instant."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from labkit.errors import LabkitError, UsageError

GROUPS = {
    "To explore and measure": {
        "jupyter": "open the labs in JupyterLab",
        "run": "run labs headless and rebuild the results table",
        "list": "list the labs and their parameters",
        "report": "rebuild the tables, and write a report to quote from; needs no GPU",
        "compare": "compare two results folders or card folders; exit 1 on a regression",
        "doctor": "check this machine, and say which labs will run on it",
        "init": "copy the labs and the manual out for editing; overwrites nothing",
        "new": "create a small working lab to make your own",
    },
    "For your own model and tools, with no GPU": {
        "budget": "predict a model's floor, fit and turn from its config",
        "trie": "size the trie of a tool list",
        "grammar": "compile a tool list's schemas, and say what is not enforced",
    },
    "For maintainers": {
        "publish": "copy a run's outputs into the notebooks in labs/",
        "reanalyse": "recompute the stored claims from the stored samples; needs no GPU",
        "spread": "add runs from other results folders to the run history",
    },
}
COMMANDS = {name: summary for group in GROUPS.values() for name, summary in group.items()}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and gives its exit code.

    0 is fine, 1 a failed lab or a tripped gate, 2 a wrong call, and 130 an interrupt.
    """
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every locale has a µ
    try:
        args = _parser(argv[:1]).parse_args(argv)
        return args.command(args) or 0
    except BrokenPipeError:  # `labkit list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (LabkitError, OSError) as error:
        from labkit.runner.console import note

        note(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        message = "labkit: interrupted."
        if "run" in argv[:1]:
            message += " Labs that had finished are recorded; the rest are as they were."
        print(message, file=sys.stderr)
        return 130


def _parser(chosen: Sequence[str]) -> argparse.ArgumentParser:
    groups = (
        "\n".join([f"{title}:", *(f"  {name:<11}{summary}" for name, summary in group.items())])
        for title, group in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="labkit",
        description="\n\n".join(["Measure GPU mechanisms on your own card.", *groups]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND", help="one of those above")
    for name, summary in COMMANDS.items():
        sub = commands.add_parser(name, description=summary, allow_abbrev=False)
        if name in chosen:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(sub)
            sub.set_defaults(command=module.command)
    return parser
