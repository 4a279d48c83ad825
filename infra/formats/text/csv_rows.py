"""Splitting CSV and TSV into rows, so that no line vanishes into a stray quote."""

import csv
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from ...errors import DamagedSource
from ..doubts import Doubt
from ..options import ReadOptions
from ..rejection import rejection_line, too_large
from .csv_layout import CsvLayout
from .encoding import with_last_line_ended
from .stray_quotes import JUDGED_LINES, RowJudge, Verdict

# A row's cells, the staged line of a row that is rejected, or a doubt about the row that follows.
Item = list[str] | bytes | Doubt

_BAD_QUOTE = "a quote that is not doubled or not closed (read.quoting)"


class RowReader:
    """Iterates over the rows of a file, and watches for quoted cells whose lines look like rows.

    A TSV file is taken to have no quoting at such a cell. In other files, a few such lines raise a doubt
    and many stop the run. If the user gives `read.quoting`, every cell that is valid under it is accepted.
    """

    def __init__(self, uri: str, blocks: Iterator[bytes], layout: CsvLayout, options: ReadOptions) -> None:
        self._uri, self._layout, self._options = uri, layout, options
        self._lines = _Lines(uri, blocks, layout.lines_above, options.max_record_size, self._verdict)
        self.expect_columns(len(options.columns or ()))

    @property
    def start(self) -> bytes:
        """The first line of the latest row."""
        return self._lines.start

    def expect_columns(self, count: int) -> None:
        self._judge = RowJudge(self._layout, count)

    def __iter__(self) -> Iterator[Item]:
        lines = self._lines
        reader = self._layout.reader(lines)
        while True:
            lines.begin_row()
            try:
                if (cells := next(reader, None)) is None:
                    break
                if len(lines.row) == 1:
                    self._judge.add_row(cells, lines.row[0])
                else:
                    self._judge.add_long_row(cells, self._verdict(), lines.line_number)
            except _SwallowedRows:
                yield from self._without_quoting()
            except _TooLarge:
                yield from self._too_large()
            except csv.Error:
                yield from self._recover()
            else:
                yield cells
        if line := self._judge.doubtful_line():
            yield Doubt("rows in a cell", f"{line:,}")

    def _verdict(self) -> Verdict:
        """Judge the lines of the row so far. Raises _SwallowedRows if they must not become one record."""
        if self._options.quoting or not self._judge.width:
            return Verdict.CELL
        verdict = self._judge.verdict(self._lines.row, self._lines.previous)
        if verdict is Verdict.MANY_ROWS or (verdict is Verdict.ROWS and self._is_plain_tsv_row()):
            raise _SwallowedRows
        return verdict

    def _is_plain_tsv_row(self) -> bool:
        """Tab-separated files are often written with no quoting at all."""
        return self._layout.separator == "\t" and len(self._judge.split(self.start)) == self._judge.width

    def _without_quoting(self) -> Iterator[Item]:
        lines = self._lines
        if not self._is_plain_tsv_row():
            raise DamagedSource(
                self._uri,
                f"a quote on line {lines.line_number:,} opens a cell that would swallow the rows below it. "
                "Remove that quote, or set read.quoting: to none if quotes are ordinary characters, or to "
                f"{self._layout.quoting} if those lines are really one cell",
            )
        yield Doubt("plain quotes", f"{lines.line_number:,}")
        lines.put_back(lines.row[1:])
        yield self._judge.split(self.start)

    def _too_large(self) -> Iterator[Item]:
        lines = self._lines
        start = lines.skip_row(self._layout.quoting != "none")
        if lines.last_number > lines.line_number and not self._options.quoting:
            yield Doubt("lines in a rejected row", f"{lines.line_number:,} to {lines.last_number:,}")
        yield rejection_line(too_large(self._options.max_record_size), start)

    def _recover(self) -> Iterator[Item]:
        """After a misplaced quote, put back the rows that it swallowed."""
        lines, judge = self._lines, self._judge
        others = lines.row[1:]
        whole_rows = len(self._judge.split(others[0])) == judge.width if others else not lines.ended
        if whole_rows and self._is_plain_tsv_row():
            lines.put_back(others)
            yield self._judge.split(self.start)
            return
        if lines.ended:
            raise lines.unclosed()
        own = 0 if whole_rows else judge.first_row_among(others)
        lines.put_back(others[own:])
        if any(map(bytes.strip, others[:own])):
            yield Doubt("lines in a rejected row", f"{lines.line_number:,} to {lines.last_number:,}")
        yield rejection_line(_BAD_QUOTE, self.start)


class _SwallowedRows(Exception):
    """The quoted cell that is being read holds what are really rows."""


class _TooLarge(Exception):
    """The row that is being read has passed `read.max_record_size`."""


class _Lines:
    """Feeds the csv module, and remembers the lines of the row that it is reading."""

    def __init__(
        self, uri: str, blocks: Iterator[bytes], skip: int, limit: int, on_long_row: Callable[[], object]
    ) -> None:
        """`on_long_row` is called when a row reaches `JUDGED_LINES` lines, and may raise to end the row."""
        self.row: list[bytes] = []
        self.previous = b""  # the last line of the row above
        self.ended = False
        self._uri = uri
        self.last_number = self._above = skip  # lines read so far, and lines above this row
        self._size = 0
        self._limit = limit
        self._on_long_row = on_long_row
        self._returned: deque[bytes] = deque()
        # A line that spans blocks comes in several pieces.
        self._pieces = (piece for block in with_last_line_ended(blocks) for piece in block.splitlines(True))
        for _ in islice(filter(_ends_line, self._pieces), skip):
            pass

    @property
    def start(self) -> bytes:
        return self.row[0].rstrip(b"\r\n")

    @property
    def line_number(self) -> int:
        """The number of the row's first line, counted from 1."""
        return self._above + 1

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        first = len(self.row)
        while piece := self._next_piece():
            self.row.append(piece)
            self._size += len(piece)
            if self._size > self._limit:
                raise _TooLarge
            if _ends_line(piece):
                if len(self.row) > first + 1:
                    self.row[first:] = [b"".join(self.row[first:])]
                self.last_number += 1
                if len(self.row) == JUDGED_LINES:
                    self._on_long_row()
                return self.row[-1].decode(errors="surrogateescape")
        self.ended = True
        raise StopIteration

    def begin_row(self) -> None:
        self.previous = self.row[-1] if self.row else b""
        self.row, self._size, self.ended = [], 0, False
        self._above = self.last_number

    def unclosed(self) -> DamagedSource:
        return DamagedSource(self._uri, f"a quote in the row at line {self.line_number:,} is never closed")

    def put_back(self, lines: list[bytes]) -> None:
        self._returned.extendleft(reversed(lines))
        self.last_number -= len(lines)

    def skip_row(self, quoted: bool) -> bytes:
        """Skip the rest of the row, to a line end outside quotes, and return how it began."""
        piece = self.row[-1]
        quotes = sum(piece.count(b'"') for piece in self.row)
        while not _ends_line(piece) or (quoted and quotes % 2):
            if _ends_line(piece):
                self.last_number += 1
            if not (piece := self._next_piece()):
                raise self.unclosed()
            quotes += piece.count(b'"')
        self.last_number += 1
        return self.start

    def _next_piece(self) -> bytes:
        return self._returned.popleft() if self._returned else next(self._pieces, b"")


def _ends_line(piece: bytes) -> bool:
    return piece[-1] in b"\r\n"
