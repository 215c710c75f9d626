"""`labkit run`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from labkit.cli.options import add_labs, add_results, positive, results_of
from labkit.errors import LabkitError, UsageError
from labkit.notebook.document import Notebook
from labkit.notebook.places import results_to_read
from labkit.records.folder import skipped
from labkit.records.lookup import has_record
from labkit.records.quotation import quotation
from labkit.records.summary import lenders
from labkit.runner import plan
from labkit.runner.closing_table import closing_table
from labkit.runner.console import note, say, shown

_REPLAY = "REPLAY of recorded tables: nothing is measured on this machine."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    mode = parser.add_mutually_exclusive_group().add_argument
    add_labs(parser)
    add("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter")
    mode("--live", action="store_true", help="measure, or fail (default where there is a driver)")
    mode("--replay", action="store_true", help="use the recorded tables (default without one)")
    add_results(parser)
    add("--device", type=int, default=0, metavar="N", help="the card to measure (default: 0)")
    add("--card", default="", metavar="NAME", help="the card to replay, such as h200 (default: first)")
    add("--timeout", type=positive, default=1200, metavar="S", help="seconds a lab (default: 1200)")


def command(args: Namespace) -> int:
    jobs = plan.jobs(args.labs, args.p)
    results = results_of(args)
    card = None if args.replay else plan.ask_card(args.device)
    if args.live and not card:
        raise LabkitError(
            "--live needs an NVIDIA driver, and none is installed. Without it, the labs replay."
        )
    if card and args.card:
        raise UsageError(
            "--card picks the record to replay: add --replay, or pick a live card with --device."
        )

    from labkit.runner.run import Run  # papermill is slow to import, and a wrong call should not wait for it

    for reason in skipped(results):
        note(reason)
    say(f"Measuring live on {card['gpu']}, driver {card['driver']}." if card else _REPLAY)
    if not (card or args.labs or args.p):
        jobs = _with_records(jobs, results)
    outcomes, folder = Run(results, card, args.device, args.card, args.timeout)(jobs)
    say(closing_table(outcomes, lenders(results, outcomes)))
    for job, e in zip(jobs, outcomes, strict=True):
        if (args.labs or job.overrides) and not (e.record.failed or e.record.is_only_checked):
            say(f"{e.record.lab}: {quotation(e.record, e.caveats)}\n")
    say(f"Executed notebooks, and this run's rows: {shown(folder)}")
    if args.p:
        say(f"A report of this run: labkit report --results {shown(folder)}")
    tables = results if card and not all(job.custom for job in jobs) else folder
    say(f"This table: {shown(tables / 'headlines.csv')}. Every claim: {shown(tables / 'results.csv')}")
    if not (card or all(e.record.is_only_checked for e in outcomes)):
        say(_REPLAY)
    return int(any(outcome.record.failed for outcome in outcomes))


def _with_records(jobs: list[plan.Job], results: Path) -> list[plan.Job]:
    """Leaves out the labs that nobody has measured at their revision, unless that would leave none."""
    unrecorded = [job.notebook.name for job in jobs if not _is_recorded(job.notebook, results)]
    if len(unrecorded) == len(jobs):
        return jobs
    for name in unrecorded:
        say(f"{name}: left out, since it has no record of its present revision. Measuring it needs a GPU.")
    return [job for job in jobs if job.notebook.name not in unrecorded]


def _is_recorded(notebook: Notebook, results: Path) -> bool:
    return has_record(results_to_read(results, notebook.name), notebook.name, notebook.revision)
