"""The table and its references, as the files that the stages read."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...infra import storage
from ...infra.errors import InputError
from ...infra.formats.registry import FORMATS
from .kinds import as_table
from .lists import is_chat
from .table import Table

_SUFFIXES = "|".join(entry.suffixes for entry in FORMATS.values() if entry.suffixes and not entry.holds_pages)
_NAME_OF_DATA = re.compile(rf"(s3|hf|gs|az)://\S+|\S+\.({_SUFFIXES})(\.\w+)?", re.IGNORECASE)
_MOST_NAMES = 100  # A longer list of strings is not mistaken for the names of files.


class Sources:
    """Writes the caller's table, and each reference that is a table, to a scratch file in `folder`."""

    def __init__(self, folder: Path, data: Any, references: Any, text_field: str) -> None:
        """Bare texts go into the field `text_field`."""
        self._folder = folder
        self.names: dict[str, str] = {}  # What messages call each of the files.
        self.table = as_table(data, text_field)
        self.path = self._write(self.table, "the table")
        self.references: list[str] = []
        for name, given in _each_reference(references):
            if isinstance(given, str | os.PathLike):
                self.references.append(storage.absolute(os.fspath(given)))
            else:
                _refuse_names_of_files(given, name)
                self.references.append(str(self._write(as_table(given, text_field, name), name)))

    def _write(self, table: Table, name: str) -> Path:
        table.write(path := self._folder / f"{len(self.names)}.{table.suffix}")
        self.names[str(path)] = name
        return path


def _each_reference(given: Any) -> list[tuple[str, Any]]:
    """Return each reference with the name that messages give it."""
    if given is None:
        return []
    if isinstance(given, list | tuple) and _holds_several_references(given):
        return [(f"references[{n}]", one) for n, one in enumerate(given)]
    return [("references", given)]


def _holds_several_references(items: Sequence[Any]) -> bool:
    """Tell a list of tables and paths from a list that is itself one table.

    An inner list can be either a table or a row. If any of them is a chat, all of them are rows, so that one
    malformed chat does not change what the others mean.
    """
    if any(map(_is_table_or_path, items)):
        return True
    lists = (item for item in items if isinstance(item, Sequence) and not isinstance(item, str | bytes))
    return any(lists) and not any(map(is_chat, items))


def _is_table_or_path(item: Any) -> bool:
    if isinstance(item, np.ndarray | np.generic):  # A chat that was read from Parquet is an array.
        return False
    return isinstance(item, pa.Array | pa.ChunkedArray | os.PathLike) or hasattr(item, "shape")


def _refuse_names_of_files(given: Any, name: str) -> None:
    """Refuse strings that look like file names. Taken as texts, they would silently remove nothing."""
    if not (isinstance(given, Sequence) and 0 < len(given) <= _MOST_NAMES):
        return
    if not all(isinstance(text, str) and "\n" not in text for text in given):
        return
    exist = all(text.strip("./") and os.path.exists(os.path.expanduser(text)) for text in given)
    if named := next((text for text in given if exist or _NAME_OF_DATA.fullmatch(text)), None):
        raise InputError(
            f"{name} is a list of strings, which are texts, but {named!r} looks like the name of a file. "
            "Give one name without a list, or each as a pathlib.Path. If they are texts, give them as dicts."
        )
