"""A tool list with every kind of value, and a tokenizer whose tokens straddle JSON's joints."""

import json
import random

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from labkit.decode.grammar.automaton import START


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def tool(schema, name="f"):
    return {"name": name, "parameters": schema}


SHORT, FLAG = {"type": "string", "maxLength": 9}, {"type": "boolean"}
SMALL = {"type": "integer", "minimum": -20, "maximum": 300}
LONG_KEY = "a key so long that the tokens which it forces do not fit one pass: QWERTYUIOP ZXCVBNM"
TOOLS = [
    tool(
        record(["city"], city=SHORT, unit={"enum": ["celsius", "fahrenheit", "°K"]}, days=SMALL),
        "get_weather",
    ),
    tool(
        record(
            ["tags", "on"], tags={"type": "array", "items": SHORT | {"minLength": 2}, "maxItems": 3}, on=FLAG
        ),
        "get_tags",
    ),
    tool(record(["at", LONG_KEY], at=record(["x"], x=SMALL, y={"type": "null"}), **{LONG_KEY: FLAG}), "move"),
    tool(record(), "stop"),
]
WORDS = ["Paris", "New York", "Zürich", "東京", "😀", 'say "hi"', "a\\b", "line\n", "", "$5", "x", "-"]


def train_tokenizer(folder, size=700):
    """With no splitting into words, so that merges cross quotes, escapes and characters."""
    rng, tokenizer = random.Random(0), Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    values = [*WORDS, 0, 17, -3, 250, 1.5, True, False, None, [], {}, WORDS[:2], "celsius"]
    keys = ["city", "unit", "days", "tags", "on", "at", "x", "name", "arguments"]
    texts = [
        json.dumps({rng.choice(keys): rng.choice(values) for _ in range(2)}, ensure_ascii=n % 4 == 0)
        for n in range(3000)
    ]
    special = ["<|im_end|>", "<|im_start|>", "<|python_tag|>", "<tool_call>"]
    options = {
        "initial_alphabet": pre_tokenizers.ByteLevel.alphabet(),
        "max_token_length": 7,
        "show_progress": False,
    }
    tokenizer.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=size, special_tokens=special, **options)
    )
    tokenizer.add_tokens(["</tool_call>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def random_reply(grammar, rng, hurry=0.3, most=400):
    """A walk through the masks that often takes a closing token, less its end token. None if too long."""
    reply, place = [], START
    while len(reply) < most:
        allowed = grammar._tables.allowed(place).tolist()
        assert allowed, f"a dead end after {grammar.text(reply)!r}"
        closing = (
            [t for t in allowed if grammar._spelling(t)[:1] in b'"]},\xfe'] if rng.random() < hurry else []
        )
        if (token := rng.choice(closing or allowed)) in grammar.end_tokens:
            return reply
        reply.append(token)
        place = grammar._after(place, token)
    return None
