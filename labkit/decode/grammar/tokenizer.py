"""A Hugging Face tokenizer, reduced to what a trie and a grammar need of it."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from labkit.decode.inputs import hub
from labkit.decode.inputs.quoting import shown
from labkit.decode.inputs.text_file import read_object
from labkit.errors import UsageError

MAX_TOKENIZER_BYTES = 256 * 2**20
_BATCH = 4096  # an Encoding is many times the size of its ids
_SPACES = (" ", "\u2581", "\u0120")  # as text, as SentencePiece writes it, and as GPT-2 does
_LEAD_INS = "07za"  # few tokens begin with one of these and go on into a prefix
_ADDED_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_USUAL_ENDS = (
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
    "</s>",
    "<eos>",
    "[EOS]",
    "[SEP]",
)


class TokenizerUnavailable(UsageError):
    """It is not on this machine, and could not be fetched."""


class Tokenizer:
    """From a tokenizer.json, a folder with one, or a name on the Hub."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self._file = locate(source)
        self.folder = self._file.parent
        self.warnings: list[str] = []
        try:
            spec = self._spec()
            library, self._options = _built(spec, special_as_text=True)
            self.vocabulary: int = max(library.get_vocab().values()) + 1  # ids can have gaps
        except Exception as error:  # the library raises bare Exceptions
            raise UsageError(f"{source} is not a usable tokenizer.json: {shown(str(error), 200)}.") from None
        self._library = library
        self._roles = spec.get("role_to_token") or {}
        added = (
            library.added_tokens if hasattr(library, "added_tokens") else library.get_added_tokens_decoder()
        )
        self.special: dict[int, str] = {id: token.content for id, token in added.items() if token.special}
        self.added: dict[int, str] = {id: token.content for id, token in added.items()}
        decoder = spec.get("decoder") or {}
        self.decoders: set[str] = {each["type"] for each in decoder.get("decoders", [decoder]) if each}
        unknown = spec["model"].get("unk_token")
        self.unknown: int | None = library.token_to_id(unknown) if unknown else spec["model"].get("unk_id")

    def encode(self, texts: Sequence[str]) -> Iterator[tuple[int, ...]]:
        for start in range(0, len(texts), _BATCH):
            batch = texts[start : start + _BATCH]
            try:
                encodings = self._library.encode_batch(batch, **self._options)
            except Exception:
                encodings = map(self._encode_one, batch)  # to find which
            yield from (tuple(encoding.ids) for encoding in encodings)

    def pieces(self) -> dict[str, int]:
        return self._library.get_vocab()

    @cached_property
    def adds_space(self) -> bool:
        """Before a text, as SentencePiece does."""
        start = self._encode_one(_LEAD_INS[-1]).ids
        return bool(start) and self._library.id_to_token(start[0]).startswith(_SPACES)

    def encode_midway(self, texts: Sequence[str]) -> Iterator[tuple[int, ...]]:
        """As the texts are encoded after other text, without the space that SentencePiece puts first."""
        for text, ids in zip(texts, self.encode_each_midway(texts), strict=True):
            if ids is None:
                raise UsageError(
                    f"The tokenizer joins {shown(text)} to the text before it. Start it earlier."
                )
            yield ids

    def encode_each_midway(self, texts: Sequence[str]) -> Iterator[tuple[int, ...] | None]:
        """The same, with None for a text that cannot be kept apart from what comes before."""
        if not self.adds_space:
            yield from self.encode(texts)
            return
        # Tokenizers set that space in several ways, and T5 loses every space if its setting is turned off.
        leads = {lead: self._encode_one(lead).ids for lead in _LEAD_INS}
        for text in texts:
            for lead, before in leads.items():
                ids = self._encode_one(lead + text).ids
                if before and self.unknown not in before and ids[: len(before)] == before:
                    yield tuple(ids[len(before) :])
                    break
            else:
                yield None

    def encoder_with_renamed(self, names: Mapping[str, str]) -> Callable[[str], list[int]]:
        """Builds an encoder in which some added tokens keep their ids, and have only new names."""
        spec = self._spec()
        spec["post_processor"] = None
        model = spec["model"]
        for token in spec.get("added_tokens") or ():
            token["content"] = names.get(token["content"], token["content"])
        if isinstance(model["vocab"], dict):
            model["vocab"] = {names.get(piece, piece): id for piece, id in model["vocab"].items()}
        else:
            model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
        if model.get("unk_token") in names:
            model["unk_token"] = names[model["unk_token"]]
        if "merges" in model:
            pairs = (each.split(" ") if isinstance(each, str) else each for each in model["merges"])
            model["merges"] = [pair for pair in pairs if names.keys().isdisjoint([*pair, "".join(pair)])]
        library, options = _built(spec, special_as_text=False)

        def encode(text: str) -> list[int]:
            try:
                text.encode()
            except UnicodeEncodeError as error:
                near = text[max(error.start - 30, 0) : error.end]
                raise UsageError(
                    f"The text {shown(near)} ends in half a character, which no token spells."
                ) from None
            return library.encode(text, **options).ids

        return encode

    def _spec(self) -> dict[str, Any]:
        if self._file.stat().st_size > MAX_TOKENIZER_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_TOKENIZER_BYTES // 2**20} MiB")
        spec = json.loads(self._file.read_bytes())
        if not isinstance(spec, dict) or not isinstance(spec.get("model"), dict):
            raise ValueError('it has no "model" object')
        spec.update(padding=None, truncation=None)
        if spec["model"].get("dropout"):  # it would split a name differently each time
            spec["model"]["dropout"] = None
        self._add_configured_tokens(spec)
        return spec

    def _encode_one(self, text: str) -> Any:
        try:
            return self._library.encode(text, **self._options)
        except Exception as error:
            raise UsageError(f"The tokenizer cannot encode {shown(text)}: {error}") from None

    def decode(self, ids: Sequence[int]) -> str:
        """For whole names only: a lone token can be part of a character."""
        return self._library.decode(list(ids), skip_special_tokens=False)

    def end_tokens(self) -> set[int]:
        """Chat models stop on several tokens, and no one file lists them all."""
        ends = self._declared("generation_config.json") | self._declared("tokenizer_config.json")
        ends = ends or self._declared("special_tokens_map.json") | self._declared("config.json")
        ends = ends or self._ends_in(self._roles)
        return ends or {id for id, text in self.special.items() if text in _USUAL_ENDS}

    def beside(self, filename: str) -> dict[str, Any]:
        # Under another name it was copied out of its folder, and a config.json beside it is a stranger's.
        file = self._file.with_name(filename)
        return read_object(file) if self._file.name == "tokenizer.json" and file.is_file() else {}

    def _add_configured_tokens(self, spec: dict[str, Any]) -> None:
        """Fine-tuning can add tokens to tokenizer_config.json alone, and transformers reads them there."""
        try:
            listed = self.beside("tokenizer_config.json").get("added_tokens_decoder") or {}
            configured = sorted((int(id), token["content"], token) for id, token in listed.items())
        except (UsageError, AttributeError, KeyError, TypeError, ValueError) as error:
            self.warnings.append(
                f"Read no added tokens from tokenizer_config.json: {shown(str(error), 300)}."
            )
            return
        if not configured:
            return
        vocab = spec["model"]["vocab"]
        added = spec.setdefault("added_tokens", [])
        known = dict(vocab) if isinstance(vocab, dict) else {row[0]: id for id, row in enumerate(vocab)}
        known |= {token["content"]: token["id"] for token in added}
        present = {token["content"] for token in added}
        clashes = []
        size = len(known)
        for id, content, token in configured:
            if known.get(content, size) != id:  # the library numbers a new token itself, with the next id
                clashes.append(f"{shown(content)} (id {id})")
            elif content not in present:
                added.append({"id": id, "content": content} | {f: bool(token.get(f)) for f in _ADDED_FLAGS})
                size += content not in known
        if clashes:
            self.warnings.append(
                f"Left out {len(clashes):,} token(s) of tokenizer_config.json whose ids do not fit "
                f"tokenizer.json, first {clashes[0]}."
            )

    def _declared(self, filename: str) -> set[int]:
        try:
            return self._ends_in(self.beside(filename))
        except UsageError as error:
            raise UsageError(f"{error} Mend it, or give the end tokens.") from None

    def _ends_in(self, config: dict[str, Any]) -> set[int]:
        ids = config.get("eos_token_id")
        token = config.get("eos_token")
        ids = ids if isinstance(ids, list) else [ids]
        token = token.get("content") if isinstance(token, dict) else token
        named: dict[int | str, int | None] = {id: id for id in ids if type(id) is int and id >= 0}
        if isinstance(token, str):
            named[token] = self._library.token_to_id(token)
        ends = {id for id in named.values() if id is not None and id < self.vocabulary}
        if lacking := [name for name, id in named.items() if id not in ends]:
            self.warnings.append(f"Left out the end token {shown(lacking[0])}, which the tokenizer lacks.")
        return ends


def _built(spec: dict[str, Any], special_as_text: bool) -> tuple[Any, dict[str, bool]]:
    """Gives the library's tokenizer, and the options to encode with."""
    import tokenizers

    library: Any = tokenizers.Tokenizer.from_str(json.dumps(spec))
    options = {"add_special_tokens": False}
    if hasattr(library, "compile"):  # tokenizers 1; transformers often pins an earlier one
        return library.compile(), options | {"encode_special_tokens": special_as_text}
    library.encode_special_tokens = special_as_text
    return library, options


def locate(source: str | os.PathLike[str]) -> Path:
    text = os.path.expanduser(source)
    file = Path(text, "tokenizer.json") if os.path.isdir(text) else Path(text)
    if os.path.isfile(file):
        return file
    if os.path.isdir(text):
        raise UsageError(f"The folder {text} has no tokenizer.json.")
    if not hub.is_name(source):
        raise UsageError(f"There is no tokenizer file {shown(text, 300)}.")
    try:
        return hub.fetch(text, ["tokenizer.json"], hub.TOKENIZER_FILES) / "tokenizer.json"
    except hub.NotFetched as cause:
        raise TokenizerUnavailable(
            f'The tokenizer {text!r} is not "bytes", not a file, and could not be fetched from Hugging Face '
            f"({cause}). Check the name, the network and, for a gated model, HF_TOKEN; "
            "or give the path of its tokenizer.json."
        ) from None
