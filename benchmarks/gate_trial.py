"""Does the gate stay quiet on unchanged code, and trip on a kernel that is 10% slower?

    python benchmarks/gate_trial.py rerun [COUNT]
    python benchmarks/gate_trial.py slowed

Each trial is one real `make check`, and adds a row to `results/<card>/gate_trials.csv`.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from labkit.records.history import HISTORY
from labkit.records.record import RECORD, Record, card_slug, now
from labkit.runner.plan import ask_card

LOOP_CYCLES = 40  # what the spin takes beyond its count
ROOT = Path(__file__).parents[1]
LAB, CLAIM, KERNEL_LINE = (
    "trie_mask",
    "step_list_global",
    "    step(*trie, logits, width, nodes, next, tokens);\n",
)


def slowed_copy(project: Path, card: dict[str, Any]) -> None:
    """One lab and its record, with a spin of a tenth of the recorded time added to one of its kernels."""
    folder = Path("results", card_slug(card["gpu"]))
    for shared in (f"labs/{LAB}", "labs/common"):
        shutil.copytree(ROOT / shared, project / shared)
    for stored in (folder / LAB, folder / HISTORY / LAB):
        shutil.copytree(ROOT / stored, project / stored)
    for path in (next(ROOT.glob(f"labs/*_{LAB}.ipynb")), ROOT / "Makefile"):
        shutil.copy(path, project / path.relative_to(ROOT))
    recorded = next(claim for claim in Record.read(ROOT / folder / LAB / RECORD).claims if claim.id == CLAIM)
    cycles = round(float(recorded.measured or 0) * card["max_sm_mhz"] / 10) - LOOP_CYCLES
    kernel = project / "labs/common/child_list.cu"
    if KERNEL_LINE not in (text := kernel.read_text()):
        sys.exit(f"{kernel.name} no longer has the line that this trial slows.")
    spin = f"    for (const long long start = clock64(); clock64() - start < {cycles};) {{}}\n"
    kernel.write_text(text.replace(KERNEL_LINE, spin + KERNEL_LINE))


def trial(kind: str, project: Path, card: dict[str, Any]) -> None:
    row = {
        "trial": kind,
        "started_at": now(),
        "unit": card["unit"],
        "driver": card["driver"],
        "host_uptime_s": round(float(Path("/proc/uptime").read_text().split()[0])),
    }
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    command = ["make", "--silent", "check", f"PYTHON={sys.executable}"]
    done = subprocess.run(command, cwd=project, env=environment, stdout=subprocess.PIPE, text=True)
    print(done.stdout, flush=True)
    *lines, counts, decision = done.stdout.strip().splitlines()
    watched = next((" ".join(line.split()) for line in lines if f"{LAB}.{CLAIM} " in line), "")
    row |= {"exit_code": done.returncode, "claims": counts, "decision": decision, CLAIM: watched}
    log = ROOT / "results" / card_slug(card["gpu"]) / "gate_trials.csv"
    with log.open("a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(row), lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["rerun", "slowed"])
    parser.add_argument("count", type=int, nargs="?", default=1)
    args = parser.parse_args()
    if not (card := ask_card(0)):
        sys.exit("A trial needs a GPU, and no NVIDIA driver is installed.")
    for _ in range(args.count):
        with tempfile.TemporaryDirectory() as scratch:
            if args.kind == "slowed":
                slowed_copy(Path(scratch), card)
            trial(args.kind, Path(scratch) if args.kind == "slowed" else ROOT, card)


if __name__ == "__main__":
    main()
