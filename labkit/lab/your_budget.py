"""What `labs/00_your_budget.ipynb` shows: `labkit budget` as a picture, with controls."""

from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any

from IPython.display import HTML, display

from labkit import plots
from labkit.budget.cards import find_card
from labkit.budget.datasheets import DATASHEETS
from labkit.budget.estimate import Budget, budget_of
from labkit.budget.footprint import WEIGHTS, footprint_of, read_footprint
from labkit.budget.turn import Lengths
from labkit.decode.model import SHAPES, config_json
from labkit.decode.model.files import config_file
from labkit.errors import UsageError
from labkit.lab.controls import Control, picture, show_with_controls
from labkit.lab.interactive import shorten_errors
from labkit.lab.settings import is_watched
from labkit.notebook.parameters import Parameter
from labkit.notebook.places import project_root
from labkit.records.lookup import recorded_cards

_AS_STORED = "as stored"
_LENGTHS = {
    "cached": Parameter("cached", 0, "tokens that the cache holds already (0 to 1e9)"),
    "prompt": Parameter("prompt", 1, "new tokens of the prompt (1 to 1e9)"),
    "reply": Parameter("reply", 1, "tokens to write (1 to 1e9)"),
}


def your_turn(model: str, card: str, weights: str, cached: int, prompt: int, reply: int) -> None:
    """Draws a turn's budget. A person at the notebook also gets controls for each argument."""
    given = {
        "model": model,
        "card": card,
        "weights": weights,
        "cached": cached,
        "prompt": prompt,
        "reply": reply,
    }
    texts = {name: str(value) for name, value in given.items()}
    if not is_watched():
        budget = _budget(texts)
        _figure(budget)  # which the notebook shows as a still picture
        display(HTML(_words(budget)))
        return
    shorten_errors()
    cards = [*recorded_cards(project_root() / "results", "llama"), *(sheet.name for sheet in DATASHEETS)]
    controls = [
        Control("model", texts["model"], f"a Hugging Face name, a folder, or a shape: {', '.join(SHAPES)}"),
        Control("card", card, "only a recorded card gets a prediction", list(dict.fromkeys([card, *cards]))),
        Control("weights", texts["weights"], "the layers' format", [_AS_STORED, *WEIGHTS]),
        *(Control(name, texts[name], length.comment) for name, length in _LENGTHS.items()),
    ]
    show_with_controls(controls, _drawn, _drawn(texts))


def _drawn(texts: Mapping[str, str]) -> str:
    budget = _budget(texts)
    return picture(_figure(budget), "The turn's times") + _words(budget)


def _budget(texts: Mapping[str, str]) -> Budget:
    model, weights = texts["model"].strip(), texts["weights"]
    if weights not in (_AS_STORED, *WEIGHTS):
        raise UsageError(f'weights is "{_AS_STORED}" or one of {", ".join(WEIGHTS)}, not {weights!r}.')
    format = None if weights == _AS_STORED else weights
    if model in SHAPES:
        name, footprint = f"the {model} shape", footprint_of(config_json(SHAPES[model]), format)
    else:
        name, footprint = Path(model).name, read_footprint(config_file(model), model, format)
    if format:
        name += f" in {format}"
    lengths = Lengths(**{name: length.convert(texts[name]) for name, length in _LENGTHS.items()})
    return budget_of(name, footprint, find_card(project_root() / "results", texts["card"]), lengths)


def _figure(budget: Budget) -> Any:
    """Draws a bar for each way to take the turn, cut at the first token."""
    turn, lengths = budget.turn, budget.lengths
    bars = {"the reply's floor": (0.0, turn.floor_ms)}
    if turn.first_token_ms and turn.first_token_uncached_ms and turn.turn_ms:
        first, rest = turn.first_token_ms, turn.turn_ms - turn.first_token_ms
        if lengths.cached:
            bars["with nothing cached"] = turn.first_token_uncached_ms, rest
        bars["at a pass a token"] = first, rest
        if turn.call_ms:
            bars["as a tool call, with drafts"] = first, turn.call_ms - first

    plots.use_style()
    ax = plots.figure(
        f"Predicted, not measured: {budget.model} on the {budget.card}", height=1.4 + 0.4 * len(bars)
    )
    firsts, rests = zip(*bars.values(), strict=True)
    ax.barh(list(bars), firsts, height=0.6, label="to the first token")
    drawn = ax.barh(list(bars), rests, left=firsts, height=0.6, label="the rest of the reply")
    totals = [sum(parts) for parts in bars.values()]
    ax.bar_label(drawn, [f"{total:,.1f}" for total in totals], padding=3)
    title = f"{lengths.cached:,} cached tokens, {lengths.prompt:,} new ones and a reply of {lengths.reply:,}"
    ax.set(xlabel="ms", title=title, xlim=(0, 1.15 * max(totals)))
    ax.invert_yaxis()
    ax.grid(visible=False, axis="y")
    plots.legend(ax)
    return ax.figure


def _words(budget: Budget) -> str:
    fits = "fit" if budget.fits else "do not fit"
    lines = [
        budget.sentence,
        f"The weights and the cache take {budget.resident_bytes / 2**30:,.1f} GiB, and {fits}.",
    ]
    if vllm := budget.vllm:
        lines.append(
            f"Measured at the {vllm.shape}, for 5,000 cached tokens, 512 new ones and a call: "
            f"vLLM took {vllm.turn_ms:,.1f} ms, and our decoder {vllm.our_turn_ms:,.1f}."
        )
        lines += vllm.cautions
    lines += [budget.not_predicted, *budget.warnings]
    return "".join(f"<p>{escape(line)}</p>" for line in lines if line)
