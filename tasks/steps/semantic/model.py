"""Finding an embedding model before any work starts, without importing torch."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....infra.errors import InputError
from ....infra.shards import cache_key

INSTALL = "In Shardwise's folder, run: pip install '.[semantic]'"

_SETTINGS = ["*.json", "*.txt", "*.model"]
_WEIGHTS = ["*.safetensors", "*.bin"]  # The second kind is fetched only if the first is missing.
_OTHER_RUNTIMES = ["onnx/*", "openvino/*"]
_LONGEST_PICKLE = 1 << 20
_LONGEST_HEADER = 16 << 20


@dataclass(frozen=True)
class Model:
    name: str
    folder: str
    revision: str  # The hub's commit, or a fingerprint of the user's folder.
    size: int  # The memory that loading its weights takes, in bytes.


def find_model(name: str) -> Model:
    """`name` is a folder or a hub name. The driver downloads the model, so that not every worker does."""
    folder = Path(name).expanduser().absolute()
    if not folder.is_dir():
        if folder.exists() or name.startswith((".", "/", "~")) or name.count("/") > 1:
            raise InputError(f"semantic.model: {folder} is not a folder. Give a model's folder or hub name.")
        name, folder = _download(name)
        revision = folder.name
    else:
        name, revision = str(folder), cache_key(_fingerprints(folder))
    if not any((folder / file).is_file() for file in ("modules.json", "config.json")):
        raise InputError(
            f"semantic.model: {name} has neither modules.json nor config.json, "
            "so it is not a model that sentence-transformers can load."
        )
    return Model(name, str(folder), revision, sum(map(_memory_of, _weight_files(folder))))


def _download(name: str) -> tuple[str, Path]:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        """The delay shows the bar for a real download, but not for a look at the cache."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 3})

    # A bare name is short for one of the library's own models, or is an old model with no owner.
    for repository in [name] if "/" in name else [f"sentence-transformers/{name}", name]:
        try:
            for weights in _WEIGHTS:
                wanted = [*_SETTINGS, weights]
                found = snapshot_download(
                    repository, allow_patterns=wanted, ignore_patterns=_OTHER_RUNTIMES, tqdm_class=Bar
                )
                if _weight_files(Path(found)):
                    break
            return repository, Path(found)
        except Exception as error:  # The hub's client raises the errors of whichever HTTP library it uses.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
    raise InputError(
        f"semantic.model: cannot get {name!r} from the Hugging Face hub ({cause}). "
        "Check the name and the network, set HF_TOKEN for a private model, or give a folder."
    )


def _weight_files(folder: Path) -> list[Path]:
    return next(filter(None, (list(folder.rglob(weights)) for weights in _WEIGHTS)), [])


def _memory_of(weights: Path) -> int:
    """Every parameter becomes a float32. Weights of another type stay in memory until all are converted."""
    stored = weights.stat().st_size
    with open(weights, "rb") as file:
        if weights.suffix == ".bin":  # It begins with a pickle, which names the types of its tensors.
            head = file.read(_LONGEST_PICKLE)
            return 3 * stored if b"HalfStorage" in head or b"BFloat16Storage" in head else stored
        try:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER)))
            tensors = [tensor for name, tensor in header.items() if name != "__metadata__"]
            return stored + sum(4 * math.prod(t["shape"]) for t in tensors if t["dtype"] != "F32")
        except (ValueError, KeyError, TypeError, AttributeError):  # Loading the model reports the damage.
            return stored


def _fingerprints(folder: Path) -> list[tuple[str, int, int]]:
    names = sorted(os.path.relpath(file, folder) for file in folder.rglob("*") if file.is_file())
    statuses = ((name, (folder / name).stat()) for name in names if not name.startswith("."))
    return [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]
