"""The `labkit` command. Imports wait until a command needs them, so that `--help` is instant."""

import argparse
import io
import json
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from labkit.errors import LabkitError, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    """Exit codes: 0 fine, 1 a lab failed or a gate tripped, 2 the call was wrong, 130 interrupted."""
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every locale has a µ
    try:
        return args.command(args)
    except BrokenPipeError:  # `labkit list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (LabkitError, OSError) as error:
        print(f"labkit: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print(
            "labkit: interrupted. Labs that had finished are recorded; the rest are as they were.",
            file=sys.stderr,
        )
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="labkit", description="Measure GPU mechanisms on your own card.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: object, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(command=command)
        return sub

    run = add("run", _run, "run labs headless and rebuild the results table")
    run.add_argument(
        "labs", nargs="*", metavar="LAB", help="a lab's name or a notebook's path (default: all)"
    )
    run.add_argument(
        "-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter"
    )
    mode = run.add_mutually_exclusive_group()
    mode.add_argument(
        "--live", action="store_true", help="measure, or fail (default where there is a driver)"
    )
    mode.add_argument("--replay", action="store_true", help="use the recorded tables (default without one)")
    run.add_argument("--results", type=Path, metavar="DIR", help="the results folder (default: results)")
    run.add_argument("--device", type=int, default=0, metavar="N", help="the card to measure (default: 0)")
    run.add_argument(
        "--card", default="", metavar="NAME", help="the card to replay, such as h200 (default: first)"
    )
    run.add_argument(
        "--timeout", type=_positive, default=600, metavar="S", help="seconds a lab (default: 600)"
    )

    add("list", _list, "list the labs and their parameters")

    publish = add("publish", _publish, "copy a run's outputs into the notebooks in labs/")
    publish.add_argument(
        "run", nargs="?", type=Path, metavar="RUN", help="a folder in runs/ (default: the newest)"
    )

    report = add("report", _report, "rebuild results.csv, and write a report to quote from; needs no GPU")
    report.add_argument("--results", type=Path, metavar="DIR", help="the results folder (default: results)")
    report.add_argument("--format", choices=("html", "md"), help="default: by the name of FILE, or html")
    report.add_argument(
        "--out", type=Path, metavar="FILE", help="- prints it (default: report.html in the results folder)"
    )

    doctor = add("doctor", _doctor, "check this machine, and say which labs will run on it")
    doctor.add_argument("--device", type=int, default=0, metavar="N", help="the card to check (default: 0)")

    init = add("init", _init, "copy the labs out for editing; overwrites nothing")
    init.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: here")

    new = add("new", _new, "create a small working lab to make your own")
    new.add_argument("name", metavar="NAME", help="in snake_case")

    compare = add("compare", _compare, "compare two results folders or card folders; exit 1 on a regression")
    compare.add_argument("base", type=Path, metavar="BASE")
    compare.add_argument("new", type=Path, metavar="NEW")
    compare.add_argument(
        "--tolerance", type=_percent, metavar="PCT", help="default: 3, or 5 for host-timed figures"
    )

    spread = add("spread", _spread, "record how far figures move between runs, for compare to allow for")
    spread.add_argument(
        "reruns", nargs="+", type=Path, metavar="RERUN", help="results folders of the same code"
    )
    spread.add_argument("--results", type=Path, metavar="DIR", help="the results folder (default: results)")

    trie = add("trie", _trie, "size the trie of a tool list; needs no GPU")
    trie.add_argument("file", metavar="FILE", help="JSON, JSON Lines, CSV, or one name a line")
    trie.add_argument(
        "--tokenizer", metavar="T", help="bytes (default), a tokenizer.json or a Hugging Face name"
    )
    trie.add_argument(
        "--prefix", default="", metavar="TEXT", help="the text just before a name, such as a space"
    )
    trie.add_argument(
        "--suffix", default="", metavar="TEXT", help="the text just after a name, such as a closing quote"
    )
    trie.add_argument(
        "--end-token", type=int, action="append", metavar="ID", help="in place of the tokenizer's"
    )
    trie.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number, not {text!r}") from None


def _percent(text: str) -> float:
    if not 0 <= (value := _number(text.removesuffix("%"))) < math.inf:
        raise argparse.ArgumentTypeError(f"must be 0 or more, not {text}")
    return value


def _positive(text: str) -> float:
    if not 0 < (value := _number(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"must be more than 0, not {text}")
    return value


def _results(args: argparse.Namespace) -> Path:
    from labkit.notebook.places import project_root

    results: Path = (args.results or project_root() / "results").resolve()
    if results.exists() and not results.is_dir():
        raise UsageError(f"{results} is a file, not a results folder.")
    return results


def _run(args: argparse.Namespace) -> int:
    from labkit.runner.plan import ask_card, jobs

    planned, results = jobs(args.labs, args.p), _results(args)
    card = None if args.replay else ask_card(args.device)
    if args.live and not card:
        raise LabkitError(
            "--live needs an NVIDIA driver, and none is installed. Without it, the labs replay."
        )
    if card and args.card:
        raise UsageError(
            "--card picks the record to replay: add --replay, or pick a live card with --device."
        )

    from labkit.records.table import HEADLINE_COLUMNS, headline_row
    from labkit.runner.console import print_table, say, shown
    from labkit.runner.run import Run

    replay = "REPLAY of recorded tables: nothing is measured on this machine."
    say(f"Measuring live on {card['gpu']}, driver {card['driver']}." if card else replay)
    outcomes = Run(results, card, args.device, args.card, args.timeout)(planned)
    print_table(HEADLINE_COLUMNS, map(headline_row, outcomes))
    if not card:
        say(replay)
    elif any(not job.overrides for job in planned):
        say(f"Every claim: {shown(results / 'results.csv')}")
    return int(any(outcome.record.failed for outcome in outcomes))


def _list(args: argparse.Namespace) -> int:
    from labkit.notebook.document import labs_in
    from labkit.notebook.fingerprint import measuring_parameters
    from labkit.notebook.places import labs_folder

    for name, notebook in labs_in(labs_folder()).items():
        print(f"{name}: {notebook.title}")
        measuring = measuring_parameters(notebook)
        for parameter in notebook.parameters.values():
            mark = "" if parameter.name in measuring else "; works in a replay"
            print(f"    {f'{parameter.name} = {parameter.default!r}':<42} {parameter.comment}{mark}")
    return 0


def _publish(args: argparse.Namespace) -> int:
    from labkit.notebook.places import project_root
    from labkit.runner.publish import newest_run, publish

    root = project_root()
    for path in publish(args.run or newest_run(root), root / "labs"):
        print(f"Published {path.relative_to(root)}")
    return 0


def _report(args: argparse.Namespace) -> int:
    from labkit.report.command import report

    report(_results(args), args.format, args.out)
    return 0


def _doctor(args: argparse.Namespace) -> int:
    from labkit.runner.doctor import doctor

    return doctor(args.device)


def _init(args: argparse.Namespace) -> int:
    from labkit.runner.init import init

    init(args.folder)
    return 0


def _new(args: argparse.Namespace) -> int:
    from labkit.runner.new import new

    new(args.name)
    return 0


def _compare(args: argparse.Namespace) -> int:
    from labkit.gate.compare import compare
    from labkit.runner.console import print_findings

    print_findings(findings := compare(args.base, args.new, args.tolerance))
    return int(any(finding.judgement.trips for finding in findings))


def _spread(args: argparse.Namespace) -> int:
    from labkit.records.spread import record_spread

    for folder in args.reruns:
        if not folder.is_dir():
            raise UsageError(f"There is no folder {folder}.")
    for path, labs in record_spread(_results(args), args.reruns).items():
        counts = ", ".join(f"{lab} ({len(figures['runs'])} runs)" for lab, figures in labs.items())
        print(f"{path}: {counts}")
    return 0


def _trie(args: argparse.Namespace) -> int:
    from labkit.decode.grammar.fit import as_text, describe
    from labkit.decode.grammar.tools import load_tools

    tools = load_tools(
        args.file, args.tokenizer, prefix=args.prefix, suffix=args.suffix, end_tokens=args.end_token
    )
    for warning in tools.warnings:
        print(f"labkit: warning: {warning}", file=sys.stderr)
    print(json.dumps(describe(tools)) if args.json else as_text(describe(tools)))
    return 0
