"""Where a model's files are: in a local folder, in the Hugging Face cache, or still on the Hub."""

import os
import queue
import re
import threading
from pathlib import Path, PurePosixPath

from labkit.decode.inputs.quoting import shown
from labkit.decode.inputs.text_file import read_object
from labkit.decode.model.config import read_layout
from labkit.errors import LabkitError, UsageError

HUB_PATIENCE_S = 10.0
_CONFIG, _WEIGHTS, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "generation_config.json")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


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
    if not isinstance(source, str) or not _is_hub_name(text):
        raise UsageError(f"There is no model folder {shown(text, 300)}.")
    return _from_cache(text) or _from_hub(text)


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


def _is_hub_name(text: str) -> bool:
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined, unused-ignore]

    try:
        validate_repo_id(text)
    except ValueError:
        return False
    return bool(_HUB_NAME.fullmatch(text)) and not text.endswith((".json", ".safetensors", ".bin"))


def _from_cache(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(config := try_to_load_from_cache(name, _CONFIG), str):
        return None
    folder = Path(config).parent
    read_layout(folder / _CONFIG, name)  # another architecture is refused offline too
    try:
        weight_files(folder)
    except UsageError:  # a download that was cut short
        return None
    # Another program may have fetched the weights alone. They are usable even if the rest cannot be had.
    if try_to_load_from_cache(name, _TOKENIZER[0]) is None:
        try:
            _knock(name, HUB_PATIENCE_S / 5)
            for file in _TOKENIZER:
                _download(name, file, folder.name)
        except Exception:
            pass
    return folder


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        _knock(name, HUB_PATIENCE_S)
        folder = Path(hf_hub_download(name, _CONFIG)).parent
        read_layout(folder / _CONFIG, name)  # refuse before the large files
        commit = folder.name  # so that a push meanwhile cannot mix two versions
        for file in _TOKENIZER:
            _download(name, file, commit)
        if _download(name, _WEIGHTS, commit):
            return folder
        if _download(name, _INDEX, commit):
            for shard in _shards(folder / _INDEX):
                hf_hub_download(name, shard, revision=commit)
            return folder
        if any(_exists(name, file, commit) for file in _PICKLES):
            raise _only_pickles(name)
        raise FileNotFoundError(f"it has no {_WEIGHTS}")
    except UsageError:
        raise
    except Exception as error:  # the class varies by release, by HTTP library and by mirror
        cause = shown(str(error).strip().partition("\n")[0], 120)
        raise WeightsUnavailable(
            f"The model {name!r} is not a folder, is not in the Hugging Face cache, and could not be fetched "
            f"({type(error).__name__}: {cause}). Check the name, the network and, for a gated model, "
            f"HF_TOKEN; or run `hf download {name} --local-dir FOLDER` on a machine that is online, "
            "and give that folder as the model."
        ) from None


def _knock(name: str, patience: float) -> None:
    """Raises unless the Hub answers in time. A download would go on retrying for minutes."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    answers: queue.SimpleQueue[object] = queue.SimpleQueue()

    def ask() -> None:
        try:
            answers.put(get_hf_file_metadata(hf_hub_url(name, _CONFIG), timeout=patience))
        except Exception as error:
            answers.put(error)

    # A socket's timeout leaves out the name lookup, and starts again for each of the host's addresses.
    threading.Thread(target=ask, daemon=True).start()
    try:
        answer = answers.get(timeout=patience)
    except queue.Empty:
        raise TimeoutError(f"no answer in {patience:g} s") from None
    if isinstance(answer, Exception):
        raise answer


def _download(name: str, file: str, commit: str) -> bool:
    """False if the model has no such file."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, file, revision=commit)
    except Exception as error:
        if _is_absence(error):
            return False
        raise
    return True


def _exists(name: str, file: str, commit: str) -> bool:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, file, revision=commit))
    except Exception as error:
        if _is_absence(error):
            return False
        raise
    return True


def _is_absence(error: Exception) -> bool:
    # Some mirrors say 403 for a file that they lack, and the client wraps their answers in another error.
    responses = (getattr(e, "response", None) for e in (error, error.__cause__))
    return any(getattr(response, "status_code", None) in (403, 404) for response in responses)
