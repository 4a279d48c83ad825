"""Comparing old data files with those that replace them, record by record and in bounded memory.

`changes-hash` gives each record two hashes: one of its identity, and one of its identity and content.
An old record counts -1 for both, and a new one +1. `changes-count` adds those up in the order of the hashes.
An identity that is left over was added or dropped. Any further content that is left over was changed.
"""

import enum
import functools
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import xxhash

from ...infra import storage
from ...infra.formats import streams
from ...infra.formats.json import codec as json_codec
from ...infra.formats.json.turn_lists import decode_record
from ...infra.formats.tables.reader import TableReader
from ...infra.key_index import MISSING, KeyIndex
from ...infra.output.folder import built_or_published
from ...infra.output.manifest import SPLITS, FileEntry
from ...infra.shards import Extent, Job, Stage, cache_key
from ..sort.merging import for_readers
from ..sort.pieces import Piece
from ..sort.runs import SortedRows, SortingWriter
from ..step import RunContext

_RECORDS_AT_ONCE = 1 << 14
_ROW = np.dtype([("key", "<u8"), ("hash", "<u8"), ("with_content", "?"), ("net", "<i4")])
_COMPRESSION = {"jsonl.gz": ["gzip"], "jsonl.zst": ["zstd"]}


class KnownBy(enum.IntEnum):
    """What makes two published records of one source the same record."""

    NOTHING = 0  # The source is not compared.
    PLACE = 1
    ID = 2  # A record without an id goes by its content.
    CONTENT = 3


@dataclass(frozen=True)
class DataFile:
    data: FileEntry
    places: FileEntry
    format: str
    sign: int  # It is -1 for an old file, and +1 for a new one.
    built: dict[str, str]  # By path, where each of the two lies if it is not published yet.
    is_suspect: bool  # Something may have written to it since it was published.

    def locate(self, entry: FileEntry, output: str) -> str:
        published = storage.join(output, entry.path)
        return built_or_published(self.built.get(entry.path, published), published)


@dataclass(frozen=True)
class Comparison:
    output: str
    names: KeyIndex  # Those of the sources, as the audit spells them.
    known_by: np.ndarray
    # Each source's first key, and then the end. A source has about a key for each record, so that a range
    # of keys is an even share of the work, and concerns few sources.
    bounds: np.ndarray
    by_value: bool  # Records are compared by their fields' values, and not as lines of bytes.


def count_changes(
    comparison: Comparison, files: Sequence[DataFile], context: RunContext
) -> np.ndarray | None:
    """For each source, the records added, dropped and changed. It is None if an old file is damaged."""
    arrays = hashlib.sha256(comparison.known_by.tobytes() + comparison.bounds.tobytes()).hexdigest()
    key = cache_key(arrays, comparison.by_value, [[f.data.path, f.places.path, f.sign] for f in files])
    extents = [Extent(cache_key(key, n), f.data.path, 1, f.data.size, f) for n, f in enumerate(files)]
    batch_bytes = context.budget.array_bytes // 4
    work = functools.partial(_hash, comparison)
    hashed = context.run(Stage("changes-hash", extents, work, _Hashed, batch_bytes))
    if any(result.value.is_damaged for result in hashed):
        return None

    counts = np.zeros((len(comparison.known_by), 3), np.int64)
    if len(rows := SortedRows.of(_ROW, hashed, lambda value: value.pieces)):
        rows = for_readers(rows, "changes-merge", context.budget.shard_bytes(rows.size), context)
        extent = Extent(cache_key(key), "hashes", int(comparison.bounds[-1]), rows.size)
        count = functools.partial(_count, rows, comparison.bounds)
        for result in context.run(Stage("changes-count", [extent], count, list[list[int]], batch_bytes // 4)):
            for source, *found in result.value:
                counts[source] += found
    return counts


@dataclass(frozen=True)
class _Hashed:
    pieces: list[Piece]
    is_damaged: bool = False


def _hash(comparison: Comparison, job: Job) -> list[_Hashed]:
    def hashed(n: int, file: DataFile) -> _Hashed:
        entries = file.data, file.places
        uris = [file.locate(entry, comparison.output) for entry in entries]
        if file.is_suspect and not all(
            storage.info(uri) and storage.checksum(uri, job.progress) == entry.checksum
            for uri, entry in zip(uris, entries, strict=True)
        ):
            return _Hashed([], is_damaged=True)
        split = (file.data.split or SPLITS[0]).encode()
        contents = (
            split + xxhash.xxh3_128_digest(content)
            for content in _contents(uris[0], file, comparison.by_value, job)
        )
        with SortingWriter(job, f"hashes-{n}", job.batch_bytes) as writer:
            for places in _places(uris[1]):
                some = list(itertools.islice(contents, len(places["id"])))
                writer.write(_rows(comparison, places, some, file.sign))
                job.progress(0)
        return _Hashed(writer.pieces)

    return [hashed(n, span.extent.payload) for n, span in enumerate(job.spans)]


def _places(uri: str) -> Iterator[dict[str, list[Any]]]:
    with storage.open_read(uri) as file:
        for batch in pq.ParquetFile(file, pre_buffer=False).iter_batches(_RECORDS_AT_ONCE, use_threads=False):
            yield batch.to_pydict()


def _contents(uri: str, file: DataFile, by_value: bool, job: Job) -> Iterator[bytes]:
    if file.format != "parquet":
        lines = streams.as_file(streams.read_blocks(uri, _COMPRESSION.get(file.format, []), job.progress))
        yield from (_spelled(decode_record(line)) for line in lines) if by_value else lines
        return
    for batch in TableReader(uri).read(0, file.data.records, min(job.batch_bytes, streams.BLOCK)):
        yield from map(_spelled, batch.records)
        job.progress(0)


def _spelled(record: Any) -> bytes:
    return json_codec.encode(_plain(record)).encode()


def _plain(value: Any) -> Any:
    """The value without what a Parquet schema decides: null fields, the fields' order, and 1.0 for 1."""
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value) if value[key] is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _rows(
    comparison: Comparison, places: dict[str, list[Any]], contents: list[bytes], sign: int
) -> np.ndarray:
    """The `_ROW` rows of some records: one for each identity, and one for each identity with its content."""
    sources = comparison.names.find(places["source"])
    if (sources == MISSING).any():
        raise AssertionError("a published record is from a source that the manifest does not list")
    known_by, digests = comparison.known_by[sources], bytearray()
    records = zip(known_by.tolist(), places["id"], places["source"], places["record"], contents, strict=True)
    for by, id, source, number, content in records:
        if by == KnownBy.PLACE:
            identity = b"place %d" % number
        elif by == KnownBy.ID and id != f"{source}:{number}":
            identity = b"id " + id.encode()
        else:
            identity = b"content " + content[-16:]
        digest = xxhash.xxh3_128_digest(identity)
        digests += digest
        digests += xxhash.xxh3_128_digest(digest + content)

    halves, sources = np.frombuffer(digests, "<u8").reshape(-1, 2), sources.repeat(2)
    first, beyond = (comparison.bounds[at].astype(np.uint64) for at in (sources, sources + 1))
    rows = np.empty(len(halves), _ROW)
    rows["key"], rows["hash"] = first + halves[:, 0] % (beyond - first), halves[:, 1]
    rows["with_content"], rows["net"] = np.arange(len(rows)) % 2, sign
    # Adding up now keeps a key small where very many records have one id.
    return _added_up(rows.compress(known_by.repeat(2) != KnownBy.NOTHING))


def _added_up(rows: np.ndarray) -> np.ndarray:
    """One row for each hash."""
    if not len(rows):
        return rows
    rows = rows.take(np.lexsort((rows["hash"], rows["key"])))
    is_first = (rows["key"][1:] != rows["key"][:-1]) | (rows["hash"][1:] != rows["hash"][:-1])
    firsts = np.flatnonzero(np.concatenate([[True], is_first]))
    summed = rows.take(firsts)
    summed["net"] = np.add.reduceat(rows["net"], firsts)
    return summed


def _count(rows: SortedRows, bounds: np.ndarray, job: Job) -> list[list[list[int]]]:
    """For each source that has any in this range: its number, and its records added, dropped and changed."""
    (span,) = job.spans
    counts = np.zeros((len(bounds) - 1, 3), np.int64)
    for batch in rows.unsorted_batches(span.start, span.stop, job.batch_bytes, whole_keys=True):
        left = _added_up(batch)
        left = left.compress(left["net"] != 0)
        gained, lost, of_identity = left["net"].clip(min=0), (-left["net"]).clip(min=0), ~left["with_content"]
        # An added record is left over by both of its hashes, and a changed one only by the second.
        found = [gained * of_identity, lost * of_identity, np.where(of_identity, -gained, gained)]
        sources = np.searchsorted(bounds, left["key"].astype(np.int64), "right") - 1
        np.add.at(counts, sources, np.column_stack(found))
        job.progress(batch.nbytes)
    return [[[int(n), *counts[n].tolist()] for n in np.flatnonzero(counts.any(axis=1))]]
