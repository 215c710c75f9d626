"""Does another card fall in the quoted range? Leaves each one out in turn. Exits 1 on a missed target."""

import argparse
import sys
from pathlib import Path

from labkit.gate.false_alarms import false_alarms
from labkit.records.backtest import SCORE_COLUMNS, Score, scores
from labkit.records.folder import card_folders, good_records
from labkit.records.history import History
from labkit.records.wording import markdown_table

TARGET_FIGURES, TARGET_HEADLINES, TARGET_REACH = 0.85, 0.9, 0.05


def meets_targets(score: Score) -> bool:
    return (
        score.share_held >= TARGET_FIGURES
        and score.headlines_held >= TARGET_HEADLINES * score.headlines
        and score.median_reach < TARGET_REACH
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=Path("results"))
    missed = False
    rows = [("Card", "Predicted from", *SCORE_COLUMNS, "Runs that trip the gate")]
    for card in card_folders(parser.parse_args().results):
        records, history = good_records(card), History.read(card)
        for score in scores(records, history):
            alarms = false_alarms(records, history, same_code=score.same_code)
            rows.append((card.name, score.basis, *score.cells, f"{alarms.tripped} of {alarms.runs}"))
            if not score.same_code and not meets_targets(score):  # the targets are for all trials
                missed = True
    print(markdown_table(rows), end="")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
