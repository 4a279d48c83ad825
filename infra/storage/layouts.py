"""Folders whose layout means something that their files alone do not say: tables with a log, and splits."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from .. import storage

# A folder holds a table only if it has a folder with one of these names.
TABLE_MARKS = frozenset({"_delta_log", ".hoodie", "metadata"})

_ICEBERG_METADATA = re.compile(r"v?\d+(-.*)?(\.gz)?\.metadata\.json(\.gz)?")
_TABLE_FILE = re.compile(r".*\.(parquet|orc|avro|metadata\.json(\.gz)?)|.*/_delta_log/.*", re.IGNORECASE)
_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev|eval)(?:ing)?(?![a-z])")


class Table(NamedTuple):
    folder: str
    kind: str

    def __str__(self) -> str:
        return (
            f"{self.folder} holds {self.kind} table. Only its log says which of its files are live, and "
            "Shardwise does not read that, so deleted and replaced rows would come back."
        )


class TableFinder:
    """Finds the Delta, Iceberg or Hudi table that a file lies in, looking at each folder once."""

    def __init__(self, may_look: Callable[[str], bool]) -> None:
        self._may_look = may_look
        self._marks: dict[str, frozenset[str]] = {}
        self._tables: dict[str, Table | None] = {}

    def note_listing(self, folder: str, subfolders: Iterable[str]) -> None:
        """Spares the requests for a folder that was listed anyway."""
        self._marks[folder] = TABLE_MARKS.intersection(subfolders)

    def table_of(self, uri: str) -> Table | None:
        if not _TABLE_FILE.fullmatch(uri):
            return None
        folder = storage.parent(uri)
        if folder and folder not in self._tables and storage.is_local(uri):  # A link may lead into a table.
            self._tables[folder] = self._at_or_above(folder) or self._at_or_above(os.path.realpath(folder))
        return self._at_or_above(folder)

    def _at_or_above(self, folder: str | None) -> Table | None:
        if folder is None or not self._may_look(folder):
            return None
        if folder not in self._tables:
            kind = self._kind(folder)
            self._tables[folder] = Table(folder, kind) if kind else self._at_or_above(storage.parent(folder))
        return self._tables[folder]

    def _kind(self, folder: str) -> str | None:
        try:
            if self._has(folder, "_delta_log"):
                return "a Delta"
            if self._has(folder, ".hoodie"):
                return "a Hudi"
            if self._has(folder, "metadata"):
                names = storage.names(storage.join(folder, "metadata"))
                return "an Iceberg" if any(map(_ICEBERG_METADATA.fullmatch, names)) else None
        except PermissionError:
            pass  # One may be allowed to read an input, but not to look at the folders above it.
        return None

    def _has(self, folder: str, name: str) -> bool:
        if folder in self._marks:
            return name in self._marks[folder]
        return storage.is_folder(storage.join(folder, name))


def merged_splits(files: Sequence[str], skipped: Iterable[str]) -> list[str]:
    """The names of the splits among the files of one input, if there are several."""
    for index in skipped:
        folder, _, name = index.rpartition("/")
        if name == "dataset_dict.json":
            below = (uri.removeprefix(f"{folder}/") for uri in files if uri.startswith(f"{folder}/"))
            if len(splits := {path.partition("/")[0] for path in below if "/" in path}) > 1:
                return sorted(splits)
    # Only what follows the folder that all files share can tell them apart.
    shared = os.path.commonpath(files[:1])
    for uri in files:
        if not os.path.normpath(uri).startswith(f"{shared}/"):
            shared = os.path.commonpath([shared, uri])
    paths = (os.path.normpath(uri).removeprefix(shared).lower() for uri in files)
    named = Counter(found[1] for found in map(_SPLIT.search, paths) if found)
    # Among many documents, a few have such a word in their names by chance.
    return sorted(named) if "train" in named and len(named) > 1 and 4 * named.total() >= len(files) else []
