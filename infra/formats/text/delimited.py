"""CSV and TSV rows as records. Cells stay the strings that they were."""

import csv
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import msgspec

from ...errors import DamagedSource
from ..options import ReadOptions
from ..rejection import UNDECODABLE, rejection_line, too_large
from .csv_layout import CsvLayout, without_empty_end
from .encoding import with_last_line_ended


def record_lines(
    uri: str, blocks: Iterator[bytes], layout: CsvLayout, options: ReadOptions
) -> Iterator[bytes]:
    lines = _Lines(uri, blocks, layout.lines_above, options.max_record_size)
    header: list[str] = []
    names = list(options.columns or ())
    unnamed: list[str] = []
    reader = layout.reader(lines)
    while True:
        lines.begin_row()
        try:
            cells = next(reader, None)
        except _TooLarge:
            yield rejection_line(too_large(options.max_record_size), lines.skip_row(layout.quoting != "none"))
            continue
        except csv.Error:
            if not (cells := _recover(lines, layout, len(names))):
                yield rejection_line("a quote that is not doubled or not closed (read.quoting)", lines.start)
                continue
        if cells is None:
            return
        if not (filled := without_empty_end(cells)):
            continue
        if not names:
            header, names = filled, _column_names(filled)
            unnamed = [name for name, cell in zip(names, header, strict=True) if not cell.strip()]
        elif len(filled) > len(names):
            yield rejection_line(f"more cells than the {len(names)} columns", lines.start)
        elif not _repeats_header(header, filled):
            record = dict(zip(names, cells, strict=False))
            for name in unnamed:
                if record.get(name) == "":
                    del record[name]
            try:
                yield msgspec.json.encode(record) + b"\n"
            except UnicodeEncodeError:
                yield rejection_line(UNDECODABLE, lines.start)


def _column_names(header: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = cell.strip().encode(errors="replace").decode() or f"column_{number}"
        while name in names:
            name = f"{name}_{number}"
        names[name] = None
    return list(names)


def _repeats_header(header: list[str], cells: list[str]) -> bool:
    """Concatenated files repeat their header, along with its byte-order mark."""
    return len(header) > 1 and cells[1:] == header[1:] and cells[0].strip('\ufeff"') == header[0]


def _recover(lines: "_Lines", layout: CsvLayout, width: int) -> list[str] | None:
    """Put back the rows that a stray quote swallowed. Returns its own row's cells if that is plain TSV."""

    def split(line: bytes) -> list[str]:
        return next(replace(layout, quoting="none").reader([_decode(line)]))

    first, *others = lines.row
    whole_rows = len(split(others[0])) == width if others else not lines.ended
    plain = layout.separator == "\t" and whole_rows and len(split(first)) == width
    if lines.ended and not plain:
        raise lines.unclosed()
    if whole_rows:
        lines.put_back(others)
    # Tab-separated files are often written with no quoting at all.
    return split(first) if plain else None


def _decode(line: bytes) -> str:
    return line.decode(errors="surrogateescape")


class _TooLarge(Exception):
    pass


class _Lines:
    """Feeds the csv module, and remembers the lines of the row that it is reading."""

    def __init__(self, uri: str, blocks: Iterator[bytes], skip: int, limit: int) -> None:
        self.row: list[bytes] = []
        self.ended = False
        self._uri = uri
        self._number = self._above = skip  # lines read so far, and lines above this row
        self._size = 0
        self._limit = limit
        self._returned: deque[bytes] = deque()
        # A line that spans blocks comes in several pieces.
        self._pieces = (piece for block in with_last_line_ended(blocks) for piece in block.splitlines(True))
        deque(islice(filter(_ends_line, self._pieces), skip), maxlen=0)

    @property
    def start(self) -> bytes:
        return self.row[0].rstrip(b"\r\n")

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
                self._number += 1
                return _decode(self.row[-1])
        self.ended = True
        raise StopIteration

    def begin_row(self) -> None:
        self.row, self._size, self.ended = [], 0, False
        self._above = self._number

    def unclosed(self) -> DamagedSource:
        return DamagedSource(self._uri, f"a quote in the row at line {self._above + 1:,} is never closed")

    def put_back(self, lines: list[bytes]) -> None:
        self._returned.extendleft(reversed(lines))
        self._number -= len(lines)

    def skip_row(self, quoted: bool) -> bytes:
        """Skip the rest of the row, to a line end outside quotes, and return how it began."""
        piece = self.row[-1]
        quotes = sum(piece.count(b'"') for piece in self.row)
        while not (_ends_line(piece) and not (quoted and quotes % 2)):
            self._number += _ends_line(piece)
            if not (piece := self._next_piece()):
                raise self.unclosed()
            quotes += piece.count(b'"')
        self._number += 1
        return self.start

    def _next_piece(self) -> bytes:
        return self._returned.popleft() if self._returned else next(self._pieces, b"")


def _ends_line(piece: bytes) -> bool:
    return piece[-1] in b"\r\n"
