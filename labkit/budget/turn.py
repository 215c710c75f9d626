"""A whole turn: its lengths, our predicted times, and vLLM's recorded ones at a similar shape."""

from dataclasses import dataclass

from labkit.budget.cards import Card
from labkit.budget.footprint import Footprint
from labkit.decode.model import cost
from labkit.decode.model.shapes import SHAPES

#: A shape is near if a pass reads this many times its weights at most, or as many times fewer.
_NEAR = 1.35
#: For the sets of narrow bits that the agent_turn lab measures: how its rows' ids end, and the words.
_MEASURED_FORMATS = {(): ("", "16 bits"), (8,): ("_fp8", "FP8"), (4,): ("_int4", "int4")}


@dataclass(frozen=True)
class Lengths:
    """In tokens."""

    prompt: int = 128  # that the cache does not hold
    cached: int = 0  # before those
    tools: int = 0  # before all of them, and in the cache after a first turn
    reply: int = 40
    conversations: int = 1

    @property
    def context(self) -> int:
        return self.tools + self.cached + self.prompt


@dataclass(frozen=True)
class Turn:
    floor_ms: float  # of the reply alone, at a pass a token
    first_token_ms: float | None = None
    first_token_uncached_ms: float | None = None
    turn_ms: float | None = None  # at a pass a token
    call_ms: float | None = None  # if the reply is a tool call, with drafts
    last_conversation_ms: float | None = None  # of `turn_ms`, if all ask at once


@dataclass(frozen=True)
class RecordedVllm:
    """The agent_turn lab's rows, whose turn has 5,000 cached tokens, 512 new ones and a call."""

    shape: str
    first_token_ms: float
    token_us: float
    turn_ms: float  # at a pass a token
    our_turn_ms: float  # with drafts
    granted_over_ours: float  # vLLM's turn, had it needed as few passes as we did
    overtaken_at: float | None  # conversations at once; None is more than were tried

    @property
    def cautions(self) -> list[str]:
        """Says what the two turns' times should not be read without."""
        lines = [
            "Ours has drafts and vLLM has none. "
            f"With as few passes as ours, its turn would be {self.granted_over_ours:.2f}× as long as ours."
        ]
        if self.overtaken_at:
            lines.append(
                f"vLLM's batching finishes first from {self.overtaken_at:.0f} conversations at once."
            )
        return lines


def turn_of(model: Footprint, card: Card, lengths: Lengths, floor_us: float) -> Turn:
    floor_ms = lengths.reply * floor_us / 1000
    if not (card.predictor and model.config):
        return Turn(floor_ms)
    context = lengths.context
    token = card.predictor.token_us(model, context + lengths.reply // 2)
    first = card.predictor.first_token_us(model, lengths.prompt, context - lengths.prompt)
    uncached = card.predictor.first_token_us(model, context, 0)
    if token is None or first is None or uncached is None:
        return Turn(floor_ms)

    turn = first + (lengths.reply - 1) * token
    tool_call = card.figures["tool_call"]
    call_ms = None
    if {"speedup_only_drafts", "speedup_allowed_rows"} <= tool_call.keys():
        speedup = tool_call["speedup_only_drafts"] * tool_call["speedup_allowed_rows"]
        call_ms = (first + max(lengths.reply / speedup - 1, 0) * token) / 1000
    return Turn(
        floor_ms, first / 1000, uncached / 1000, turn / 1000, call_ms, lengths.conversations * turn / 1000
    )


def recorded_vllm(model: Footprint, card: Card) -> RecordedVllm | None:
    """Gives vLLM's figures for the measured shape that is near this model and has its format, if any."""
    rows = card.figures.get("agent_turn", {})
    if not (measured := _MEASURED_FORMATS.get(tuple(model.narrow))):
        return None
    in_16_bits = model.weight_bytes + sum(count * (16 - bits) / 8 for bits, count in model.narrow.items())
    for shape in ("1b", "8b"):
        ending = shape + measured[0]
        is_near = 1 / _NEAR <= in_16_bits / cost.weight_bytes(SHAPES[shape]) <= _NEAR
        if is_near and f"vllm_turn_time_{ending}" in rows:
            times = ("vllm_prompt_time", "vllm_token_time", "vllm_turn_time", "turn_time", "turn_vs_vllm")
            first, token, turn, ours, granted = (rows[f"{time}_{ending}"] for time in times)
            name = f"{shape} shape in {measured[1]}"
            return RecordedVllm(name, first, token, turn, ours, granted, rows.get(f"overtaken_at_{ending}"))
    return None
