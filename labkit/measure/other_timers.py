"""One kernel under other people's timers, from the `peers` extra.

Each tool gets a process of its own: both keep state and device memory for as long as theirs lives.
"""

import json
import multiprocessing
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labkit.gpu import Gpu, Launch, Source

_Rows = list[tuple[str, int, float, float]]
NVBENCH_SECONDS = 0.5  # on a short kernel its default would go on for 15 s


def peer_times(gpu: Gpu, source: Source, kernel: str, cases: Sequence[Sequence[Any]]) -> pd.DataFrame:
    """Times a kernel with other tools.

    A row has the `tool`, `case`, `us`, `seconds` to answer and `version`, or else the tool's `problem`.

    A case is the arguments of `Kernel.bind`, with NumPy arrays where device arrays would be.
    """
    rows: list[tuple[Any, ...]] = []
    for tool, package, module in ((_do_bench, "triton", "triton"), (_nvbench, "cuda-bench", "cuda.bench")):
        problem = f"needs {package}: install the peers extra, pip install -e '.[peers]'"
        if find_spec(module):
            try:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    found = pool.submit(_in_child, tool, gpu.device.device_id, source, kernel, cases).result()
                rows += [(*row, f"{package} {metadata.version(package)}", "") for row in found]
                continue
            except Exception as error:  # someone else's broken install must not cost us the lab
                problem = f"{package} failed: {type(error).__name__}: {error}"
        rows.append((tool.__name__.lstrip("_"), 0, np.nan, np.nan, "", problem))
    return pd.DataFrame(rows, columns=["tool", "case", "us", "seconds", "version", "problem"])


def _in_child(tool: Any, device: int, source: Source, kernel: str, cases: Sequence[Sequence[Any]]) -> _Rows:
    with Gpu(device) as gpu:
        bind = gpu.load(source)[kernel].bind
        on_card: Any = [[gpu.array(a) if isinstance(a, np.ndarray) else a for a in case] for case in cases]
        return tool([bind(*case) for case in on_card], device)


def _do_bench(launches: list[Launch], device: int) -> _Rows:
    import torch
    import triton.testing

    torch.cuda.set_device(device)
    calls = [partial(lambda launch: launch(torch.cuda.current_stream()), launch) for launch in launches]
    triton.testing.do_bench(calls[0], warmup=1, rep=1)  # its first call builds a C extension
    rows = []
    for tool in (triton.testing.do_bench, triton.testing.do_bench_cudagraph):
        for case, call in enumerate(calls):
            start = time.perf_counter()
            milliseconds = tool(call)
            rows.append((tool.__name__, case, 1000 * milliseconds, time.perf_counter() - start))
    return rows


def _nvbench(launches: list[Launch], device: int) -> _Rows:
    from cuda import bench

    def body(state: Any) -> None:
        launch = launches[state.get_int64("case")]
        state.exec(lambda context: launch(context.get_stream().addressof()))

    bench.register(body).add_int64_axis("case", list(range(len(launches)))).set_timeout(NVBENCH_SECONDS)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        bench.run_all_benchmarks(["nvbench", "--quiet", "--device", str(device), "--json", str(report)])
        states = json.loads(report.read_text())["benchmarks"][0]["states"]
    rows = []
    for case, state in enumerate(states):
        fields = ((s["tag"], field) for s in state["summaries"] for field in s.get("data", []))
        found = {tag: field["value"] for tag, field in fields if field["name"] == "value"}
        for kind in ("cold", "batch"):
            mean, seconds = (float(found[f"nv/{kind}/{tag}"]) for tag in ("time/gpu/mean", "walltime"))
            rows.append((f"nvbench_{kind}", case, 1e6 * mean, seconds))
    return rows
