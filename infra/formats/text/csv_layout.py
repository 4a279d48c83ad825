"""A CSV file's separator, quoting and header, judged from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from ...errors import InputError
from ..field_names import names_text
from ..options import Quoting, ReadOptions
from .column_shapes import fit, is_number, shapes_of

if TYPE_CHECKING:
    from _csv import Reader

NO_SEPARATOR = "\udfff"  # for files of one column, since decoded text never holds this character

_SEPARATORS = ",\t;|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]', re.IGNORECASE)
_BACKSLASHED = re.compile(r'\\(["\\])')
_SAMPLED_ROWS = 200
_TITLE_ROWS = 20


@dataclass(frozen=True)
class CsvLayout:
    separator: str
    quoting: Quoting = "double"
    padded: bool = False  # a space follows each separator
    lines_above: int = 0  # before the header, or before the first row if there is none
    rows_above: bool = False  # those lines look more like rows than like titles

    def reader(self, lines: Iterable[str]) -> "Reader":
        csv.field_size_limit(2**31 - 1)
        if self.quoting == "backslash":
            # The module's own escape character would also eat the backslash of C:\temp.
            lines = map(_double_quotes, lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_NONE if self.quoting == "none" else csv.QUOTE_MINIMAL,
            skipinitialspace=self.padded,
            strict=True,
        )


class _Row(NamedTuple):
    line: int  # from 0
    cells: list[str]  # empty when the row's quotes are wrong

    @property
    def width(self) -> int:
        return len(without_empty_end(self.cells))

    @property
    def all_labels(self) -> bool:
        return all(len(cell) <= 64 and not is_number(cell) for cell in self.cells)

    @property
    def names_text(self) -> bool:
        return any(map(names_text, self.cells))


class _Candidate(NamedTuple):
    """How the file reads with one of the separators. The candidate with the highest `score` is chosen."""

    layout: CsvLayout
    header: _Row
    fit: float  # the share of the rows below that have as many cells as the header

    @property
    def score(self) -> tuple[bool, bool, float, int]:
        several = self.header.width > 1
        return self.header.names_text, several and self.fit > 0.5, self.fit, self.header.width


def without_empty_end(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def looks_like_table(head: str) -> bool:
    """Whether text is a table beyond doubt, whatever the file is called."""
    if _SEP_LINE.match(head):
        return True
    first_lines = io.StringIO(head[:4096], newline="").readlines()[:_TITLE_ROWS]
    if not any(names_text(cell.strip('"')) for line in first_lines for cell in re.split("[,\t;|\r\n]", line)):
        return False
    return any(
        header.width > 1 and header.names_text and header.all_labels and share >= 0.9 and not layout.padded
        for layout, header, share in _candidates(head, _SEPARATORS, ReadOptions())
    )


def find_layout(uri: str, head: str, options: ReadOptions) -> CsvLayout:
    declared = _SEP_LINE.match(head)
    given = options.separator or (declared[1] if declared else None)
    candidates = list(_candidates(head, given or _SEPARATORS, options))
    candidates.sort(key=lambda candidate: candidate.score, reverse=True)
    if not candidates:
        if options.header_line:
            raise InputError(f"{uri} has no header on line {options.header_line}. Correct read.header_line.")
        return CsvLayout(given or ",", lines_above=1 if declared else 0)
    (layout, header, _), *others = candidates
    if others and header.width > 1 and others[0].score == candidates[0].score:
        raise InputError(
            f"The cells of {uri} could be separated by {layout.separator!r} or by "
            f"{others[0].layout.separator!r}. Choose with --set read.separator=comma (semicolon, tab, pipe)."
        )
    if options.columns:
        return replace(layout, separator=NO_SEPARATOR) if len(options.columns) == 1 and not given else layout
    if not (options.header_line or header.names_text) and _is_data(header):
        raise InputError(
            f"{uri} seems to have no header: line {header.line + 1} holds data. Name its columns, as in "
            f"--set read.columns=[id,text], or insist with --set read.header_line={header.line + 1}."
        )
    readings = (candidate.header for candidate in candidates if candidate.header.line == header.line)
    if not given and all(len(reading.cells) <= 1 for reading in readings):
        # A spreadsheet whose separator is not the comma leaves the commas of a single column unquoted.
        return replace(layout, separator=NO_SEPARATOR)
    return layout


def _double_quotes(line: str) -> str:
    return _BACKSLASHED.sub(lambda match: '""' if match[1] == '"' else "\\", line)


def _is_data(row: _Row) -> bool:
    numbers = any(map(is_number, row.cells))
    return numbers and any(len(cell.split()) > 4 for cell in row.cells)


def _candidates(head: str, separators: str, options: ReadOptions) -> Iterator[_Candidate]:
    lines = io.StringIO(head, newline="").readlines()
    start = 1 if _SEP_LINE.match(head) else 0
    if options.header_line:
        start = options.header_line - 1
    for separator in separators:
        layout = CsvLayout(separator, options.quoting or _find_quoting(lines, start, separator))
        rows = list(islice(_rows(lines, start, layout), _SAMPLED_ROWS))
        if not any(row.cells for row in rows):
            continue
        index = 0 if options.header_line or options.columns else _find_header(rows)
        header, below = rows[index], rows[index + 1 :]
        named = [cell for cell in header.cells[1:] if cell.strip()]
        if named and all(cell.startswith(" ") for cell in named) and not options.columns:
            layout = replace(layout, padded=True)
            header, *below = list(islice(_rows(lines, header.line, layout), _SAMPLED_ROWS))
        fitting = sum(row.width <= header.width <= len(row.cells) for row in below)
        layout = replace(layout, lines_above=header.line, rows_above=_are_rows(rows[:index], header, below))
        yield _Candidate(layout, header, fitting / max(len(below), 1))


def _are_rows(above: list[_Row], header: _Row, below: list[_Row]) -> bool:
    """Whether what stands above the header is data, as after sorting a sheet together with its header."""
    if header.width == 1 or not above:
        return len(above) > 2
    models = [row.cells for row in below[:_TITLE_ROWS]]
    shapes = shapes_of(models, header.width)
    alike = (row for row in above if row.width == header.width and fit(row.cells, shapes))
    if models and any(map(is_number, models[0])):
        return any(alike)
    return any(len(cell.split()) > 2 for row in alike for cell in row.cells)


def _rows(lines: list[str], start: int, layout: CsvLayout) -> Iterator[_Row]:
    """The rows that are not blank."""
    reader = layout.reader(lines[start:])
    while (line := start + reader.line_num) < len(lines):
        try:
            if without_empty_end(cells := next(reader)):
                yield _Row(line, cells)
        except csv.Error:
            yield _Row(line, [])


def _find_quoting(lines: list[str], start: int, separator: str) -> Quoting:
    """The usual doubled quotes, unless they fail where another convention does not."""
    if not any('"' in line for line in lines):
        return "double"
    rows = list(_rows(lines, start, CsvLayout(separator)))
    if any('\\"' in line for line in lines):
        escaped = [*_rows(lines, start, CsvLayout(separator, "backslash"))]
        if sum(not row.cells for row in rows) > sum(not row.cells for row in escaped):
            return "backslash"
    # The sample may end inside a quoted cell, so a fault in its last row proves nothing.
    if separator == "\t" and not all(row.cells for row in rows[:-1]):
        widths = {line.count("\t") for line in lines[start:-1] if line.strip()}
        if len(widths) == 1:
            return "none"
    return "double"


def _find_header(rows: list[_Row]) -> int:
    """The index of the first row that is not a title or a note."""
    top = rows[:_TITLE_ROWS]
    usual = Counter(row.width for row in reversed(rows)).most_common(1)[0][0]
    widest = next((i for i, row in enumerate(top) if row.width >= max(usual, 1)), 0)
    for index, row in enumerate(top):
        if row.names_text and (index <= widest or (row.all_labels and _above_prose(row, rows[index + 1 :]))):
            better = index < widest and top[widest].names_text and top[widest].all_labels
            return widest if better else index
    # Sentences in a single column split evenly too, but with a space after each comma.
    prose = any(cell.startswith(" ") for cell in top[widest].cells)
    return widest if top[widest].all_labels and not prose else 0


def _above_prose(row: _Row, below: list[_Row]) -> bool:
    """Whether a word such as "text" names its column, rather than being one of the column's values."""
    column = next(i for i, cell in enumerate(row.cells) if names_text(cell))
    values = [other.cells[column] for other in below if column < len(other.cells)]
    return 2 * sum(" " in value or not value.isascii() for value in values) > len(values)
