"""Reading a source by range: of bytes in JSON Lines, of rows in a table."""

from collections.abc import Collection, Iterator
from typing import Protocol

import pyarrow as pa

from .batch import Batch, Places
from .json.lines import LineReader
from .options import ReadOptions
from .tables.reader import TableReader


class Reader(Protocol):
    def extent(self) -> tuple[int, int]:
        """The length in units (bytes or rows), and about how many bytes that is in memory."""

    def read(
        self, start: int, stop: int, batch_bytes: int, fields: Collection[str] | None = None
    ) -> Iterator[Batch]:
        """The records that the range owns, in one batch or more. Fields beyond `fields` may be left out."""

    def read_unparsed(self, start: int, stop: int, reason: str) -> Iterator[Batch]:
        """Like `read`, but every record is rejected for `reason`, and none is held in memory whole."""

    def midpoint(self, start: int, stop: int) -> int | None:
        """A cut near the middle that leaves a record on each side; None when there are fewer than two."""

    def fetch(self, starts: Places, stops: Places, batch_bytes: int) -> Iterator[bytes | pa.RecordBatch]:
        """The records at these ascending places, unchanged: whole lines, or rows with every column."""


def reader(uri: str, tabular: bool, options: ReadOptions) -> Reader:
    return TableReader(uri) if tabular else LineReader(uri, options)
