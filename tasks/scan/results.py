"""What the scan leaves for later stages.

Each shard writes a `RECORD` row for each record to the file `records`. The rows point into the files `ids`
and `notes`. A note says why a record was rejected or removed, or holds the edits of one that was kept.
"""

import enum
from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh32_intdigest

from ...infra.formats.doubts import OF_REJECTION

# Beside notes, a shard writes the names of its sources to this file, so that a takedown can find their texts.
SOURCE_NAMES = "sources"


class Fate(enum.IntEnum):
    KEPT = 0
    REJECTED = 1
    REMOVED = 2


RECORD = np.dtype(
    [
        ("start", "<i8"),  # Its place in the source, in bytes or rows.
        ("stop", "<i8"),
        ("number", "<i8"),  # Its line or row, counted from the start of its span.
        ("ids_start", "<i8"),
        ("notes_start", "<i8"),
        ("ids_size", "<u4"),
        ("notes_size", "<u4"),
        ("characters", "<u4"),  # The length of its text, as it was read.
        ("cause", "<u4"),  # A hash of the step and the reason, or if it was kept, `Record.changed_by`.
        ("has_id", "?"),
        ("fate", "u1"),
        ("split", "u1"),  # 0, or for an archived record that has a split, its place in SPLITS plus one.
    ]
)


@dataclass
class StepCounts:
    seconds: float = 0
    tally: dict[str, int] = field(default_factory=dict)
    constants: dict[str, int] = field(default_factory=dict)  # What `RecordStep.load` returned.
    found: dict[str, bool] = field(default_factory=dict)  # Whether any record had each field that it reads.

    def add(self, other: "StepCounts") -> None:
        self.seconds += other.seconds
        self.constants |= other.constants
        self.tally |= {name: self.tally.get(name, 0) + count for name, count in other.tally.items()}
        self.found |= {path: found or self.found.get(path, False) for path, found in other.found.items()}


@dataclass
class Scanned:
    """The scan's account of one span."""

    first_row: int  # Where its rows start in the shard's files.
    reject_reason: str | None  # Set if the span is a record that was rejected for killing workers.
    steps: dict[str, StepCounts]
    records: int = 0
    lines: int = 0  # Blank ones included.
    size: int = 0  # The bytes that it read, unpacked.
    rejected: int = 0
    first_rejected: tuple[int, str] | None = None  # Its line and the reason.
    doubts: dict[str, str] = field(default_factory=dict)  # Signs that its source was misread, by kind.
    late_prose: list[str] = field(default_factory=list)  # See `TextFields.add_late_prose`.
    takedowns: str | None = None  # The key of the takedowns that its records were checked against.
    taken_down: int = 0  # A sum of hashes of the places of the records that they removed.
    # The rest is for Parquet output; `schema.py` explains it.
    schema: str | None = None
    edited_schema: str | None = None
    fits: dict[str, bool] = field(default_factory=dict)

    def note_takedown(self, start: int) -> None:
        self.taken_down += 1 + xxh32_intdigest(str(start).encode())

    def note_rejection(self, line: int, reason: str) -> None:
        self.rejected += 1
        self.first_rejected = self.first_rejected or (line, reason)
        if kind := OF_REJECTION.get(reason):
            self.doubts[kind] = ""
