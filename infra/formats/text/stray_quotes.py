"""Telling a quoted cell of several lines from the rows that a stray quote has swallowed.

Both are valid CSV once a later quote closes the cell, so only the look of the lines tells them apart.
"""

import enum
import itertools
import re
from collections import deque
from collections.abc import Sequence

from .column_shapes import ColumnShape, fit, shapes_of
from .csv_layout import CsvLayout

# A longer run of lines is judged by its start, before it is held whole.
JUDGED_LINES = 1000
# A cell with this many lines that are whole rows is certainly not one cell.
_MANY = 10
# From this many lines on, it is enough that they begin like rows or have the right number of cells.
_MANY_WITHOUT_OTHER_SIGNS = 100
# A doubtful cell is passed over in a file that has this many ordinary long cells for each such one.
_ORDINARY_PER_DOUBTFUL = 20
_FEW = 3
_RECENT_ROWS = 12
_REMEMBERED_CHARACTERS = 200  # Only so much of a cell is remembered.
# In prose, a comma comes before a space or in a number such as 1,000.
_NOT_IN_PROSE = r"(?! |(?<=\d,)\d{3}[^\d,])"


class Verdict(enum.Enum):
    CELL = enum.auto()
    DOUBTFUL = enum.auto()  # Some of its lines look like rows.
    LIKELY_ROWS = enum.auto()  # So many do that the file's ordinary cells do not excuse it.
    ROWS = enum.auto()  # Each of its few lines is a whole row.
    MANY_ROWS = enum.auto()  # No doubt is left.


class RowJudge:
    """Judges the rows of one file that span several lines, against the rows before them.

    It learns what each column looks like from the latest rows, and counts how many lines of a long row fit
    that look. A file that has already had ordinary cells of several lines was written by a tool that quotes
    them, so its later cells are judged more leniently.
    """

    def __init__(self, layout: CsvLayout, width: int) -> None:
        self.width = width
        self._layout = layout
        self._recent: deque[list[str]] = deque(maxlen=_RECENT_ROWS)
        self._separator = layout.separator.encode(errors="replace")
        self._rows = 0  # Counts the rows of one line.
        self._ordinary = self._doubtful = 0  # These count the rows of several lines, by their verdict.
        self._first_lines: dict[Verdict, int] = {}
        # For a single column: the rows that were quoted, and whether a quote stood in a row that was not.
        self._quoted_rows = 0
        self._saw_bare_quote = False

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
            if line.startswith(b'"'):
                self._quoted_rows += 1
            else:
                self._saw_bare_quote = True

    def add_long_row(self, cells: list[str], verdict: Verdict, line_number: int) -> None:
        if verdict is Verdict.CELL:
            self._recent.append(_shortened(cells))
            self._ordinary += 1
        else:
            self._doubtful += 1
            self._first_lines.setdefault(verdict, line_number)

    def doubtful_line(self) -> int:
        """The line of the cell to warn about, or 0 if there is none. Call it once the whole file is read."""
        if likely := self._first_lines.get(Verdict.ROWS) or self._first_lines.get(Verdict.LIKELY_ROWS):
            return likely
        if self.width == 1:
            is_usual = self._ordinary or self._doubtful > _FEW or 2 * self._quoted_rows > self._rows
            excused = is_usual and not self._saw_bare_quote
        else:
            excused = self._ordinary >= self._doubtful * _ORDINARY_PER_DOUBTFUL
        return 0 if excused else self._first_lines.get(Verdict.DOUBTFUL, 0)

    def verdict(self, lines: Sequence[bytes], above: bytes) -> Verdict:
        """`lines` are those of one row, which has several. `above` is the line before them."""
        lines = lines[:JUDGED_LINES]
        if _breaks_differ_from_row_ends(lines, above):
            return Verdict.CELL
        if self.width == 1:
            return self._single_column_verdict(lines)
        total = len(lines) - 1 - sum(map(bytes.isspace, lines))
        candidates = [line for line in lines[1:] if self._separator in line]
        otherwise = Verdict.DOUBTFUL if candidates and self._joins_quoted_cells(lines) else Verdict.CELL
        if not candidates or 2 * len(candidates) < total:
            return otherwise
        first, *others = self._as_rows([lines[0], *candidates])
        # With few earlier rows, the row's own first line also serves as an example of the columns.
        shapes = shapes_of([*self._recent, first] if len(self._recent) < _FEW else self._recent, self.width)
        alike = sum(_begins_as_row(cells, shapes) for cells in others)
        has_whole_ends = _is_row(first, shapes) and _is_row(others[-1], shapes)
        fits_in = has_whole_ends and not self._breaks_numbering(first, others[0])
        # Columns may change their look along the way, so in a long run the number of cells is sign enough.
        is_unusual = len(first) == self.width and not self._ordinary
        even = sum(len(cells) == self.width and all(cells) for cells in others) if is_unusual else 0
        if total >= _MANY_WITHOUT_OTHER_SIGNS and 10 * max(alike, even) >= 9 * total:
            return Verdict.MANY_ROWS if fits_in or self._is_first_long_row() else Verdict.LIKELY_ROWS
        if 2 * alike < total:
            return otherwise
        rows = sum(_is_row(cells, shapes) for cells in others)
        if fits_in and 10 * rows >= 9 * total:
            if not self._ordinary:
                return Verdict.MANY_ROWS if rows >= _MANY else Verdict.ROWS
            if rows > 1:
                return Verdict.LIKELY_ROWS
        # The last line of an ordinary cell often looks like a row, since the other cells follow on it.
        is_complete = len(first) >= self.width and shapes[-1].admits(first[-1])
        if alike > 1 or (is_complete and (rows or len(others[-1]) >= self.width)):
            return Verdict.DOUBTFUL
        return otherwise

    def first_row_among(self, lines: Sequence[bytes]) -> int:
        """The index of the first line that begins as rows do, or else the number of lines."""
        if self.width <= 1:
            return 0
        shapes = shapes_of(self._recent, self.width)
        found = (n for n, cells in enumerate(self._as_rows(lines)) if _begins_as_row(cells, shapes))
        return next(found, len(lines))

    def _is_first_long_row(self) -> bool:
        """Whether no earlier row had several lines."""
        return not (self._ordinary or self._doubtful)

    def _breaks_numbering(self, first: list[str], second: list[str]) -> bool:
        """Whether the rows count up by one as far as the first line, and the second does not go on."""
        if not (self._recent and re.fullmatch(r"\d{1,18}", first[0])):
            return False
        return self._recent[-1][0] == str(int(first[0]) - 1) and second[0] != str(int(first[0]) + 1)

    def _joins_quoted_cells(self, lines: Sequence[bytes]) -> bool:
        """Whether one line seems to close a quoted cell, and the next to begin a row and open another."""
        opening, closing = self._separator + b'"', b'"' + self._separator
        return any(
            opening in line and (closing in above or above.rstrip().endswith(b'"')) and self._opens_row(line)
            for above, line in itertools.pairwise(lines)
        )

    def _opens_row(self, line: bytes) -> bool:
        start = [cell.strip('"') for cell in self.split(line.partition(self._separator + b'"')[0])]
        return (
            bool(self._recent)
            and len(start) < self.width
            and " " not in start[0]
            and fit(start, shapes_of(self._recent, self.width))
        )

    def _as_rows(self, lines: Sequence[bytes]) -> list[list[str]]:
        """The cells that each line would have as a row. The commas of prose do not separate cells."""
        separator = self._layout.separator
        rows_are_spaced = self._recent and all(row[1:2] and row[1].startswith(" ") for row in self._recent)
        always = separator == "\t" or self._layout.padded or rows_are_spaced
        split = re.compile(re.escape(separator) + ("" if always else _NOT_IN_PROSE)).split
        texts = (line.decode(errors="surrogateescape").rstrip("\r\n") for line in lines)
        return [[cell.strip('"') for cell in split(text)] for text in texts]

    def _single_column_verdict(self, lines: Sequence[bytes]) -> Verdict:
        """Any line could be a row here, so a cell is suspect only if the file has had none like it."""
        # Only a CSV writer doubles quotes, but two quotes alone are also how it spells an empty row.
        if any(b'""' in line and line.strip() != b'""' for line in lines):
            return Verdict.CELL
        if len(lines) < _MANY_WITHOUT_OTHER_SIGNS or any(map(bytes.isspace, lines)):
            return Verdict.DOUBTFUL
        is_very_long = len(lines) == JUDGED_LINES
        if self._is_first_long_row() and (is_very_long or self._rows >= _MANY):
            return Verdict.MANY_ROWS
        return Verdict.LIKELY_ROWS if is_very_long else Verdict.DOUBTFUL


def _breaks_differ_from_row_ends(lines: Sequence[bytes], above: bytes) -> bool:
    """Whether rows end in CRLF but the lines inside the cell do not, which is how Excel and Python write."""
    *inside, last = (line.endswith(b"\r\n") for line in lines)
    return above.endswith(b"\r\n") and not any(inside) and (last or len(lines) == JUDGED_LINES)


def _begins_as_row(cells: list[str], shapes: list[ColumnShape]) -> bool:
    return len(cells) > 1 and any(cells) and fit(cells[:2], shapes)


def _is_row(cells: list[str], shapes: list[ColumnShape]) -> bool:
    is_whole = len(cells) >= len(shapes) and not any(cells[len(shapes) :]) and sum(map(bool, cells)) > 1
    return is_whole and fit(cells, shapes)


def _shortened(cells: list[str]) -> list[str]:
    return [cell[:_REMEMBERED_CHARACTERS] for cell in cells]
