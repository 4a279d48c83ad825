"""The table and its references, as the files that the stages read."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...infra.errors import InputError
from .kinds import as_table, has_columns
from .table import Table

_ADDRESS = re.compile(r"(s3|hf|gs|az)://\S+")
_MOST_NAMES = 100  # A longer list of strings is not mistaken for the names of files.


class Sources:
    def __init__(self, folder: Path, data: Any, references: Any, text_field: str) -> None:
        """Bare texts go into the field `text_field`."""
        self._folder = folder
        self.names: dict[str, str] = {}  # What messages call each of the files.
        self.table = as_table(data, text_field)
        self.path = self._write(self.table, "the table")
        self.references: list[str] = []
        for name, given in _each_reference(references):
            if isinstance(given, str | os.PathLike):
                self.references.append(os.fspath(given))
            else:
                _refuse_names_of_files(given, name)
                self.references.append(str(self._write(as_table(given, text_field, name), name)))

    def _write(self, table: Table, name: str) -> Path:
        table.write(path := self._folder / f"{len(self.names)}.{table.suffix}")
        self.names[str(path)] = name
        return path


def _each_reference(given: Any) -> list[tuple[str, Any]]:
    if given is None:
        return []
    if isinstance(given, list | tuple) and any(
        isinstance(one, os.PathLike) or has_columns(one) for one in given
    ):
        return [(f"references[{n}]", one) for n, one in enumerate(given)]
    return [("references", given)]


def _refuse_names_of_files(given: Any, name: str) -> None:
    """As texts, they would remove nothing, and nobody would notice."""

    def names_a_file(text: Any) -> bool:
        if not isinstance(text, str):
            return False
        return bool(
            _ADDRESS.fullmatch(text) or (text.strip("./") and os.path.exists(os.path.expanduser(text)))
        )

    if isinstance(given, Sequence) and 0 < len(given) <= _MOST_NAMES and all(map(names_a_file, given)):
        raise InputError(
            f"{name} is a list of strings, which are texts, but {given[0]!r} names a file or a folder. "
            "Give one name without a list, or each as a pathlib.Path. If they are texts, give them as dicts."
        )
