"""A Hugging Face tokenizer, reduced to what a trie needs of it."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from labkit.decode.inputs import hub
from labkit.decode.inputs.quoting import shown
from labkit.errors import UsageError

MAX_TOKENIZER_BYTES = 256 * 2**20
_BATCH = 4096  # an Encoding is many times the size of its ids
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


class Tokenizer:
    """From a tokenizer.json, a folder with one, or a name on the Hub."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        import tokenizers

        self._file = file = _locate(source)
        try:
            if file.stat().st_size > MAX_TOKENIZER_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_TOKENIZER_BYTES // 2**20} MiB")
            spec = json.loads(file.read_bytes())
            if not isinstance(spec, dict) or not isinstance(spec.get("model"), dict):
                raise ValueError('it has no "model" object')
            spec.update(padding=None, truncation=None)
            if spec["model"].get("dropout"):  # it would split a name differently each time
                spec["model"]["dropout"] = None
            library: Any = tokenizers.Tokenizer.from_str(json.dumps(spec))
            self._options = {"add_special_tokens": False}
            if hasattr(library, "compile"):  # tokenizers 1; transformers often pins an earlier one
                library, self._options["encode_special_tokens"] = library.compile(), True
            else:
                library.encode_special_tokens = True
            self.vocabulary: int = max(library.get_vocab().values()) + 1  # ids can have gaps
        except Exception as error:  # the library raises bare Exceptions
            raise UsageError(f"{source} is not a usable tokenizer.json: {shown(str(error), 200)}.") from None
        self._library, self._roles = library, spec.get("role_to_token") or {}
        added = (
            library.added_tokens if hasattr(library, "added_tokens") else library.get_added_tokens_decoder()
        )
        self.special: dict[int, str] = {id: token.content for id, token in added.items() if token.special}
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

    def _declared(self, filename: str) -> set[int]:
        # Under another name it was copied out of its folder, and a config.json beside it is a stranger's.
        if self._file.name != "tokenizer.json" or not (file := self._file.with_name(filename)).is_file():
            return set()
        try:
            return self._ends_in(json.loads(file.read_bytes()))
        except (OSError, ValueError, AttributeError, RecursionError) as error:
            raise UsageError(f"{file} cannot be read ({error}). Mend it, or give the end tokens.") from None

    def _ends_in(self, config: dict[str, Any]) -> set[int]:
        ids, token = config.get("eos_token_id"), config.get("eos_token")
        ids = ids if isinstance(ids, list) else [ids]
        token = token.get("content") if isinstance(token, dict) else token
        if isinstance(token, str):
            ids = [*ids, self._library.token_to_id(token)]
        return {id for id in ids if type(id) is int and 0 <= id < self.vocabulary}


def _locate(source: str | os.PathLike[str]) -> Path:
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
        raise UsageError(
            f'The tokenizer {text!r} is not "bytes", not a file, and could not be fetched from Hugging Face '
            f"({cause}). Check the name, the network and, for a gated model, HF_TOKEN; "
            "or give the path of its tokenizer.json."
        ) from None
