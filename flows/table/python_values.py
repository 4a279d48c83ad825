"""Any Python value as JSON for the steps, and the steps' changes back in the Python value."""

import copy
import enum
import math
import uuid
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from xxhash import xxh32_intdigest, xxh64_intdigest

from ...infra.errors import InputError
from ...infra.formats.json import codec as json_codec
from ...tasks.records.values import as_json, decoded, is_same

# Steps see `{STAND_IN: number}` in place of a value that JSON cannot spell, such as a picture.
STAND_IN = "python_object"

_CONTAINERS = dict, list, tuple, np.ndarray
_ALREADY_JSON = {int, bool, type(None)}


class PythonValues:
    """Encodes values as JSON. It keeps the object behind each stand-in, to restore it after the steps."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._is_finite = True  # False once the value being encoded has shown NaN or infinity.

    def encode(self, value: Any) -> bytes:
        self._is_finite = True
        plain = self._plain(value)
        # The quicker encoder would write null for NaN and infinity.
        return json_codec.encode_text(plain) if self._is_finite else json_codec.encode(plain).encode()

    def with_changes(self, original: Any, before: Any, after: Any) -> Any:
        """The steps saw `original` as `before`, and left `after`. What they did not change keeps its type."""
        if is_same(before, after):
            return original
        if type(before) is type(after) is dict and isinstance(original, Mapping):
            own = {str(key): (key, value) for key, value in original.items()}
            changed = {}
            for name, value in after.items():
                key, old = own.get(name, (name, None))
                changed[key] = self.with_changes(old, before.get(name), value)
            return changed
        if type(before) is type(after) is list and len(before) == len(after) and _is_list(original):
            items = list(map(self.with_changes, original, before, after))
            return tuple(items) if isinstance(original, tuple) else items
        if isinstance(original, bytes) and isinstance(after, str):
            return after.encode(errors="replace")
        return self.restored(after)

    @property
    def has_stand_ins(self) -> bool:
        return bool(self._objects)

    def restored(self, value: Any) -> Any:
        if isinstance(value, list) and self._objects:
            return list(map(self.restored, value))
        if not (isinstance(value, dict) and self._objects):
            return value
        if type(number := value.get(STAND_IN)) is int and number in self._objects:
            return self._objects[number]
        return {key: self.restored(item) for key, item in value.items()}

    def _plain(self, value: Any) -> Any:
        if type(value) is str:
            # Encoding caches a string's UTF-8 inside it. A copy keeps the caller's strings from growing.
            return value if value.isascii() else value[:1] + value[1:]
        if type(value) in _ALREADY_JSON:
            return value
        if isinstance(value, float):
            self._is_finite &= math.isfinite(value)
            return float(value)
        if isinstance(value, Mapping):
            plain = {str(key): self._plain(item) for key, item in value.items()}
            if len(plain) < len(value):
                raise InputError(f"A dict has keys that differ only in their type: {list(value)!r:.200}.")
            return plain
        if isinstance(value, list | tuple | set | frozenset):
            if set(map(type, value)) == {float} and math.isfinite(sum(value)):  # An embedding, for example.
                return list(value)
            return list(map(self._plain, value))
        return self._plain(self._simpler(value))

    def _simpler(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return value.value
        if isinstance(value, str | uuid.UUID | PurePath):
            return str.__str__(str(value))  # `str(value)` alone may return a subclass of str.
        if isinstance(value, int):
            return int(value)
        if isinstance(value, bytes):
            text = decoded(value)
            return text if isinstance(text, str) else self._stand_in(value, xxh64_intdigest(value))
        if isinstance(value, np.ndarray) and value.ndim > 1 and value.dtype != object:
            seed = xxh32_intdigest(f"{value.shape} {value.dtype}".encode())
            return self._stand_in(value, xxh64_intdigest(value.tobytes(), seed))
        try:
            return as_json(value)
        except TypeError:
            return self._stand_in(value, id(value))

    def _stand_in(self, value: Any, number: int) -> dict[str, int]:
        number %= 1 << 63  # It must fit a column of signed integers.
        self._objects[number] = value
        return {STAND_IN: number}


def copied(value: Any) -> Any:
    """Copy nested dicts and lists, but not their leaves, so that changing one table changes no other."""
    if isinstance(value, dict):
        duplicate = copy.copy(value)
        for key, item in value.items():
            if isinstance(item, _CONTAINERS):
                duplicate[key] = copied(item)
        return duplicate
    if type(value) in (list, tuple):
        is_flat = not any(issubclass(kind, _CONTAINERS) for kind in set(map(type, value)))
        return type(value)(value if is_flat else map(copied, value))
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        return np.fromiter(map(copied, value), object, len(value))
    return value


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)
