"""`labkit report`."""

from pathlib import Path

from labkit.errors import UsageError
from labkit.records.folder import card_folders
from labkit.records.table import HEADLINE_COLUMNS, headline_row, rebuild
from labkit.runner.console import print_table


def report(results: Path, format: str | None, out: Path | None) -> None:
    if not card_folders(results):
        raise UsageError(f"{results} holds no records.")
    print_table(HEADLINE_COLUMNS, map(headline_row, rebuild(results)))
