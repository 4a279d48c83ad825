"""Telling a quoted cell of several lines from the rows that a stray quote has swallowed.

Both are valid CSV once a later quote closes the cell, so only the look of the lines tells them apart.
"""

import enum
import itertools
from collections import deque
from collections.abc import Sequence

from .column_shapes import ColumnShape, fit, shapes_of
from .csv_layout import CsvLayout

# A longer run of lines is judged by its start, before it is held whole.
JUDGED_LINES = 1000
_MANY = 10
_MANY_WITHOUT_OTHER_SIGNS = 100
# A doubtful cell is passed over in a file that has this many ordinary long cells for each such one.
_ORDINARY_PER_DOUBTFUL = 100
_FEW = 3
_RECENT_ROWS = 12
_MODEL_CHARACTERS = 200  # Only so much of a cell is remembered.


class Verdict(enum.Enum):
    CELL = enum.auto()
    DOUBTFUL = enum.auto()  # Some of its lines look like rows.
    ROWS = enum.auto()  # Each of its few lines is a whole row.
    MANY_ROWS = enum.auto()  # No doubt is left.


class RowJudge:
    """Judges the rows of one file that span several lines, against the rows before them."""

    def __init__(self, layout: CsvLayout, width: int) -> None:
        self.width = width
        self._layout = layout
        self._recent: deque[list[str]] = deque(maxlen=_RECENT_ROWS)
        self._separator = layout.separator.encode(errors="replace")
        self._rows = self._ordinary = self._doubtful = self._first_doubtful = 0
        # For a single column: whether some cell was quoted as a CSV writer would, and whether some was not.
        self._saw_quoted = self._saw_unquoted = False

    def split(self, line: bytes) -> list[str]:
        """The cells of a line in which quotes are ordinary characters."""
        cells = line.decode(errors="surrogateescape").rstrip("\r\n").split(self._layout.separator)
        return [cell.lstrip(" ") for cell in cells] if self._layout.padded else cells

    def add_row(self, cells: list[str], line: bytes) -> None:
        """Learn from a row that had one line."""
        if len(cells) >= self.width and any(cells):
            self._recent.append(cells if len(line) <= 4096 else _shortened(cells))
            self._rows += 1
        if self.width == 1 and b'"' in line:
            self._saw_quoted |= line.startswith(b'"')
            self._saw_unquoted |= not line.startswith(b'"')

    def add_long_row(self, cells: list[str], verdict: Verdict, line_number: int) -> None:
        if verdict is Verdict.CELL:
            self._recent.append(_shortened(cells))
            self._ordinary += 1
        else:
            self._doubtful += 1
            self._first_doubtful = self._first_doubtful or line_number

    def doubtful_line(self) -> int:
        """Once the file is read: the line of the first cell to warn of, or 0."""
        if self.width == 1:
            by_a_writer = self._saw_quoted or self._ordinary or self._doubtful > _FEW
            return self._first_doubtful if self._saw_unquoted or not by_a_writer else 0
        return self._first_doubtful if self._doubtful * _ORDINARY_PER_DOUBTFUL > self._ordinary else 0

    def verdict(self, lines: Sequence[bytes]) -> Verdict:
        """`lines` are those of one row, which has several."""
        lines = lines[:JUDGED_LINES]
        if self.width == 1:
            return self._single_column_verdict(lines)
        total = len(lines) - 1 - sum(map(bytes.isspace, lines))
        candidates = [line for line in lines[1:] if self._separator in line]
        otherwise = Verdict.DOUBTFUL if candidates and self._joins_quoted_cells(lines) else Verdict.CELL
        if not candidates or 2 * len(candidates) < total:
            return otherwise
        first, *others = map(self._unquoted, [lines[0], *candidates])
        # The row's own start is a model too, and in the first row the only one.
        shapes = shapes_of([*self._recent, first] if len(self._recent) < _FEW else self._recent, self.width)
        alike = sum(self._begins_as_row(cells, shapes) for cells in others)
        # Columns may change their look along the way, so in a long run the number of cells is sign enough.
        is_unusual = len(first) == self.width and not self._ordinary
        even = sum(len(cells) == self.width for cells in others) if is_unusual else 0
        if total >= _MANY_WITHOUT_OTHER_SIGNS and 10 * max(alike, even) >= 9 * total:
            return Verdict.MANY_ROWS
        if 2 * alike < total:
            return otherwise
        rows = sum(self._is_row(cells, shapes) for cells in others)
        # A file that has had ordinary cells of several lines was made by a tool that quotes them.
        starts_as_row = self._is_row(first, shapes) and not self._ordinary
        if starts_as_row and rows >= _MANY and 10 * rows >= 9 * total:
            return Verdict.MANY_ROWS
        if starts_as_row and rows == total:
            return Verdict.ROWS
        # The last line of an ordinary cell often looks like a row, since the other cells follow on it.
        complete = self._has_all_cells(first, shapes) and len(others[-1]) >= self.width
        return Verdict.DOUBTFUL if complete or alike > 1 else otherwise

    def first_row_among(self, lines: Sequence[bytes]) -> int:
        """The index of the first line that begins as rows do, or else the number of lines."""
        if self.width <= 1:
            return 0
        shapes = shapes_of(self._recent, self.width)
        found = (n for n, line in enumerate(lines) if self._begins_as_row(self._unquoted(line), shapes))
        return next(found, len(lines))

    def _joins_quoted_cells(self, lines: Sequence[bytes]) -> bool:
        """Whether one line seems to close a quoted cell, and the next to begin a row and open another."""
        opening, closing = self._separator + b'"', b'"' + self._separator
        return any(
            opening in line and (closing in above or above.rstrip().endswith(b'"')) and self._opens_row(line)
            for above, line in itertools.pairwise(lines)
        )

    def _opens_row(self, line: bytes) -> bool:
        start = self._unquoted(line.partition(self._separator + b'"')[0])
        return (
            bool(self._recent)
            and len(start) < self.width
            and " " not in start[0]
            and fit(start, shapes_of(self._recent, self.width))
        )

    def _unquoted(self, line: bytes) -> list[str]:
        return [cell.strip('"') for cell in self.split(line)]

    def _has_all_cells(self, cells: list[str], shapes: list[ColumnShape]) -> bool:
        """Whether the line ends as rows do. The commas of prose do not count."""
        separate = 1 + sum(not self._is_spaced([cell]) for cell in cells[1:])
        return separate >= self.width and shapes[-1].admits(cells[-1])

    def _begins_as_row(self, cells: list[str], shapes: list[ColumnShape]) -> bool:
        return len(cells) > 1 and any(cells) and not self._is_spaced(cells[1:2]) and fit(cells[:2], shapes)

    def _is_row(self, cells: list[str], shapes: list[ColumnShape]) -> bool:
        is_whole = len(cells) >= self.width and not any(cells[self.width :]) and sum(map(bool, cells)) > 1
        return is_whole and not self._is_spaced(cells[1:]) and fit(cells, shapes)

    def _is_spaced(self, cells: Sequence[str]) -> bool:
        """In prose, a space follows each comma. That says nothing in a file whose own cells begin so."""
        if self._layout.separator == "\t" or not any(cell.startswith(" ") for cell in cells):
            return False
        spaced_rows = sum(len(row) > 1 and row[1].startswith(" ") for row in self._recent)
        return not self._recent or spaced_rows < len(self._recent)

    def _single_column_verdict(self, lines: Sequence[bytes]) -> Verdict:
        """Any line could be a row here, so a cell is suspect only if the file has had none like it."""
        if any(b'""' in line for line in lines):
            return Verdict.CELL
        is_first = self._rows >= _MANY and not (self._ordinary or self._doubtful)
        if is_first and len(lines) >= _MANY_WITHOUT_OTHER_SIGNS and not any(map(bytes.isspace, lines)):
            return Verdict.MANY_ROWS
        return Verdict.DOUBTFUL


def _shortened(cells: list[str]) -> list[str]:
    return [cell[:_MODEL_CHARACTERS] for cell in cells]
