"""Finding records in a published output, by id, place or URL. It needs only the published files."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..infra import storage
from ..infra.formats.json.codec import escape_surrogates
from ..infra.formats.tables.reader import TableReader
from ..infra.key_index import digest
from ..infra.output import offsets
from ..infra.output.audit import PLACES, PLACES_SUFFIX
from ..infra.output.manifest import FileEntry, Manifest
from ..infra.output.moves import find_move
from ..infra.output.takedowns import TakenDown, list_files, read_files
from ..tasks.records.fields import columns_of, value_at
from ..tasks.steps import Steps

# A row of the audit, plus its "fate" (kept, removed or rejected) and the "path" of its file. For a kept
# record, that is the path of its data file, and "index" is its position there.
Row = dict[str, Any]
RecordPlace = tuple[str, int]  # The name of a record's source, and its number there.

_URL_FIELDS = ("url", "meta.url", "metadata.url")
_URL = re.compile(r"<?(?:https?://(?:www\.)?|www\.)([^/?#>]+)([^#>]*)(?:(#[!/][^>]+)|#.*)?>?", re.IGNORECASE)
_BATCH_BYTES = 2 << 20


def place_of_row(row: Row, prefix: str = "") -> RecordPlace:
    return row[f"{prefix}source"], row[f"{prefix}record"]


def name_of_row(row: Row, prefix: str = "") -> str:
    id, place = row[f"{prefix}id"], "{}:{}".format(*place_of_row(row, prefix))
    return place if id == place else f"{id} ({place})"


def audit_name(name: str) -> str:
    """A source's name or an id as the audit stores it, since a file's name need not be valid Unicode."""
    return escape_surrogates(name)


def url_hash(url: object) -> bytes | None:
    """Hash a URL, or return None if the value is no URL.

    The hash ignores the scheme, `www.`, the host's case, a last slash and a fragment. A fragment that starts
    with `#!` or `#/` counts, since some sites tell their pages apart only by it.
    """
    found = _URL.fullmatch(url.strip()) if isinstance(url, str) else None
    return digest(found[1].lower() + found[2].removesuffix("/") + (found[3] or "")) if found else None


@dataclass(frozen=True)
class Query:
    """Matches the rows of the audit that have any of these ids or places."""

    ids: Collection[str] = ()
    places: Collection[RecordPlace] = ()
    prefix: str = field(default="", kw_only=True)  # With "twin_", it finds the rows that have these twins.

    @classmethod
    def any_of(cls, queries: Sequence["Query"]) -> "Query":
        return cls({id for q in queries for id in q.ids}, {place for q in queries for place in q.places})

    @property
    def columns(self) -> list[str]:
        return [self.prefix + name for name in PLACES.names]

    def matches(self, table: pa.Table) -> np.ndarray:
        ids, sources, records = (table[name] for name in self.columns)
        found = np.array(pc.is_in(ids, self._ids), bool)
        near = np.flatnonzero(np.array(pc.is_in(records, self._records), bool))
        places = zip(sources.take(near).to_pylist(), records.take(near).to_pylist(), strict=True)
        found[near] |= np.array([place in self.places for place in places], bool)
        return found

    def matches_row(self, row: Row) -> bool:
        return row["id"] in self.ids or place_of_row(row) in self.places

    @functools.cached_property
    def _ids(self) -> pa.Array:
        return pa.array(list(self.ids), pa.string())

    @functools.cached_property
    def _records(self) -> pa.Array:
        return pa.array([record for _, record in self.places], pa.int64())


class Audit:
    """Searches the audit and the data files of the output at `uri`."""

    def __init__(self, uri: str, manifest: Manifest) -> None:
        self.uri, self.manifest, self.move = uri, manifest, find_move(manifest, uri)
        self.steps = Steps.model_validate(manifest.recipe["steps"]).chosen()
        self._url_fields = [*filter(None, (step.url_field() for step in self.steps)), *_URL_FIELDS]
        self._named_sources: dict[str, list[str]] = {}

    @functools.cached_property
    def taken_down(self) -> list[TakenDown]:
        return list(read_files(self.uri, list_files(self.uri, self.manifest)))

    @functools.cached_property
    def _sources_of_takedowns(self) -> set[str]:
        return {record.source for record in self.taken_down}

    def query(self, text: str) -> Query:
        """The query for `text`, which is an id or SOURCE:RECORD."""
        text = audit_name(text)
        # A WARC record's id is in angle brackets, which users leave out because of the shell.
        ids = [text, f"<{text}>"] if text.startswith("urn:") else [text]
        name, _, number = text.rpartition(":")
        if not (name and number.isdecimal() and len(number) < 19):
            return Query(ids)
        if name not in self._named_sources:
            whole = audit_name(storage.absolute(name)) if storage.is_local(name) else name
            named = self._sources_where(lambda uri: uri == whole)
            self._named_sources[name] = named or self._sources_where(lambda uri: uri.endswith(f"/{name}"))
        return Query(ids, {(source, int(number)) for source in self._named_sources[name]})

    def _sources_where(self, matches: Callable[[str], bool]) -> list[str]:
        """The audit's names of the sources that match by that name, or by where they have moved.

        The source of a record that was taken down counts even after it has left the audit.
        """
        return [*filter(matches, self._sources_of_takedowns)] + [
            audit_name(source.name)
            for source in self.manifest.sources
            if matches(audit_name(source.name))
            or matches(audit_name(self.move.place_of(source.uri) if self.move else source.uri))
        ]

    def find(self, query: Query) -> Iterator[Row]:
        return itertools.chain(
            self.kept(query), self.removed(query), filter(query.matches_row, self.rejected())
        )

    def kept(self, query: Query) -> Iterator[Row]:
        for places, data in zip(self.manifest.beside_data(PLACES_SUFFIX), self.manifest.data, strict=True):
            yield from (row | {"fate": "kept", "path": data.path} for row in self.search(places, query))

    def removed(self, query: Query) -> Iterator[Row]:
        for entry in self.manifest.removed:
            yield from (row | {"fate": "removed", "path": entry.path} for row in self.search(entry, query))

    def rejected(self, entries: Iterable[FileEntry] | None = None) -> Iterator[Row]:
        for entry in self.manifest.rejected if entries is None else entries:
            with storage.open_read(storage.join(self.uri, entry.path)) as file:
                yield from (row | {"fate": "rejected", "path": entry.path} for row in map(json.loads, file))

    def cuts(self, row: Row) -> Iterator[Row]:
        """What steps cut out of a record's text."""
        for entry in self.manifest.cuts:
            yield from self.search(entry, Query(places={place_of_row(row)}))

    def with_urls(self, hashes: Collection[bytes]) -> Iterator[tuple[bytes, Row]]:
        """The published records whose URLs have these hashes. It reads all of the data."""
        columns = [column for path in self._url_fields for column in columns_of(path)]
        for n in range(len(self.manifest.data) if hashes else 0):
            urls = (self.url_of(record) for batch in self.batches(n, columns) for record in batch)
            found = {index: url for index, url in enumerate(urls) if url and url in hashes}
            yield from ((found[row["index"]], row) for row in self.kept_at(n, found))

    def url_of(self, record: dict[str, Any]) -> bytes | None:
        return next(filter(None, (url_hash(value_at(record, path)) for path in self._url_fields)), None)

    def kept_at(self, n: int, indexes: Collection[int]) -> Iterator[Row]:
        """The rows of the records with these indexes in data file n."""
        first, wanted = 0, np.array(sorted(indexes), np.int64)
        for table in self.tables(self.manifest.beside_data(PLACES_SUFFIX)[n]) if indexes else ():
            within = wanted[(wanted >= first) & (wanted < first + len(table))]
            for index, row in zip(within.tolist(), table.take(within - first).to_pylist(), strict=True):
                yield row | {"fate": "kept", "path": self.manifest.data[n].path, "index": index}
            first += len(table)

    def batches(self, n: int, columns: Sequence[str] | None = None) -> Iterator[list[Any]]:
        """The records of data file `n`, in batches. They have at least these columns."""
        uri, records = storage.join(self.uri, self.manifest.data[n].path), self.manifest.data[n].records
        if self.manifest.output_format == "parquet":
            return (batch.records for batch in TableReader(uri).read(0, records, _BATCH_BYTES, columns))
        places = storage.join(self.uri, self.manifest.beside_data(offsets.SUFFIX)[n].path)
        lines = offsets.IndexedLines(uri, places, records, self.manifest.output_format)
        return (batch for batch, _ in lines.read(0, records, _BATCH_BYTES))

    def tables(self, entry: FileEntry, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The row groups of a file of the audit."""
        return (read(columns) for read in self._row_groups(entry))

    def search(self, entry: FileEntry, query: Query) -> Iterator[Row]:
        passed = 0
        for read in self._row_groups(entry):
            # The other columns may hold long texts, and are read only where a record is found.
            if len(found := np.flatnonzero(query.matches(places := read(query.columns)))):
                rows = zip(read(None).take(found).to_pylist(), found.tolist(), strict=True)
                yield from (row | {"index": passed + n} for row, n in rows)
            passed += len(places)

    def _row_groups(self, entry: FileEntry) -> Iterator[Callable[[Sequence[str] | None], pa.Table]]:
        """For each row group, a function that reads some of its columns, or all."""
        with storage.open_read(storage.join(self.uri, entry.path)) as file:
            # An Arrow thread that still holds the Python file when the command ends would abort it.
            table = pq.ParquetFile(file, pre_buffer=False)
            for group in range(table.num_row_groups):
                yield functools.partial(table.read_row_group, group, use_threads=False)
