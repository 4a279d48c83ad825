"""All scanned records as one sequence in input order, whatever shards they were scanned in."""

import enum
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...infra import storage
from ...infra.formats.ranges import Reader
from ...infra.shards import SpanResult, cache_key
from ...infra.storage.arrays import Column, Rows, gather, groups
from ..read.sources import Source
from ..records.edits import load_edits, splice
from ..step import MatchStep
from ..steps.semantic.vectors import VECTORS, row_type


class Fate(enum.IntEnum):
    """What the scan made of a record."""

    ALIVE = 0
    REJECTED = 1
    REMOVED = 2


RECORD = np.dtype(
    [
        ("start", "<i8"),  # its place in the source, in bytes or rows
        ("stop", "<i8"),
        ("number", "<i8"),  # its line or row, counted from the start of its span
        ("ids_start", "<i8"),
        ("notes_start", "<i8"),  # why it was rejected or removed; of a living record, what steps changed
        ("ids_size", "<u4"),
        ("notes_size", "<u4"),
        ("characters", "<u4"),  # of its text, as it was read
        ("cause", "<u4"),  # a hash of the step and the reason, if it is not alive
        ("has_id", "?"),
        ("fate", "u1"),
    ]
)


@dataclass
class _Tally:
    records: int = 0
    lines: int = 0
    given_up: list[tuple[int, str]] = field(default_factory=list)


class Corpus:
    """A record is known by its index in this sequence. Nothing here grows with the number of records."""

    def __init__(self, sources: Sequence[Source], pieces: Sequence[SpanResult]) -> None:
        """`pieces` are the scan's results, in order."""
        self.sources = sources
        self.rejected = 0
        self.first_rejected: str | None = None
        self.seconds: Counter[str] = Counter()
        self.tallies: dict[str, dict[str, int]] = {}  # by step
        counted: dict[str, Counter[str]] = defaultdict(Counter)
        self._parts: list[Rows] = []
        places = []
        position = {source.uri: n for n, source in enumerate(sources)}
        tallies = [_Tally() for _ in sources]
        scan_keys = [""] * len(sources)
        for piece in pieces:
            facts, n = piece.facts, position[piece.span.extent.payload.uri]
            tally, scan_keys[n] = tallies[n], piece.span.extent.key
            self._parts.append(Rows(piece.folder, facts["first_row"], facts["records"]))
            places.append((n, tally.lines))
            if facts["given_up"]:
                tally.given_up.append((tally.records, facts["given_up"]))
            if facts["rejected"] and not self.rejected:
                line, reason = facts["first_rejected"]
                self.first_rejected = f"{sources[n].uri}:{tally.lines + line + 1} ({reason})"
            tally.records += facts["records"]
            tally.lines += facts["lines"]
            self.rejected += facts["rejected"]
            self.seconds.update(facts["seconds"])
            self.tallies |= facts["summaries"]
            for step, counts in facts["tallies"].items():
                counted[step].update(counts)
        for step, total in counted.items():
            self.tallies[step] = self.tallies.get(step, {}) | dict(sorted(total.items()))
        self._part_bounds = np.cumsum([0, *(part.count for part in self._parts)])
        self._part_places = np.array(places, np.int64).reshape(-1, 2)
        self.bounds = np.cumsum([0, *(tally.records for tally in tallies)])  # each source's first record
        self.source_keys = [
            cache_key(key, tally.given_up) for key, tally in zip(scan_keys, tallies, strict=True)
        ]
        self.key = cache_key(self.source_keys)
        self.records = self._column("records", RECORD)

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def signatures(self, step: MatchStep) -> Column:
        return self._column(step.name, np.dtype(("<u2", (step.lanes,))))

    def vectors(self, width: int) -> Column:
        return self._column(VECTORS, row_type(width))

    def source_of(self, records: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds, records, "right") - 1

    def identify(self, records: np.ndarray, rows: np.ndarray) -> pa.Table:
        """The id, source and record number of records, which are ascending, from their `RECORD` rows."""
        source, lines_before = self._part_places[self._part_of(records)].T
        used, which = np.unique(source, return_inverse=True)
        names = [self.sources[n].uri.encode(errors="backslashreplace") for n in used]
        uris = pa.array(names, pa.string()).take(which)
        numbers = pa.array(lines_before + rows["number"] + 1)
        ids = pa.chunked_array(self._blobs("ids", records, rows), pa.large_binary()).cast(pa.string())
        if not rows["has_id"].all():
            places = pc.binary_join_element_wise(uris, numbers.cast(pa.string()), ":")
            ids = pc.if_else(pa.array(rows["has_id"]), ids, places)
        return pa.table({"id": ids, "source": uris, "record": numbers})

    def notes(self, records: np.ndarray, rows: np.ndarray) -> list[dict[str, Any]]:
        """Why the scan rejected or removed these records."""
        return [
            json.loads(note) for blobs in self._blobs("notes", records, rows) for note in blobs.to_pylist()
        ]

    def fetch(
        self, reader: Reader, records: np.ndarray, rows: np.ndarray, batch_bytes: int
    ) -> Iterator[bytes | pa.RecordBatch]:
        """These records of one source, as the scan left them."""
        chunks = reader.fetch(rows["start"], rows["stop"], batch_bytes)
        edited = (rows["notes_size"] > 0) & (rows["fate"] == Fate.ALIVE)
        return self._edited(chunks, records, rows, edited) if edited.any() else chunks

    def _edited(
        self,
        chunks: Iterator[bytes | pa.RecordBatch],
        records: np.ndarray,
        rows: np.ndarray,
        edited: np.ndarray,
    ) -> Iterator[bytes | pa.RecordBatch]:
        first = 0
        for chunk in chunks:
            count = chunk.count(b"\n") if isinstance(chunk, bytes) else chunk.num_rows
            if len(within := np.flatnonzero(edited[first : first + count])):
                blobs = self._blobs("notes", records[first + within], rows[first + within])
                edits = (load_edits(memoryview(blob.as_buffer())) for array in blobs for blob in array)
                chunk = splice(chunk, dict(zip(within.tolist(), edits, strict=True)))
            first += count
            yield chunk

    def _blobs(self, file: str, records: np.ndarray, rows: np.ndarray) -> Iterator[pa.Array]:
        for part, place in groups(self._part_of(records)):
            starts = rows[f"{file}_start"][place]
            yield gather(
                storage.join(self._parts[part].uri, file), starts, starts + rows[f"{file}_size"][place]
            )

    def _part_of(self, records: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._part_bounds, records, "right") - 1

    def _column(self, file: str, dtype: np.dtype) -> Column:
        return Column(
            dtype, [Rows(storage.join(part.uri, file), part.first, part.count) for part in self._parts]
        )
