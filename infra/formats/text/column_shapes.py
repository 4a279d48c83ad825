"""What the cells of a CSV file's columns look like, for telling its rows from other lines."""

import re
from collections.abc import Iterable, Sequence

_NUMERIC = re.compile(r"[-+]?\d[\d\s.,:/-]*")
_LABEL = re.compile(r"[\w-]+")
# Fewer rows than this do not show that a column holds only single words.
_ENOUGH_ROWS = 3


def is_number(cell: str) -> bool:
    """Dates and times count too."""
    return bool(_NUMERIC.fullmatch(cell.strip()))


class ColumnShape:
    """A column holds numbers, single words such as labels and addresses, or anything."""

    def __init__(self, cells: Iterable[str]) -> None:
        stripped = [cell.strip() for cell in cells]
        filled = list(filter(None, stripped))
        self._may_be_empty = len(filled) < len(stripped)
        self._numbers = bool(filled) and all(map(is_number, filled))
        self._words = len(filled) >= _ENOUGH_ROWS and not any(" " in cell for cell in filled)
        prose = bool(filled) and all(" " in cell for cell in filled)
        self._no_numbers = (self._words or prose) and not any(map(is_number, filled))
        self._labels = self._words and all(map(_LABEL.fullmatch, filled))
        self._longest = max(map(len, filled), default=0)

    def admits(self, cell: str) -> bool:
        if not (cell := cell.strip()):
            return self._may_be_empty
        if self._numbers:
            return is_number(cell)
        if (self._no_numbers and is_number(cell)) or (self._labels and not _LABEL.fullmatch(cell)):
            return False
        return not self._words or (" " not in cell and len(cell) <= 3 * self._longest + 5)


def shapes_of(rows: Sequence[Sequence[str]], width: int) -> list[ColumnShape]:
    return [ColumnShape(row[n] for row in rows if n < len(row)) for n in range(width)]


def fit(cells: Sequence[str], shapes: Sequence[ColumnShape]) -> bool:
    """Whether each cell looks like the other cells of its column."""
    return all(shape.admits(cell) for cell, shape in zip(cells, shapes, strict=False))
