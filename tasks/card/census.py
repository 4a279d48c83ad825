"""The `card` stage: count a data file's records and tokens by source and language, and note its columns."""

import heapq
import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from ...infra import storage
from ...infra.formats.tables.reader import TableReader
from ...infra.output import token_files
from ...infra.output.folder import built_or_published
from ...infra.output.offsets import IndexedLines
from ...infra.shards import Extent, Job, Stage, cache_key
from .columns import Columns

LANGUAGE_FIELDS = ("language", "lang")
# These cannot clash with a record's language, since `language_of` ignores names in brackets.
UNKNOWN, OTHER = "(unknown)", "(other)"

_VERSION = 2  # Raise this when the same files would give another census.
_MOST_LANGUAGES = 2500
_LONGEST_LANGUAGE = 40
_AT_ONCE = 1 << 16
_MASK_BYTES = 1 << 20

Sums = list[int]  # Records, tokens, and tokens with loss.


@dataclass(frozen=True)
class DataFile:
    records: int
    format: str
    # For "data", and any of "offsets", "idx" and "mask": where it was built, and where it is published.
    places: dict[str, tuple[str, str]]
    fields: Sequence[str] | None  # The columns to read, or None for all.
    runs: Sequence[int]  # How many records each of its sources gave, in order. It is empty without tokens.

    def locate(self, kind: str) -> str:
        return built_or_published(*self.places[kind])


@dataclass
class Census:
    """The counts of one data file. They are stored compressed, because the driver holds all of them."""

    columns: Columns = field(default_factory=Columns)
    languages: dict[str, Sums] = field(default_factory=dict)
    runs: list[Sums] = field(default_factory=list)  # One for each of `DataFile.runs`.

    def dump(self) -> bytes:
        return zlib.compress(msgspec.json.encode(self))

    @classmethod
    def load(cls, stored: bytes) -> "Census":
        return msgspec.json.decode(zlib.decompress(stored), type=cls)


def census_extent(path: str, size: int, checksums: Sequence[str], file: DataFile) -> Extent:
    return Extent(cache_key(_VERSION, checksums, file.fields, list(file.runs)), path, 1, size, file)


def census_stage(extents: Sequence[Extent]) -> Stage[bytes]:
    """Its values are for `Census.load`."""
    return Stage("card", extents, _take_censuses, bytes, 1 << 20, large_values=True, keep_after_publish=True)


def add_languages(languages: dict[str, Sums], more: Mapping[str, Sums]) -> None:
    """Add `more` to `languages`. If there are too many names, those that sort last are counted as OTHER.

    Keeping the commonest instead would make the result depend on the order of the files.
    """
    for name, sums in more.items():
        _add(languages, name, sums)
    names = languages.keys() - {UNKNOWN, OTHER}
    for name in heapq.nlargest(max(0, len(names) - _MOST_LANGUAGES), names):
        _add(languages, OTHER, languages.pop(name))


def _add(languages: dict[str, Sums], name: str, sums: Sums) -> None:
    languages[name] = [a + b for a, b in zip(languages.get(name, (0, 0, 0)), sums, strict=True)]


def _take_censuses(job: Job) -> list[bytes]:
    return [_census(span.extent.payload, job).dump() for span in job.spans]


def _census(file: DataFile, job: Job) -> Census:
    census, measures, first = Census(), _measures(file), 0
    ends, by_run = np.cumsum(file.runs), np.zeros((len(file.runs), 3), np.int64)
    for records, size in _batches(file, job.batch_bytes):
        count = len(records)
        rows = np.zeros((count, 3), np.int64)  # The `Sums` of each record.
        rows[:, 0] = 1
        if file.runs:
            rows[:, 1:] = np.fromiter(measures, (np.int64, 2), count)
            np.add.at(by_run, np.searchsorted(ends, np.arange(first, first + count), "right"), rows)
        numbers: dict[str, int] = {}
        which = [numbers.setdefault(language_of(record), len(numbers)) for record in records]
        by_language = np.zeros((len(numbers), 3), np.int64)
        np.add.at(by_language, which, rows)
        add_languages(census.languages, dict(zip(numbers, by_language.tolist(), strict=True)))
        census.columns.add(records)
        first += count
        records.clear()  # The reader still refers to the list, which would keep this batch in memory.
        job.progress(size)
    census.runs = by_run.tolist()
    return census


def _batches(file: DataFile, batch_bytes: int) -> Iterator[tuple[list[Any], int]]:
    uri = file.locate("data")
    if "offsets" in file.places:
        lines = IndexedLines(uri, file.locate("offsets"), file.records, file.format, read_once=True)
        return lines.read(0, file.records, batch_bytes)
    if file.fields:
        return ((b.records, b.size) for b in TableReader(uri).read(0, file.records, batch_bytes, file.fields))
    return (([{}] * min(_AT_ONCE, file.records - n), 0) for n in range(0, file.records, _AT_ONCE))


def language_of(record: dict[str, Any]) -> str:
    for name in LANGUAGE_FIELDS:
        value = record.get(name)
        if not isinstance(value, str):
            continue
        if 0 < len(value) <= _LONGEST_LANGUAGE and value.isprintable() and not value.startswith("("):
            return value
    return UNKNOWN


def _measures(file: DataFile) -> Iterator[tuple[int, int]]:
    """Each record's tokens, and how many of them have loss. Without a mask, that is 0."""
    mask = file.locate("mask") if "mask" in file.places else None
    start = 0
    for lengths in token_files.read_lengths(file.locate("idx"), file.records):
        borders = start + np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        losses = np.diff(_ones_before(mask, borders)).tolist() if mask else itertools.repeat(0)
        yield from zip(lengths.tolist(), losses, strict=False)
        start = int(borders[-1])


def _ones_before(mask: str, borders: np.ndarray) -> np.ndarray:
    """For each of these ascending places in a mask, how many ones lie between the first and it."""
    counts, end = np.zeros(len(borders), np.int64), int(borders[-1])
    for start in range(int(borders[0]), end, _MASK_BYTES):
        block = storage.read_ranges(mask, [start], [min(start + _MASK_BYTES, end)])[0]
        counts += np.searchsorted(np.flatnonzero(np.frombuffer(block, np.uint8)), borders - start)
    return counts
