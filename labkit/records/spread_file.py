"""`<card>/spread.json` as a file: each lab's figures over several runs."""

import json
from pathlib import Path
from typing import Any

from labkit.errors import LabkitError
from labkit.records.record import DamagedRecord

FORMAT = 1
SPREAD = "spread.json"


def read_spread(card: Path) -> dict[str, Any]:
    if not (path := card / SPREAD).exists():
        return {}
    try:
        data = json.loads(path.read_text(encoding="utf-8-sig"))
        if data["format"] > FORMAT:
            raise LabkitError(
                f"{path} has format {data['format']} and this labkit reads {FORMAT}: upgrade it."
            )
        return dict(data["labs"])
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedRecord(path, repr(error)) from None


def spread_text(labs: dict[str, Any]) -> str:
    return json.dumps({"format": FORMAT, "labs": labs}, indent=1) + "\n"
