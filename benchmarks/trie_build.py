"""Time and peak memory of load_tools as the list grows. Exits 1 if 100,000 names miss the target."""

import argparse
import json
import platform
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_NAMES, TARGET_SECONDS, TARGET_MB = 100_000, 5.0, 500.0
VERBS = "get list create update delete search add remove merge run cancel export sync validate"
NOUNS = """user issue comment branch file invoice order message channel event calendar label review workflow
    release ticket customer payment report project team secret alert document page record table query job"""
SYLLABLES = "ac bo da el fi gra hub in jo ka lin mo no pay qu ra sta tri ur vo wa zen"


def realistic_names(count: int) -> list[str]:
    """Such as `linpayka.list_invoice_comment`: made-up servers with up to 40 tools each."""
    rng = random.Random(0)
    names = dict[str, None]()
    verbs = VERBS.split()
    nouns = NOUNS.split()
    syllables = SYLLABLES.split()
    while len(names) < count:
        server = "".join(rng.choices(syllables, k=rng.randint(2, 4)))
        for _ in range(rng.randint(5, 40)):
            names[f"{server}.{rng.choice(verbs)}_{'_'.join(rng.sample(nouns, rng.randint(1, 3)))}"] = None
    return list(names)[:count]


def write_list(path: Path, count: int) -> None:
    """An MCP reply, a tool at a time: a child's peak memory starts from its parent's."""
    schema = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    with path.open("w") as file:
        file.write('{"jsonrpc": "2.0", "id": 1, "result": {"tools": [')
        for index, name in enumerate(realistic_names(count)):
            tool = {"name": name, "description": f"Call {name} for one id.", "inputSchema": schema}
            if index:
                file.write(",")
            file.write(json.dumps(tool))
        file.write("]}}")


def measure_here(path: str, tokenizer: str) -> None:
    from labkit.decode.grammar.tools import load_tools

    start = time.perf_counter()
    tools = load_tools(path, tokenizer, suffix="")
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"seconds": seconds, "mb": peak / 1e6, "nodes": tools.trie.nodes}))


def measure(path: Path, tokenizer: str) -> dict[str, float]:
    command = [sys.executable, __file__, "--child", str(path), tokenizer]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", type=int, nargs="+", default=[10_000, 30_000, TARGET_NAMES])
    parser.add_argument("--tokenizers", nargs="+", default=["bytes", "openai-community/gpt2"])
    parser.add_argument("--repeats", type=int, default=3, help="the median time and the largest peak count")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        measure_here(*args.child)
        return 0

    print(f"Python {platform.python_version()} on {platform.machine()}, a fresh process for each run\n")
    print("| Tokenizer | Names | Nodes | Seconds | µs a name | Peak MB |\n|---|--:|--:|--:|--:|--:|")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tools.json")
        for tokenizer in args.tokenizers:
            write_list(path, 1)
            measure(path, tokenizer)  # the download is not timed
            for count in args.names:
                write_list(path, count)
                runs = [measure(path, tokenizer) for _ in range(args.repeats)]
                seconds = statistics.median(r["seconds"] for r in runs)
                mb = max(r["mb"] for r in runs)
                print(
                    f"| `{tokenizer}` | {count:,} | {runs[0]['nodes']:,} | {seconds:.2f} "
                    f"| {seconds / count * 1e6:.0f} | {mb:.0f} |",
                    flush=True,
                )
                missed |= count <= TARGET_NAMES and (seconds > TARGET_SECONDS or mb > TARGET_MB)
    if missed:
        print(f"\nMissed the target of {TARGET_SECONDS:g} s and {TARGET_MB:g} MB.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
