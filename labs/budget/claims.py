"""The fit and the trial of `labkit budget`, worked out from the lab's tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from common.variants import Variant
from labkit.budget.cards import TILER_ROWS, predictor_of
from labkit.budget.footprint import Footprint, footprint_of
from labkit.budget.timing import Predictor
from labkit.budget.work import PROMPT_TERMS, TOKEN_TERMS, WIDE_TERMS
from labkit.decode.model import config_json
from labkit.lab import Lab

METHOD = "host clock around a request, a median of three; against the prediction from the shape's config.json"
_TERMS = TOKEN_TERMS | WIDE_TERMS | PROMPT_TERMS


@cache
def _footprint(shape: str, format: str) -> Footprint:
    return footprint_of(config_json(Variant(shape, format).config), format.removesuffix("_bits"))


def predicted_us(predictor: Predictor, table: pd.DataFrame) -> pd.Series:
    """Predicts each row: a token after the cached ones, or the first token after the new ones."""

    def one(shape: str, format: str, new: int, cached: int) -> float | None:
        model = _footprint(shape, format)
        return predictor.first_token_us(model, new, cached) if new else predictor.token_us(model, cached)

    return pd.Series(
        [one(*row) for row in table[["shape", "format", "new", "cached"]].to_numpy()], table.index
    )


def fit(constants: Mapping[str, float], fitted: pd.DataFrame) -> Predictor:
    """Finds the costs that make the relative errors least: first the tokens', and then the prompts'."""
    free = {f"cost_{term}": 0.0 for term in _TERMS}
    predictor = predictor_of(constants, {**constants, **free})
    predictor = _fitted(predictor, [*TOKEN_TERMS], fitted[fitted["new"] == 0])
    return _fitted(predictor, [*WIDE_TERMS, *PROMPT_TERMS], fitted[fitted["new"] > 0])


def _fitted(predictor: Predictor, terms: Sequence[str], table: pd.DataFrame) -> Predictor:
    """A prediction is linear in its costs, so a cost of 1 shows each term's work."""

    def with_costs(costs: Mapping[str, float]) -> Predictor:
        return replace(predictor, costs={**predictor.costs, **costs})

    without = predicted_us(predictor, table)
    work = pd.DataFrame({term: predicted_us(with_costs({term: 1.0}), table) - without for term in terms})
    costs, *_ = np.linalg.lstsq(work.div(table["us"], axis=0), 1 - without / table["us"], rcond=None)
    return with_costs(dict(zip(terms, costs.tolist(), strict=True)))


def with_errors(predictor: Predictor, table: pd.DataFrame) -> pd.DataFrame:
    """Adds each row's prediction, its error in percent, and the name of its variant."""
    predicted = predicted_us(predictor, table)
    names = [Variant(*each).name.replace(" shape", "") for each in table[["shape", "format"]].to_numpy()]
    return table.assign(predicted=predicted, error=100 * (predicted / table["us"] - 1), variant=names)


def worst(table: pd.DataFrame) -> tuple[float, str]:
    """Gives the size of the largest error, and where it is."""
    row = table.loc[table["error"].abs().idxmax()]
    what = f"{row['new']:,} new tokens after" if row["new"] else "a token after"
    times = f"{row['predicted']:,.0f} µs against {row['us']:,.0f}"
    return abs(row["error"]), f"of {len(table)}: {row['variant']}, {what} {row['cached']:,} cached, {times}"


def of_the_costs(lab: Lab, predictor: Predictor, constants: Mapping[str, float]) -> None:
    """Claims what `labkit budget` reads: the sizes of the card, and the fitted costs."""
    sizes = "Compute capability, times ten,", "Multiprocessors", "Bytes of shared memory in a multiprocessor"
    for id, size in zip(TILER_ROWS, sizes, strict=True):
        lab.claim(id, f"{size} of the card that labkit budget cuts a prompt up for", constants[id])
    for term, words in _TERMS.items():
        statement = f"Time that labkit budget counts for {words}"
        lab.claim(
            f"cost_{term}", statement, predictor.costs[term], "µs", clock="host", method="a least-squares fit"
        )


def of_the_errors(lab: Lab, fitted: pd.DataFrame, tried: pd.DataFrame) -> None:
    """Claims the largest error for tokens and for prompts, the typical error, and the fit's own."""
    where = "on shapes and lengths that it was not fitted to, in each format"
    tables = {
        "token_error": (f"a token, {where}", tried[tried["new"] == 0]),
        "prompt_error": (f"a prompt, {where}", tried[tried["new"] > 0]),
        "fit_error": ("the tokens and prompts that it was fitted to", fitted),
    }
    for id, (words, table) in tables.items():
        error, note = worst(table)
        lab.claim(
            id,
            f"Largest error of labkit budget for {words}",
            error,
            "%",
            clock="host",
            method=METHOD,
            note=note,
        )
    typical = tried["error"].abs().median()
    lab.claim(
        "typical_error", f"Median error of labkit budget {where}", typical, "%", clock="host", method=METHOD
    )
