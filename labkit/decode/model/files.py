"""Where a model's files are: in a local folder, in the Hugging Face cache, or still on the Hub."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from labkit.decode.inputs import hub
from labkit.decode.inputs.quoting import shown
from labkit.decode.inputs.text_file import read_object
from labkit.decode.model.spec import read_spec
from labkit.errors import LabkitError, UsageError

_CONFIG, _WEIGHTS, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")


class WeightsUnavailable(LabkitError):
    """The model could not be fetched. The message says how to get it."""


def model_folder(source: str | os.PathLike[str]) -> Path:
    """A folder with the model's config.json. A local folder wins over a Hub model of the same name."""
    text = os.path.expanduser(source)
    if os.path.isdir(text):
        if not os.path.isfile(os.path.join(text, _CONFIG)):
            raise UsageError(f"The folder {text} has no config.json.")
        return Path(text).absolute()
    if os.path.exists(text):
        raise UsageError(f"{text} is a file. Give the folder that holds config.json and the weights.")
    if not hub.is_name(source):
        raise UsageError(f"There is no model folder {shown(text, 300)}.")
    try:
        return _from_hub(text)
    except hub.NotFetched as cause:
        raise WeightsUnavailable(
            f"The model {text!r} is not a folder, is not in the Hugging Face cache, and could not be fetched "
            f"({cause}). Check the name, the network and, for a gated model, HF_TOKEN; or run "
            f"`hf download {text} --local-dir FOLDER` on a machine that is online, "
            "and give that folder as the model."
        ) from None


def config_file(source: str) -> Path:
    """From that file, its folder or a name on the Hub. No weights are fetched."""
    if os.path.exists(path := Path(os.path.expanduser(source))):
        return model_folder(path) / _CONFIG if path.is_dir() else path
    if not hub.is_name(source):
        raise UsageError(f"There is no file or folder {shown(source, 300)}.")
    try:
        return hub.fetch(source, [_CONFIG]) / _CONFIG
    except hub.NotFetched as cause:
        raise UsageError(
            f"{source!r} is not a file or a folder, and its config.json could not be fetched ({cause}). "
            "Check the name, the network and, for a gated model, HF_TOKEN; or give that file."
        ) from None


def check_model(source: str | os.PathLike[str], model_types: Sequence[str] = ()) -> None:
    """Raises UsageError if config.json rules the model out. Says nothing if that file cannot be had."""
    try:
        path = config_file(name := os.fspath(source))
    except UsageError:
        return
    found = read_spec(path, name).config.model_type
    if model_types and found not in model_types:
        raise UsageError(f"{name}: model_type is {found!r}, and this lab takes {', '.join(model_types)}.")


def whole_in_cache(name: str) -> Path | None:
    """The folder of a Hub model whose weights are on this machine. Never uses the network."""
    from huggingface_hub import try_to_load_from_cache

    found = [try_to_load_from_cache(name, file) for file in (_CONFIG, _WEIGHTS)]
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None


def weight_files(folder: Path) -> list[Path]:
    if (folder / _WEIGHTS).is_file():
        return [folder / _WEIGHTS]
    if not (folder / _INDEX).is_file():
        if any((folder / name).is_file() for name in _PICKLES):
            raise _only_pickles(f"The folder {folder}")
        raise UsageError(f"The folder {folder} has neither {_WEIGHTS} nor {_INDEX}.")
    shards = _shards(folder / _INDEX)
    if missing := [name for name in shards if not os.path.isfile(folder / name)]:
        raise UsageError(f"The folder {folder} lacks the shard {shown(missing[0])}, which {_INDEX} lists.")
    return [folder / name for name in shards]


def _shards(index: Path) -> list[str]:
    places = read_object(index).get("weight_map")
    if not isinstance(places, dict) or not places or not all(isinstance(n, str) for n in places.values()):
        raise UsageError(f'{index} has no "weight_map" from tensors to file names.')
    for name in places.values():
        # By name, not by resolved path: every file in the Hugging Face cache is a link out of its folder.
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise UsageError(f"{index} names the shard {shown(name)}, which is outside the model's folder.")
    return sorted(set(places.values()))


def _only_pickles(subject: str) -> UsageError:
    return UsageError(
        f"{subject} has its weights only as pytorch_model.bin, which takes PyTorch to read. "
        "Convert it to safetensors with transformers: from_pretrained, then save_pretrained."
    )


def _from_hub(name: str) -> Path:
    folder = hub.fetch(name, [_CONFIG])
    read_spec(folder / _CONFIG, name)  # refuse before the large files
    try:
        weight_files(folder)
        weights = []
    except UsageError:  # never fetched, or cut short
        weights = _weights_on_hub(name)
    # In one call, so that a push meanwhile cannot mix two versions.
    return hub.fetch(name, [_CONFIG, *weights], hub.TOKENIZER_FILES)


def _weights_on_hub(name: str) -> list[str]:
    files = hub.listing(name)
    if _WEIGHTS in files:
        return [_WEIGHTS]
    if _INDEX in files:
        return [_INDEX, *_shards(hub.fetch(name, [_INDEX]) / _INDEX)]
    if files.intersection(_PICKLES):
        raise _only_pickles(name)
    raise hub.NotFetched(FileNotFoundError(f"it has no {_WEIGHTS}"))
