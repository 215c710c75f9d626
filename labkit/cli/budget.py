"""`labkit budget`."""

import json
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import asdict, replace
from pathlib import Path

from labkit.budget.cards import Card, find_card
from labkit.budget.estimate import Budget, budget_of
from labkit.budget.footprint import WEIGHTS, Footprint, read_footprint
from labkit.budget.turn import Lengths, RecordedVllm
from labkit.cli.options import add_results, positive, results_of
from labkit.decode import UnenforcedKeyword, load_grammar
from labkit.decode.model.files import config_file
from labkit.errors import UsageError
from labkit.runner.console import note, print_table, say

_MOST = 10**9


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    new = parser.add_mutually_exclusive_group().add_argument
    card = parser.add_mutually_exclusive_group().add_argument
    add("model", metavar="MODEL", help="a config.json, its folder, or a Hugging Face name")
    new("--prompt", type=_count, metavar="N", help="tokens of the prompt that the cache lacks (default: 128)")
    new("--context", type=int, metavar="N", help="all the tokens before the reply, cached or not")
    add("--cached", type=_length, default=0, metavar="N", help="tokens before those, which it holds")
    add("--tools", metavar="FILE", help="a tool list, whose tokens are added to the cached ones")
    add("--reply", type=_count, default=Lengths.reply, metavar="N", help="tokens to write (default: 40)")
    add("--weights", choices=WEIGHTS, type=str.lower, help="the layers' format (default: the config's)")
    add("--conversations", type=_count, default=1, metavar="N", help="that each have a cache (default: 1)")
    card(
        "--card", default="", metavar="NAME", help="such as h100, a100 or 4090 (default: the first recorded)"
    )
    card("--bandwidth", type=positive, metavar="GB/S", help="for any other card: the floor alone")
    add("--json", action="store_true", help="print one JSON object")
    add_results(parser)


def _length(text: str, least: int = 0) -> int:
    if not (text.isdecimal() and least <= int(text) <= _MOST):
        raise ArgumentTypeError(f"must be a whole number from {least} to {_MOST:,}, not {text}")
    return int(text)


def _count(text: str) -> int:
    return _length(text, least=1)


def command(args: Namespace) -> None:
    model = read_footprint(config_file(args.model), args.model, args.weights)
    path = Path(args.model).expanduser().absolute()
    name = path.parent.name if path.name == "config.json" else path.name
    card = Card(args.bandwidth) if args.bandwidth else find_card(results_of(args), args.card)
    budget = budget_of(name, model, card, _lengths(args, model))
    for warning in budget.warnings:
        note(f"warning: {warning}")
    if args.json:
        print(json.dumps(asdict(budget) | {"sentence": budget.sentence}))
    else:
        _show(budget)


def _lengths(args: Namespace, model: Footprint) -> Lengths:
    tools = _tool_tokens(args.tools, args.model) if args.tools else 0
    prompt = args.prompt or min(Lengths.prompt, model.positions or Lengths.prompt)
    lengths = Lengths(prompt, args.cached, tools, args.reply, args.conversations)
    if args.context is None:
        return lengths
    held = tools + args.cached
    if held and args.context <= held:
        raise UsageError(f"--context {args.context:,} leaves no new token after the {held:,} cached ones.")
    return replace(lengths, prompt=args.context - held)


def _tool_tokens(tools: str, model: str) -> int:
    """Counts the tokens of a prompt that has the tools and no question."""
    path = Path(model).expanduser()
    with warnings.catch_warnings(action="ignore", category=UnenforcedKeyword):
        grammar = load_grammar(tools, path.parent if path.is_file() else model)
    return len(grammar.prompt([{"role": "user", "content": ""}]))


def _show(budget: Budget) -> None:
    fit = {
        True: f", which fits the {budget.card}",
        False: f", which does not fit the {budget.card}",
        None: "",
    }
    origin = f", NVIDIA's peak as quoted by {budget.source}" if budget.source else ""
    say(f"bytes_per_token  {budget.bytes_per_token:,}, at a context of {budget.context:,}")
    say(f"resident_bytes   {budget.resident_bytes:,}{fit[budget.fits]}")
    say(f"floor_us         {budget.floor_us:,.0f}, at {budget.bandwidth:,.0f} GB/s{origin}")
    if budget.predicted_us:
        say(f"predicted_us     {budget.predicted_us:,.0f}")
    _show_turn(budget)
    if budget.vllm:
        _show_vllm(budget.vllm)
    if predicted := budget.predicted_us:
        rows = []
        for saving in budget.savings:
            us = f"at most {saving.us:z,.1f}" if saving.at_most else f"{saving.us:z,.1f}"
            rows.append((saving.mechanism, saving.against, us, f"{saving.us / predicted:z.1%}", saving.basis))
        print_table(["Mechanism", "Against", "Saves, µs a token", "Of predicted", "Basis"], rows)
    else:
        say("")
    say(budget.sentence)


def _show_turn(budget: Budget) -> None:
    lengths, turn = budget.lengths, budget.turn
    tools = f" ({lengths.tools:,} of them the tools)" if lengths.tools else ""
    cached = lengths.tools + lengths.cached
    new = f"{lengths.prompt:,} new ones"
    say(f"\nA turn of {cached:,} cached tokens{tools}, {new} and a reply of {lengths.reply:,}:")
    lines = {
        "the reply's floor": turn.floor_ms,
        "predicted, to the first token": turn.first_token_ms,
        "  with nothing cached": turn.first_token_uncached_ms if cached else None,
        "predicted, the whole turn": turn.turn_ms,
        "  as a tool call, with drafts": turn.call_ms,
    }
    if lengths.conversations > 1:
        lines[f"  for the last of {lengths.conversations:,} in line"] = turn.last_conversation_ms
    for words, ms in lines.items():
        if ms is not None:
            say(f"  {words:<32}{ms:>10,.1f} ms")
    if budget.not_predicted:
        say(f"  {budget.not_predicted}")


def _show_vllm(vllm: RecordedVllm) -> None:
    say(f"\nRecorded at the {vllm.shape}, for 5,000 cached tokens, 512 new ones and a call:")
    lines = {
        "vLLM, to the first token": vllm.first_token_ms,
        "vLLM, each further token": vllm.token_us / 1000,
        "vLLM, the whole turn": vllm.turn_ms,
        "our engine, the whole turn": vllm.our_turn_ms,
    }
    for words, ms in lines.items():
        say(f"  {words:<32}{ms:>10,.1f} ms")
    for caution in vllm.cautions:
        say(f"  {caution}")
