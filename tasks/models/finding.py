"""Finding a Hugging Face model and its libraries before any work starts, without importing torch."""

import importlib.metadata
import importlib.util
import json
import math
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...infra.errors import InputError
from ...infra.shards import cache_key
from ...infra.sizes import MB

INSTALL = "In Shardwise's folder, run: pip install '.[semantic]'"
# The `Needs.effort` of a step with a transformer. It is high, since such a model is far slower than the scan.
TRANSFORMER_EFFORT = 64

_CPU_TORCH = 220 * MB  # This and the next two are the memory that importing the library takes.
_CUDA_TORCH = 500 * MB
_TRANSFORMERS = 350 * MB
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

    def location(self) -> tuple[str, str | None]:
        """The name and the revision to load. A worker on another host lacks the driver's download."""
        is_here = os.path.isdir(self.folder) or self.name == self.folder
        return (self.folder, None) if is_here else (self.name, self.revision)


def require_libraries(step: str, *beside_torch: str) -> int:
    """Check that torch and the other libraries are installed, and return the memory that they take.

    Any library beside torch is assumed to import transformers.
    """
    for package in ("torch", *beside_torch):
        if importlib.util.find_spec(package) is None:
            raise InputError(f"The {step} step needs {package}, which is not installed. {INSTALL}")
    cpu_only = sys.platform != "linux" or importlib.metadata.version("torch").endswith("+cpu")
    return (_CPU_TORCH if cpu_only else _CUDA_TORCH) + (_TRANSFORMERS if beside_torch else 0)


def looks_like_path(name: str) -> bool:
    return os.path.exists(name) or name.startswith((".", "/", "~")) or name.count("/") > 1


def fetch_model(step: str, name: str, owner: str | None = None, nested: bool = False) -> Model:
    """`name` is a folder or a hub name. The driver downloads the model, so that not every worker does.

    A bare name is first tried as one of the `owner`'s. With `nested`, weights in subfolders are loaded too.
    """
    folder = Path(name).expanduser().absolute()
    if folder.is_dir():
        name, revision = str(folder), cache_key(_fingerprints(folder))
    elif looks_like_path(name):
        raise InputError(f"{step}.model: {folder} is not a folder. Give a model's folder or hub name.")
    else:
        repositories = [f"{owner}/{name}", name] if owner and "/" not in name else [name]
        name, folder = _download(step, name, repositories)
        revision = folder.name  # The hub's cache names the folder after the commit.
    return Model(name, str(folder), revision, sum(map(_memory_of, _weight_files(folder, nested))))


def _download(step: str, name: str, repositories: Iterable[str]) -> tuple[str, Path]:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        """The delay shows the bar for a real download, but not for a look at the cache."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 3})

    for repository in repositories:
        try:
            for weights in _WEIGHTS:
                wanted = [*_SETTINGS, weights]
                found = snapshot_download(
                    repository, allow_patterns=wanted, ignore_patterns=_OTHER_RUNTIMES, tqdm_class=Bar
                )
                # Without settings it is no model of this kind, and its other files may be gigabytes.
                if _weight_files(Path(found), nested=True) or not any(Path(found).glob("*.json")):
                    break
            return repository, Path(found)
        except Exception as error:  # The hub's client raises the errors of whichever HTTP library it uses.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
    raise InputError(
        f"{step}.model: cannot get {name!r} from the Hugging Face hub ({cause}). "
        "Check the name and the network, set HF_TOKEN for a private model, or give a folder."
    )


def _weight_files(folder: Path, nested: bool) -> list[Path]:
    find = folder.rglob if nested else folder.glob
    return next(filter(None, (list(find(weights)) for weights in _WEIGHTS)), [])


def _memory_of(weights: Path) -> int:
    """The memory that loading a file of weights takes.

    Every parameter becomes a float32, and weights of another type stay in memory until all are converted.
    """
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
