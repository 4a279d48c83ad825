"""Fields of a record by name or dotted path."""

from collections.abc import Iterator
from typing import Any

Path = tuple[str | int, ...]  # The keys and indices that lead to a value.
Slot = tuple[Any, str | int]  # A holder and a key: `holder[key]` reads the value, or rewrites it in place.


def locate(holder: Any, path: str) -> Slot | None:
    """Where the field is, if it is there."""
    if not (keys := keys_to(holder, path)):
        return None
    for key in keys[:-1]:
        holder = holder[key]
    return holder, keys[-1]


def keys_to(holder: Any, path: str) -> Path:
    """The keys that lead to the field, or none if it is missing.

    A key may itself hold dots, and a number indexes a list.
    """
    if (key := _key(holder, path)) is not None:
        return (key,)
    for head in _heads(path):
        key = _key(holder, head)
        if key is not None and (keys := keys_to(holder[key], path[len(head) + 1 :])):
            return key, *keys
    return ()


def value_at(record: dict[str, Any], path: str) -> Any:
    slot = locate(record, path)
    return slot[0][slot[1]] if slot else None


def columns_of(path: str) -> tuple[str, ...]:
    """The top-level names under which the field may be found."""
    return (*_heads(path), path)


def _heads(path: str) -> Iterator[str]:
    return (path[:index] for index, character in enumerate(path) if character == ".")


def _key(holder: Any, name: str) -> str | int | None:
    if isinstance(holder, dict):
        return name if name in holder else None
    if isinstance(holder, list) and name.isdecimal() and int(name) < len(holder):
        return int(name)
    return None
