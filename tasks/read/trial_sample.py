"""A small sample of a source, for a trial."""

import itertools
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...infra.formats.doubts import Doubts
from ...infra.formats.ranges import Reader
from ...infra.sizes import MB
from .sample import peek
from .sources import LARGEST_STREAM, Source, copy_size

_LARGEST_RECORD = 4 * MB
_MIN_RECORDS = 8
_BYTES_PER_PLACE = 32 << 10
# Each place in a table costs decoding its row group up to there.
_PLACES_IN_LINES, _PLACES_IN_TABLES = 256, 8


@dataclass(frozen=True)
class Sample:
    uri: str  # The source's address.
    format_name: str  # The source's format.
    file: Path | None  # It holds the sampled records. None if no record could be read.
    rejected: int  # How many records were sampled but could not be read.
    weight: float  # How many of the source's records each sampled one stands for.
    from_head: bool  # Whether only the start of the source was looked at.
    unpacked: int  # The bytes of the copy that a run makes, if it needs one.
    unpacking: float  # The seconds that a run takes to decode the source, unless it is seekable.
    doubts: Doubts  # The doubts that came up beyond the source's first bytes.


def draw(source: Source, stem: Path, size: int, reach: int) -> Sample:
    """About `size` bytes from evenly spaced places, or from the first `reach` stored bytes of a stream."""
    source = replace(source, options=source.options_up_to(_LARGEST_RECORD))
    started, tabular = time.process_time(), source.format.tabular
    with peek(source, reach) as opened:
        reader, seconds = opened.reader, (time.process_time() - started) / opened.share
        length, total = reader.extent()
        places = min(_PLACES_IN_TABLES if tabular else _PLACES_IN_LINES, math.ceil(size / _BYTES_PER_PLACE))
        span = math.ceil(length * min(1, size / (total or 1)) / places)
        while True:  # Read `span` bytes or rows at each place, and widen that until there are enough records.
            ranges = [(length * n // places, length * (n + 1) // places) for n in range(places)]
            ranges = [(start, min(stop, start + span)) for start, stop in ranges if start < stop]
            covered = sum(stop - start for start, stop in ranges)
            starts, stops, rejected = _readable_records(reader, ranges)
            if covered == length or len(starts) >= _MIN_RECORDS:
                break
            span *= 4
            if span * places * total > length * max(16 * size, 4 * MB):  # That would read far too many bytes.
                break
        file = Path(f"{stem}.{'parquet' if tabular else 'jsonl'}") if len(starts) else None
        if file:
            _store(file, reader.fetch(starts, stops, MB), tabular)
    whole = int(total / opened.share)
    is_copied = source.is_copied or (source.format.is_stream and whole > source.stream_limit(LARGEST_STREAM))
    unpacked = copy_size(source, whole) if is_copied else 0
    # A source is decoded once for its copy, or else by the scan and again by `write`.
    unpacking = 0.0 if source.format.direct else seconds * (1 if is_copied or source.holds_pages else 2)
    weight = length / (covered or 1) / opened.share
    doubts = {
        kind: detail for kind, detail in opened.doubts.items() if kind not in dict(source.format.doubts)
    }
    return Sample(
        source.uri, source.format.name, file, rejected, weight, opened.share < 1, unpacked, unpacking, doubts
    )


def _readable_records(reader: Reader, ranges: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray, int]:
    """Where the readable records of these ranges start and stop, and how many others there are."""
    starts, stops, rejected = [], [], 0
    for batch in (batch for start, stop in ranges for batch in reader.read(start, stop, MB)):
        readable = np.array([isinstance(record, dict) for record in batch.records], bool)
        starts += batch.starts[readable].tolist()
        stops += batch.stops[readable].tolist()
        rejected += int((~readable).sum())
    return np.array(starts, np.int64), np.array(stops, np.int64), rejected


def _store(file: Path, chunks: Iterator[bytes | pa.RecordBatch], tabular: bool) -> None:
    if not tabular:
        with file.open("wb") as sink:
            sink.writelines(chunks)
        return
    first: pa.RecordBatch = next(chunks)
    with pq.ParquetWriter(os.fspath(file), first.schema) as writer:
        for batch in itertools.chain([first], chunks):
            writer.write_batch(batch)
