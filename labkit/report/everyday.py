"""The words that a reader may type into the report's filter, for what the labs call something else."""

import re

#: A row whose text matches the pattern is also found by these words.
_ALSO = {
    r"\btime\b|µs": "latency delay cost speed fast slow duration",
    r"save|adds|cost|extra|gap|floor": "overhead latency cost",
    r"\brate\b|bandwidth|GB/s": "throughput bandwidth speed fast slow",
    r"speed-up|over (that|ours)": "speedup faster gain",
    r"percentile|slowest|stall": "tail p99 jitter spike worst latency",
    r"memory|[MG]iB": "vram ram footprint",
    r"prompt": "prefill context",
    r"first token": "ttft prefill",
    r"\ba token\b": "decode decoding tpot itl",
    r"draft|guess": "speculative speculation decoding",
    r"FP8|int4|narrow": "quantisation quantization quantised quantized precision",
    r"grammar|\btrie\b": "constrained structured json schema guided decoding output",
    r"tool|\bcalls?\b": "function",
    r"synchronis|\bwaits?\b": "synchronize synchronization sync block",
    r"programmatic": "pdl dependent launch",
    r"(bulk|tensor) cop": "tma",
    r"product": "matmul gemm gemv multiply",
    r"energy|power": "watts joules electricity power",
    r"pinned|pageable|to the (card|host)": "pcie memcpy transfer offload",
    r"error|logit": "accuracy precision correct",
    r"neighbour|batch job|antagonist|process": "contention noisy shared neighbor interference",
    r"\bcard\b": "gpu device",
    r"\bhost\b": "cpu",
    r"WHILE|SWITCH": "conditional loop",
}


def everyday_words(text: str) -> str:
    found = (
        word for pattern, words in _ALSO.items() if re.search(pattern, text, re.I) for word in words.split()
    )
    return " ".join(dict.fromkeys(found))
