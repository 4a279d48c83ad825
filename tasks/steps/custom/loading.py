"""Finding the user's functions, and noticing when they or their files have changed."""

import functools
import hashlib
import importlib
import importlib.machinery
import importlib.util
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ....infra import storage
from ....infra.errors import InputError

_imported: dict[str, str] = {}  # For each top-level module, the version that this process imported.


def source_checksum(function: str) -> str:
    """A checksum of the function's module, or of its whole package if it is in one.

    The module is not imported here, since that may load a model.
    """
    top = _top_module(function)
    importlib.invalidate_caches()
    spec = None
    if top != "__main__":
        spec = importlib.util.find_spec(top) or importlib.machinery.PathFinder.find_spec(top, [os.getcwd()])
    if spec is None:
        raise InputError(
            f"custom.function: workers cannot import {top!r}. "
            "Put the function in a module that is in the current folder, on PYTHONPATH, or installed."
        )
    files = [file for folder in spec.submodule_search_locations or [] for file in Path(folder).rglob("*.py")]
    checksum = hashlib.sha256()
    for file in sorted(files) or [Path(spec.origin or "")]:
        checksum.update(file.read_bytes() if file.is_file() else b"")
    return checksum.hexdigest()


def file_checksums(location: str) -> dict[str, str]:
    """The checksum of a file, or those of all files in a folder, by their paths within it."""
    uri = storage.absolute(location)
    if storage.info(uri):
        files = [uri]
    elif storage.is_local(uri):
        files = [f"{folder}/{name}" for folder, _, names in os.walk(uri, followlinks=True) for name in names]
    else:
        files = list(storage.unchanged_since(uri, math.inf))
    if not files:
        raise InputError(
            f"custom.depends_on: {uri} is neither a file nor a folder with files. Check the path."
        )
    return {file.removeprefix(uri): storage.checksum(file) for file in files if "/__pycache__/" not in file}


def load(function: str, version: str, depends_on: Sequence[str]) -> Callable[[list[Any]], Any]:
    """Import the function that `module:name` names.

    A worker can outlive a run, so the modules that it imported for another `version` are imported anew.
    """
    top, (module, _, name) = _top_module(function), function.partition(":")
    if _imported.get(top, version) != version:
        watched = tuple(f"{storage.absolute(location)}/" for location in depends_on)
        for key, loaded in list(sys.modules.items()):
            file = getattr(loaded, "__dict__", {}).get("__file__")
            if key.partition(".")[0] == top or f"{file}/".startswith(watched):
                del sys.modules[key]
        importlib.invalidate_caches()
    _imported[top] = version
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"custom.function: cannot load {function}: {error}") from None
    if not callable(found):
        raise InputError(f"custom.function: {function} is not a function.")
    return found


def _top_module(function: str) -> str:
    return function.partition(":")[0].partition(".")[0]
