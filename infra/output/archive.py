"""Reading back all that an output has published of one source, whose own file is gone."""

import functools
import heapq
import io
import itertools
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..formats.streams import as_file
from ..formats.tables.reader import TableReader
from .folder import place_of
from .offsets import IndexedLines
from .writers import Chunk

_BATCH_BYTES = 1 << 20
_OPEN_FILES = 12  # Small sources share their files, and come one after the other.

# A row of `index/`, `removed/` or `rejected/`. A row of `index/` also gets a "split" and "cuts".
Row = dict[str, Any]


class DataPart(NamedTuple):
    """A data file, and the files that describe it. The paths are relative to the output."""

    data: str
    places: str
    offsets: str | None  # Parquet has none.
    records: int


@dataclass(frozen=True)
class Archive:
    """The published files that may hold records of one source, in input order."""

    output: str
    name: str  # The source's name, as the audit spells it.
    number: int  # The source's number, as in the names of the files.
    parts: tuple[DataPart, ...]
    removed: tuple[str, ...]
    rejected: tuple[str, ...]
    cuts: tuple[str, ...]

    def audit(self) -> Iterator[tuple[str, Row]]:
        """Each record in input order, as "kept", "removed" or "rejected", with its row."""
        kinds = {
            "kept": self._with_cuts(self._places()),
            "removed": (row for path in self.removed for row in self._table(path).rows(self.name)),
            "rejected": (row for path in self.rejected for row in _rejected(self._uri(path), self.name)),
        }
        fates = (zip(itertools.repeat(fate), rows) for fate, rows in kinds.items())
        return heapq.merge(*fates, key=lambda found: found[1]["record"])

    def kept(self) -> Iterator[Chunk]:
        """The published records in input order. Those of different splits lie in different files."""
        readers = {split: self._chunks(parts) for split, parts in self._by_split().items()}
        if len(readers) == 1:
            yield from readers.popitem()[1]
            return
        held: dict[str | None, Any] = dict.fromkeys(readers, ())
        for split, run in itertools.groupby(self._places(), lambda row: row["split"]):
            wanted = sum(1 for _ in run)
            while wanted:
                if not len(held[split]):
                    chunk = next(readers[split])
                    held[split] = io.BytesIO(chunk).readlines() if isinstance(chunk, bytes) else chunk
                taken, held[split] = held[split][:wanted], held[split][wanted:]
                wanted -= len(taken)
                yield b"".join(taken) if isinstance(taken, list) else taken

    def schema(self) -> pa.Schema:
        """The schema of a Parquet output, which all its data files share."""
        return _table_reader(self._uri(self.parts[0].data)).table.schema

    def cuts_of(self, records: range, numbers: range) -> Iterator[pa.RecordBatch]:
        """The rows of `cuts/` for a range of the source's records.

        `records` counts them as the names of files do, and so selects the files. `numbers` has the same
        records' numbers in the audit, and selects the rows.
        """
        places = map(place_of, self.cuts)
        starts = [place.record if place.source == self.number else 0 for place in places]
        for path, start, stop in zip(self.cuts, starts, [*starts[1:], records.stop], strict=False):
            if start < records.stop and stop > records.start:
                for batch in self._table(path).batches(self.name):
                    number = pc.field("record")
                    if len(found := batch.filter((number >= numbers.start) & (number < numbers.stop))):
                        yield found

    def _with_cuts(self, places: Iterator[Row]) -> Iterator[Row]:
        rows = (row for path in self.cuts for row in self._table(path).rows(self.name))
        by_record = itertools.groupby(rows, lambda row: row["record"])
        record = 0
        cuts: Iterable[Row] = ()
        for row in places:
            while record < row["record"]:
                record, cuts = next(by_record, (sys.maxsize, cuts))
            yield row | {"cuts": list(cuts) if record == row["record"] else []}

    def _by_split(self) -> dict[str | None, list[DataPart]]:
        found: dict[str | None, list[DataPart]] = {}
        for part in self.parts:
            found.setdefault(place_of(part.data).split, []).append(part)
        return found

    def _places(self) -> Iterator[Row]:
        """The rows of `index/` of all splits, in input order."""

        def rows_of(split: str | None, parts: list[DataPart]) -> Iterator[Row]:
            for part in parts:
                for row in self._table(part.places).rows(self.name):
                    yield row | {"split": split}

        by_split = [rows_of(split, parts) for split, parts in self._by_split().items()]
        return heapq.merge(*by_split, key=lambda row: row["record"])

    def _chunks(self, parts: list[DataPart]) -> Iterator[Chunk]:
        for part in parts:
            rows, uri = self._table(part.places).ranges.get(self.name, range(0)), self._uri(part.data)
            if part.offsets:
                lines = IndexedLines(uri, self._uri(part.offsets), part.records, part.data.partition(".")[2])
                yield from lines.unparsed(rows.start, rows.stop, _BATCH_BYTES)
            else:
                yield from _table_reader(uri).rows(rows.start, rows.stop, _BATCH_BYTES)

    def _table(self, path: str) -> "_AuditTable":
        return _audit_table(self._uri(path))

    def _uri(self, path: str) -> str:
        return storage.join(self.output, path)


class _AuditTable:
    """A Parquet file of the audit, in which the rows of a source follow each other."""

    def __init__(self, uri: str) -> None:
        self._reader = TableReader(uri)
        self.ranges: dict[str, range] = {}  # The rows of each source.
        row = 0
        for batch in self._reader.rows(0, self._reader.extent()[0], _BATCH_BYTES, ["source"]):
            for name, count in (found.as_py().values() for found in pc.value_counts(batch["source"])):
                start = self.ranges[name].start if name in self.ranges else row
                row += count
                self.ranges[name] = range(start, row)

    def batches(self, name: str) -> Iterator[pa.RecordBatch]:
        rows = self.ranges.get(name, range(0))
        return self._reader.rows(rows.start, rows.stop, _BATCH_BYTES)

    def rows(self, name: str) -> Iterator[Row]:
        return (row for batch in self.batches(name) for row in batch.to_pylist())


# A published file's name has a hash of its content, so these caches cannot go out of date.
_audit_table = functools.lru_cache(_OPEN_FILES)(_AuditTable)
_table_reader = functools.lru_cache(_OPEN_FILES)(TableReader)


@functools.lru_cache(_OPEN_FILES)
def _rejected_ranges(uri: str) -> dict[str, range]:
    """The byte range of each source's lines in a file of `rejected/`."""
    ranges, position = dict[str, range](), 0
    for line in as_file(storage.read_blocks(uri)):
        name = json.loads(line)["source"]
        start = ranges[name].start if name in ranges else position
        position += len(line)
        ranges[name] = range(start, position)
    return ranges


def _rejected(uri: str, name: str) -> Iterator[Row]:
    if wanted := _rejected_ranges(uri).get(name):
        with storage.open_read(uri) as file:
            file.seek(wanted.start)
            while file.tell() < wanted.stop:
                yield json.loads(file.readline())
