"""The fields of a record beside its converted example: which go, and which need another name."""

from collections.abc import Iterable
from typing import Any

from ....infra.formats.json import codec as json_codec
from ...records.fields import keys_to
from ...records.values import decoded, is_filled

PREFIX = "source_"
# TRL decides what kind of data it has by whether there are columns with these names, even if they are null.
TEXT_NAMES = ("messages", "prompt", "chosen", "rejected", "tools", "completion", "conversations", "text")
RESERVED = (
    *TEXT_NAMES,
    *("label", "labels", "input_ids", "assistant_masks", "completion_mask", "seq_lengths"),
    *("ref_chosen_logps", "ref_rejected_logps"),
)


def without(record: dict[str, Any], paths: Iterable[str]) -> dict[str, Any]:
    """A copy that lacks these fields. What it does not change is shared with the record."""
    rest = dict(record)
    for keys in filter(None, [keys_to(record, path) for path in paths]):
        if len(keys) == 1:
            rest.pop(str(keys[0]), None)
        elif keys[0] in rest and _is_json(rest[str(keys[0])]):  # Bytes beside it would not survive an edit.
            rest = _pruned(rest, keys)
    return rest


def new_name(name: str, record: dict[str, Any]) -> str:
    """A free name for a field whose own name is reserved."""
    name = PREFIX + name
    while is_filled(record.get(name)):
        name = PREFIX + name
    return name


def as_plain_json(value: Any) -> Any:
    """The value as it will be stored. Binary text becomes a string, and other bytes become base64."""
    if type(value) is str:
        return value
    if isinstance(value, dict):
        return {key: as_plain_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_plain_json, value))
    if isinstance(value := decoded(value), str | int | float | None):
        return value
    return json_codec.decode(json_codec.encode(value))


def _is_json(value: Any) -> bool:
    return bool(as_plain_json(value) == value)


def _pruned(holder: Any, keys: tuple[str | int, ...]) -> Any:
    """A copy without the value that the keys lead to.

    An object that is left empty goes too. An item of a list becomes null, so that no other item moves.
    """
    key, holder = keys[0], holder.copy()
    if isinstance(holder, dict) and key not in holder:
        return holder
    inner = _pruned(holder[key], keys[1:]) if keys[1:] and holder[key] is not None else None
    if any(map(is_filled, inner.values() if isinstance(inner, dict) else inner or ())):
        holder[key] = inner
    elif isinstance(holder, dict):
        del holder[key]
    else:
        holder[key] = None
    return holder
