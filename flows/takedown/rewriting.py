"""Writing the parts of an output anew without some records. Each file is streamed, a block at a time."""

import functools
import itertools
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...infra import storage
from ...infra.errors import ShardwiseError
from ...infra.formats import streams
from ...infra.formats.tables.reader import TableReader
from ...infra.key_index import KeyIndex
from ...infra.output import run_log, takedowns, token_files
from ...infra.output.audit import PLACES_SUFFIX, REMOVED, rejected_lines
from ...infra.output.folder import Place, place_of, published_name, token_files_checksum
from ...infra.output.manifest import FileEntry
from ...infra.output.writers import Chunk
from ...infra.shards import Job
from ...tasks.write.parts import Parts
from ..audit import Audit, Query, RecordPlace, Row, audit_name, place_of_row

_BLOCK = 1 << 20
_REJECTED_AT_ONCE = 1000


class PartRewriter:
    """Writes new files for the parts that hold `rows`. A part is the files of one shard of `write`.

    The new files are built in `folder`, and are named after the same places in the input as the old ones.
    """

    def __init__(self, audit: Audit, rows: Mapping[RecordPlace, Row], folder: str) -> None:
        self._audit, self._manifest, self._rows, self._folder = audit, audit.manifest, rows, folder
        self._taken_down, self._twins = Query(places=rows), Query(places=rows, prefix="twin_")
        self._sources = KeyIndex.of(audit_name(source.name) for source in audit.manifest.sources)
        self._numbers = {entry.path: n for n, entry in enumerate(audit.manifest.data)}
        self.outdated: set[str] = set()  # The paths of the files that are replaced.
        self.new: list[FileEntry] = []
        self.built: dict[str, str] = {}  # Where each new file was built, by its path in the output.
        # How many tokens each dropped record had, and how many of those the loss covered.
        self.tokens: dict[RecordPlace, tuple[int, int]] = {}
        # The other records that had lines cut as repeats of the lines of these.
        self.sharing: set[RecordPlace] = set()

    def write(self) -> None:
        by_part: dict[Place, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in self._rows.values():
            by_part[_part_of(row["path"])][row["path"]].append(row)
        removed = {_part_of(entry.path): entry for entry in self._manifest.removed}
        rejected = {entry.path: entry for entry in self._manifest.rejected}
        for part, by_file in by_part.items():
            for path, rows in by_file.items():
                if path in rejected:
                    self._write_rejected(rejected[path])
                elif path in self._numbers:
                    self._write_kept(self._numbers[path], sorted(rows, key=lambda row: row["index"]))
            self._write_removed(part, removed.get(part), itertools.chain.from_iterable(by_file.values()))
        for entry in self._manifest.cuts:
            if any(any(self._audit.search(entry, query)) for query in (self._taken_down, self._twins)):
                self._write_cuts(entry)

    def _write_kept(self, n: int, rows: Sequence[Row]) -> None:
        entry, dropped = self._manifest.data[n], np.array([row["index"] for row in rows])
        beside = self._beside[place_of(entry.path)]
        uris = {_suffix(file): self._mark_replaced(file) for file in beside}
        uri, is_kept = self._mark_replaced(entry), np.ones(entry.records, bool)
        is_kept[dropped] = False
        table = TableReader(uri) if self._manifest.output_format == "parquet" else None
        job = self._new_job()
        schema = table.table.schema if table else None
        with Parts(job, place_of(entry.path), self._manifest.output_format, schema) as parts:  # type: ignore[arg-type]
            for chunk, count in _kept_rows(table, is_kept) if table else _kept_lines(uri, is_kept):
                parts.write("data", chunk, count, entry.split)
            places = next(file for file in beside if _suffix(file) == PLACES_SUFFIX)
            for found in self._audit.tables(places):
                if len(left := found.filter(~self._taken_down.matches(found))):
                    parts.write("index", left, len(left), entry.split)
        if "bin" in uris:
            self._write_tokens(job, entry, uris, rows, is_kept)
        if any(file.records != entry.records - len(rows) for file in job.files.values()):
            raise AssertionError(f"the files that replace {entry.path} have the wrong number of records")
        self._finish(job)

    def _write_tokens(
        self, job: Job, entry: FileEntry, uris: Mapping[str, str], rows: Sequence[Row], is_kept: np.ndarray
    ) -> None:
        """Copy the token ids of the records that stay, which needs no tokenizer."""
        assert self._manifest.tokenizer
        dtype = self._manifest.tokenizer.dtype
        lengths = token_files.read_length_range(uris["idx"], 0, entry.records)
        ends = np.cumsum(lengths, dtype=np.int64)
        stops, starts = ends[~is_kept].tolist(), (ends - lengths)[~is_kept].tolist()
        for row, start, stop in zip(rows, starts, stops, strict=True):
            masks = _blocks(uris["mask"], start, stop) if "mask" in uris else ()
            self.tokens[place_of_row(row)] = stop - start, sum(block.count(1) for block in masks)
        if not (records := int(is_kept.sum())):
            return
        checksums = {}
        for suffix in (suffix for suffix in ("bin", "idx", "mask") if suffix in uris):
            with job.create(suffix, durable=True) as sink:
                if suffix == "idx":
                    token_files.write_index(sink, dtype, records, lambda: [lengths[is_kept]], "megatron")
                else:
                    width = (token_files.stored(dtype) if suffix == "bin" else token_files.MASK).itemsize
                    for start, stop in zip([0, *stops], [*starts, int(ends[-1])], strict=True):
                        sink.writelines(_blocks(uris[suffix], start * width, stop * width))
            checksums[suffix] = sink.checksum
        for suffix in checksums:
            name = published_name(place_of(entry.path), token_files_checksum(checksums.values()), suffix)
            job.files[suffix] = replace(job.files[suffix], published=f"tokens/{name}", records=records)

    def _write_removed(self, part: Place, entry: FileEntry | None, rows: Iterable[Row]) -> None:
        """Merge the takedown's rows into the part's file in `removed/`, in input order."""
        verdict = {"step": takedowns.STEP, "reason": takedowns.REASON}
        new = [{name: row[name] for name in ("id", "source", "record")} | verdict for row in rows]
        waiting = self._in_input_order(pa.Table.from_pylist(new, REMOVED))
        if entry:
            self._mark_replaced(entry)
        with self._parts(job := self._new_job(), part) as parts:
            for table in self._audit.tables(entry) if entry else ():
                due = int(np.searchsorted(self._ranks(waiting), self._ranks(table[-1:])[0], "right"))
                merged = pa.concat_tables([table.filter(~self._taken_down.matches(table)), waiting[:due]])
                parts.write("removed", self._in_input_order(merged), len(merged))
                waiting = waiting[due:]
            parts.write("removed", waiting, len(waiting))
        self._finish(job)

    def _write_rejected(self, entry: FileEntry) -> None:
        self._mark_replaced(entry)
        rows = (row for row in self._audit.rejected([entry]) if place_of_row(row) not in self._rows)
        with self._parts(job := self._new_job(), _part_of(entry.path)) as parts:
            while some := list(itertools.islice(rows, _REJECTED_AT_ONCE)):
                parts.write("rejected", rejected_lines(some), len(some))
        self._finish(job)

    def _write_cuts(self, entry: FileEntry) -> None:
        """Drop the cuts of the records that go. Cuts that repeat their lines stay, but without the text."""
        self._mark_replaced(entry)
        with self._parts(job := self._new_job(), _part_of(entry.path)) as parts:
            for table in self._audit.tables(entry):
                if len(table := table.filter(~self._taken_down.matches(table))):
                    repeats = self._twins.matches(table)
                    self.sharing.update(map(place_of_row, table.filter(repeats).to_pylist()))
                    texts = pc.if_else(pa.array(repeats), "", table["text"])
                    table = table.set_column(table.schema.get_field_index("text"), "text", texts)
                    parts.write("cuts", table, len(table))
        self._finish(job)

    @functools.cached_property
    def _beside(self) -> dict[Place, list[FileEntry]]:
        """The files in `index/` and `tokens/` that describe each data file."""
        found = defaultdict(list)
        for entry in (*self._manifest.index, *self._manifest.tokens):
            found[place_of(entry.path)].append(entry)
        return found

    def _ranks(self, table: pa.Table) -> np.ndarray:
        """Each row's position in the input, as the numbers of its source and its record."""
        ranks = np.empty(len(table), [("source", "<i8"), ("record", "<i8")])
        names = table["source"].combine_chunks().dictionary_encode()
        ranks["source"] = self._sources.find(names.dictionary.to_pylist())[names.indices.to_numpy()]
        ranks["record"] = table["record"].to_numpy()
        return ranks

    def _in_input_order(self, table: pa.Table) -> pa.Table:
        ranks = self._ranks(table)
        return table.take(np.lexsort((ranks["record"], ranks["source"])))

    def _mark_replaced(self, entry: FileEntry) -> str:
        """Note that a file is replaced, and return its address.

        The file must be intact, or its damage would be copied into a file with a valid checksum.
        """
        self.outdated.add(entry.path)
        require_intact(self._audit.uri, entry)
        return storage.join(self._audit.uri, entry.path)

    def _new_job(self) -> Job:
        return Job([], _BLOCK, storage.join(self._folder, uuid.uuid4().hex))

    def _parts(self, job: Job, part: Place) -> Parts:
        """A writer for files of the audit, which do not depend on the format of the data."""
        return Parts(job, part, "jsonl", None)

    def _finish(self, job: Job) -> None:
        for name, file in job.files.items():
            assert file.published
            self.built[file.published] = storage.join(job.folder, name)
            self.new.append(
                FileEntry(
                    path=file.published,
                    records=file.records,
                    size=file.size,
                    checksum=file.checksum,
                    split=place_of(file.published).split,
                )
            )


def require_intact(output: str, entry: FileEntry) -> None:
    if not run_log.is_intact(output, entry):
        uri = storage.join(output, entry.path)
        raise ShardwiseError(
            f"{uri} is missing or damaged, so nothing was taken down. Run the command that made the output "
            "again, which rebuilds the file, and then repeat this one."
        )


def _part_of(path: str) -> Place:
    return place_of(path)._replace(split=None)


def _suffix(entry: FileEntry) -> str:
    return storage.name_of(entry.path).partition(".")[2]


def _kept_rows(table: TableReader, is_kept: np.ndarray) -> Iterator[tuple[Chunk, int]]:
    rows = np.flatnonzero(is_kept)
    return ((batch, len(batch)) for batch in table.fetch(rows, rows + 1, _BLOCK))


def _kept_lines(uri: str, is_kept: np.ndarray) -> Iterator[tuple[Chunk, int]]:
    layers = [layer] if (layer := streams.compression_of(streams.read_head(uri, [], 8))) else []
    file, first = streams.as_file(streams.read_blocks(uri, layers)), 0
    while lines := file.readlines(_BLOCK):
        if kept := list(itertools.compress(lines, is_kept[first : first + len(lines)])):
            yield b"".join(kept), len(kept)
        first += len(lines)


def _blocks(uri: str, start: int, stop: int) -> Iterator[bytes]:
    for at in range(start, stop, 8 * _BLOCK):
        yield storage.read_ranges(uri, [at], [min(at + 8 * _BLOCK, stop)])[0]
