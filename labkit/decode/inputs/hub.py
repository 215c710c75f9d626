"""Files of a model on the Hugging Face Hub, from its cache wherever that has them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from labkit.decode.inputs.quoting import shown
from labkit.errors import LabkitError

TIMEOUT_S = 10.0
TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
#: A tokenizer, and the files with its added tokens, its end tokens and its chat template.
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "config.json",
    "chat_template.jinja",
    TOOL_TEMPLATE,
)
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


class NotFetched(LabkitError):
    """A file could not be fetched. The message is only the cause, since the caller knows the remedy."""

    def __init__(self, error: Exception) -> None:
        # The first line of an HTTP error has only its status. The Hub says why, as for a gated model.
        cause = getattr(error, "server_message", None) or str(error).strip().partition("\n")[0]
        super().__init__(f"{type(error).__name__}: {shown(cause, 300)}")


def is_name(source: object) -> bool:
    """Tells whether `source` could name a model on the Hub, and is not just a mistyped path."""
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined, unused-ignore]

    if not isinstance(source, str) or source.lower().endswith((".json", ".safetensors", ".bin")):
        return False
    try:
        validate_repo_id(source)
    except ValueError:
        return False
    return bool(_NAME.fullmatch(source))


def fetch(name: str, needed: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """Gives a folder with all of `needed`, and what the model has of `optional`.

    A cached version is completed, and never updated.
    """
    from huggingface_hub import try_to_load_from_cache

    # A path, or a mark that the model has no such file, or None where the cache does not know.
    cached = {file: try_to_load_from_cache(name, file) for file in (*needed, *optional)}
    unknown = [file for file in optional if cached[file] is None]
    if not all(isinstance(cached[file], str) for file in needed):
        return _download(name, needed, optional, _cached_commit(name), TIMEOUT_S)
    folder = Path(str(cached[needed[0]])).parent
    if unknown:  # another program fetched only some, which are usable without the rest
        with suppress(NotFetched):
            _download(name, needed, unknown, folder.name, TIMEOUT_S / 5)
    return folder


def listing(name: str, commit: str | None = None, timeout: float | None = None) -> set[str]:
    """Lists the model's files. It gives up in seconds, where a download would retry for minutes."""
    from huggingface_hub import HfApi

    try:
        files = HfApi().model_info(name, revision=commit, timeout=timeout or TIMEOUT_S).siblings
    except Exception as error:  # the class varies by release, by HTTP library and by mirror
        raise NotFetched(error) from None
    return {file.rfilename for file in files or ()}


def _cached_commit(name: str) -> str | None:
    """Finds the commit of the cached weights. Fetching from a newer one would strand them."""
    from huggingface_hub import try_to_load_from_cache

    found = (try_to_load_from_cache(name, file) for file in _WEIGHTS)
    return next((Path(path).parent.name for path in found if isinstance(path, str)), None)


def _download(
    name: str, needed: Sequence[str], optional: Sequence[str], commit: str | None, timeout: float
) -> Path:
    """Downloads file by file, since a snapshot needs a listing of the tree that some mirrors lack."""
    listed = listing(name, commit, timeout)
    if lacking := [file for file in needed if file not in listed]:
        version = f" at the cached commit {commit[:7]}" if commit else ""
        raise NotFetched(FileNotFoundError(f"it has no {lacking[0]}{version}"))
    first, *rest = dict.fromkeys([*needed, *optional])
    folder = _download_file(name, first, commit).parent  # named for its commit
    failures = []
    # Unlisted files are asked for too: the cache then notes their absence, and later loads ask nothing.
    for file in rest:
        try:
            _download_file(name, file, folder.name)
        except NotFetched as failure:
            if file in listed:
                failures.append(failure)
    if failures:
        raise failures[0]
    return folder


def _download_file(name: str, file: str, commit: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, file, revision=commit))
    except Exception as error:
        raise NotFetched(error) from None
