"""Telling a quoted cell of several lines from the rows that a stray quote has swallowed.

Both are valid CSV once a later quote closes the cell, so only the look of the lines tells them apart.
"""

import enum
from collections.abc import Sequence

from .csv_layout import CsvLayout, resembles

# A longer run of lines is judged by its start, before it is held whole.
JUDGED_LINES = 1000
_MANY = 10
_MANY_WITHOUT_OTHER_SIGNS = 100
# A doubtful cell is passed over in a file that has this many ordinary long cells for each such one.
_ORDINARY_PER_DOUBTFUL = 100
_FEW_LONG_CELLS = 3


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
        self._model: Sequence[str] = ()  # the cells of the latest whole row
        self._rows = self._ordinary = self._doubtful = self._first_doubtful = 0
        # For a single column: whether some cell was quoted as a CSV writer would, and whether some was not.
        self._saw_quoted = self._saw_unquoted = False

    def split(self, line: str) -> list[str]:
        """The cells of a line in which quotes are ordinary characters."""
        cells = line.rstrip("\r\n").split(self._layout.separator)
        return [cell.lstrip(" ") for cell in cells] if self._layout.padded else cells

    def add_row(self, cells: list[str], line: bytes) -> None:
        """Learn from a row that had one line."""
        if len(cells) >= self.width and any(cells):
            self._model = cells
            self._rows += 1
        if self.width == 1 and b'"' in line:
            self._saw_quoted |= line.startswith(b'"')
            self._saw_unquoted |= not line.startswith(b'"')

    def add_long_row(self, verdict: Verdict, line_number: int) -> None:
        if verdict is Verdict.CELL:
            self._ordinary += 1
        else:
            self._doubtful += 1
            self._first_doubtful = self._first_doubtful or line_number

    def doubtful_line(self) -> int:
        """Once the file is read: the line of the first cell to warn of, or 0."""
        if self.width == 1:
            by_a_writer = self._saw_quoted or self._ordinary or self._doubtful > _FEW_LONG_CELLS
            return self._first_doubtful if self._saw_unquoted or not by_a_writer else 0
        return self._first_doubtful if self._doubtful * _ORDINARY_PER_DOUBTFUL > self._ordinary else 0

    def verdict(self, lines: Sequence[str]) -> Verdict:
        first, *others = lines[:JUDGED_LINES]
        if self.width == 1:
            return self._single_column_verdict(lines[:JUDGED_LINES])
        separator, total = self._layout.separator, sum(not line.isspace() for line in others)
        others = [line for line in others if separator in line]
        if not others or 2 * len(others) < total:
            return Verdict.CELL
        own = self._unquoted(first)
        models = [own, self._model] if self._model else [own]
        if 2 * (alike := sum(self._begins_as_row(line, models) for line in others)) < total:
            return Verdict.CELL
        rows = sum(self._is_row(line, models) for line in others)
        starts_as_row = self._is_row(first, models)
        if 10 * rows >= 9 * total and rows >= (_MANY if starts_as_row else _MANY_WITHOUT_OTHER_SIGNS):
            return Verdict.MANY_ROWS
        if starts_as_row and rows == total:
            return Verdict.ROWS
        # The last line of an ordinary cell often looks like a row, since the other cells follow on it.
        complete = len(own) >= self.width and len(self.split(others[-1])) >= self.width
        return Verdict.DOUBTFUL if complete or alike >= 3 else Verdict.CELL

    def could_begin_row(self, line: str) -> bool:
        return self.width <= 1 or self._begins_as_row(line, [self._model])

    def _unquoted(self, line: str) -> list[str]:
        return [cell.strip('"') for cell in self.split(line)]

    def _begins_as_row(self, line: str, models: Sequence[Sequence[str]]) -> bool:
        cells = self._unquoted(line)
        if len(cells) < 2 or sum(map(bool, cells)) < (1 if cells[0].isdigit() else 2):
            return False
        return any(self._is_alike(cells[:2], model[:2]) for model in models)

    def _is_row(self, line: str, models: Sequence[Sequence[str]]) -> bool:
        cells = self._unquoted(line)
        fits = len(cells) >= self.width and not any(cells[self.width :])
        return fits and sum(map(bool, cells)) > 1 and any(self._is_alike(cells, model) for model in models)

    def _is_alike(self, cells: Sequence[str], model: Sequence[str]) -> bool:
        # In prose, a space follows each comma.
        spaced = any(cell.startswith(" ") for cell in cells[1:]) and self._layout.separator != "\t"
        if spaced and not any(cell.startswith(" ") for cell in self._model[1:]):
            return False
        return resembles(cells, model)

    def _single_column_verdict(self, lines: Sequence[str]) -> Verdict:
        """Any line could be a row here, so a cell is suspect only if the file has had none like it."""
        if any('""' in line for line in lines):
            return Verdict.CELL
        is_first = self._rows >= _MANY and not (self._ordinary or self._doubtful)
        if is_first and len(lines) >= _MANY_WITHOUT_OTHER_SIGNS and not any(map(str.isspace, lines)):
            return Verdict.MANY_ROWS
        return Verdict.DOUBTFUL
