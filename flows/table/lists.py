"""Lists of texts, of dicts or of chats. The stages read them as JSON Lines."""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...infra.errors import InputError
from ...infra.formats.json import codec as json_codec
from ...infra.formats.json import turn_lists
from .python_values import PythonValues, copied
from .table import Edited, Table, field_of_bare_text, warn_of_lost_fields

_BUFFER = 1 << 20


class ListTable(Table):
    suffix = "jsonl"

    def __init__(self, items: Sequence[Any], text_field: str) -> None:
        """A bare text becomes a record with the one field `text_field`, and a chat one with `messages`."""
        self._items, self._text_field = list(map(copied, items)), text_field
        self._type = tuple if isinstance(items, tuple) else list
        self._values = PythonValues()
        # A malformed chat must go into the same field as the others. In a field of its own it could be taken
        # for the table's text, and then all the well-formed chats would be rejected.
        self._field_of_lists = turn_lists.FIELD if any(map(is_chat, self._items)) else text_field

    def __len__(self) -> int:
        return len(self._items)

    def write(self, path: Path) -> None:
        with open(path, "wb", _BUFFER) as file:
            for row in range(len(self)):
                file.write(self._values.encode(self._record(row)))
                file.write(b"\n")

    def take(self, rows: np.ndarray) -> Sequence[Any]:
        return self._type(copied(self._items[row]) for row in rows.tolist())

    def take_edited(self, rows: np.ndarray, edited: Edited) -> Sequence[Any]:
        before, after = _lines(edited.source), list(itertools.chain.from_iterable(map(_lines, edited.files)))
        items, lost = list(self.take(rows)), dict[str, None]()
        for n, (row, place) in enumerate(zip(rows.tolist(), edited.order.tolist(), strict=True)):
            if before[row] == after[place]:
                continue
            record = self._record(row)
            changed = self._values.with_changes(record, *map(json_codec.decode, (before[row], after[place])))
            if isinstance(items[n], Mapping):
                items[n] = copied(changed)
            else:
                name = field_of_bare_text(next(iter(record)), list(changed))
                items[n] = copied(changed[name])
                lost |= dict.fromkeys(other for other in changed if other != name)
        warn_of_lost_fields(list(lost), "dicts", edited)
        return self._type(items)

    def _record(self, row: int) -> Mapping[str, Any]:
        item = self._items[row]
        if isinstance(item, Mapping):
            return item
        if isinstance(item, list | tuple | np.ndarray):
            return {self._field_of_lists: item}
        if isinstance(item, str | bytes | numbers.Number | None) or type(item).__name__ == "NAType":
            return {self._text_field: item}
        raise InputError(
            f"Row {row:,} is a {type(item).__name__}. Give each row as a string, a dict or a list of turns."
        )


def is_chat(item: Any) -> bool:
    return isinstance(item, list | tuple | np.ndarray) and turn_lists.is_turn_list(list(item))


def _lines(path: Path | str) -> list[bytes]:
    with open(path, "rb", _BUFFER) as file:
        return file.readlines()
