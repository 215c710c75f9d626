"""What `labs/00_start_here.ipynb` shows: the card, and the headlines recorded so far."""

from typing import Any

import pandas as pd
from IPython.display import HTML

from labkit.gpu.card import driver_installed, facts, open_card
from labkit.lab import views
from labkit.lab.interactive import in_notebook, shorten_errors
from labkit.notebook.places import project_root, results_to_read
from labkit.records.entries import entries
from labkit.records.folder import card_folders, latest
from labkit.records.headlines import side_by_side


def card_facts(device: int = 0) -> HTML:
    """Shows this machine's card or, where there is no driver, the cards that the records come from."""
    if in_notebook():
        shorten_errors()
    if driver_installed():
        cards = [facts(open_card(device))]
        label = "This machine's card. The labs will measure it live."
    else:
        folders = card_folders(results_to_read(project_root() / "results"))
        good = ([record for record in latest(folder).values() if not record.failed] for folder in folders)
        cards = [max(records, key=lambda record: record.recorded_at).card for records in good if records]
        label = "No NVIDIA driver here, so the labs will REPLAY. These are the cards that were recorded."
    rows = pd.DataFrame(map(_described, cards)).T.reset_index()
    rows.columns = ["", *(card["gpu"] for card in cards)]
    return HTML(views.banner(label) + views.table(rows, "As the driver reports them."))


def headlines() -> HTML:
    """Shows one row for each lab in reading order, with the cards side by side."""
    own = project_root() / "results"
    results = results_to_read(own)
    whose = "in this project's results folder" if results == own else "that came with labkit"
    header, *body = side_by_side(entries(results))
    rows = pd.DataFrame(body, columns=header)
    label = f"From the records {whose}. Nothing is measured now."
    return HTML(
        views.banner(label)
        + views.table(rows, "A range is where the next run on another card of that model should fall.")
    )


def _described(card: dict[str, Any]) -> dict[str, str]:
    # Two transfers a clock.
    bandwidth = 2 * card["max_memory_mhz"] * card["memory_bus_bits"] / 8000
    return {
        "Compute capability": f"{card['sm'] / 10:.1f}",
        "Multiprocessors": f"{card['multiprocessors']}, at up to {card['max_sm_mhz']:,} MHz",
        "Memory": f"{card['memory_bytes'] / 2**30:.0f} GiB, at up to {bandwidth:,.0f} GB/s",
        "L2": f"{card['l2_bytes'] / 2**20:g} MiB",
        "L2 that can be set aside": f"{card['max_persisting_l2_bytes'] / 2**20:g} MiB",
        "Constant memory": f"{card['constant_bytes'] / 2**10:g} KiB",
        "Driver": f"{card['driver']}, for CUDA {card['cuda']}",
    }
