"""The minor claims of `fetch_size`, worked out from its tables."""

import pandas as pd

from fetch_size.arms import COPY, reading
from labkit.lab import Lab
from labkit.measure import Comparison
from labkit.records import cite

CACHE_METHOD = "cycles to read the neighbouring sectors; cold lines"


def doubt_about(hit: float, miss: float) -> str:
    """Says why these two controls cannot tell a hit from a miss, or nothing if they can."""
    return "" if miss > 1.3 * hit else "a miss is no slower than a hit"


def of_each_hint(lab: Lab, by_hint: pd.DataFrame) -> None:
    """Sets the bytes that are fetched under each hint beside the bytes that it asks for."""
    for row in by_hint.drop("default").itertuples():
        hint = row.Index
        lab.claim(
            f"fetch_with_hint_{hint}",
            f"Bytes that a 4-byte read brings into L2, with the fetch-granularity hint at {hint}",
            row.fetched,
            "bytes",
            method=CACHE_METHOD,
            documented=cite("fetch_is_a_hint", int(hint)),
            driver_reported=row.reported,
            inconclusive=doubt_about(row.hit, row.miss),
        )


def of_the_bandwidth(lab: Lab, moved: Comparison, method: str, doubt: str) -> None:
    """Claims the bandwidth of random reads of whole lines, against a device copy's."""
    share = moved.ratio(reading(128), COPY).map(lambda ratio: 100 * ratio)
    what = "Bandwidth of random 128-byte reads, as a share of a device copy's"
    lab.claim("read_bandwidth", what, share, "%", method=method, inconclusive=doubt)


def of_both_experiments(lab: Lab, fetched: pd.Series, rates: Comparison) -> None:
    """Claims that less than a line can be fetched, if the cache's timing and the read rates agree."""
    finest = fetched.idxmin()
    by_cache = fetched[finest] < 128
    by_dram = rates.ratio(reading(64, finest), reading(128, finest)).low > 1.05
    doubt = "" if by_cache == by_dram else "the cache's timing and the read rates disagree"
    what = "The card can fetch less than a 128-byte line from DRAM"
    lab.claim("fetches_less_than_a_line", what, by_cache, documented="sectors", inconclusive=doubt)
