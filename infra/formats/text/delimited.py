"""CSV and TSV rows as records. Cells stay the strings that they were."""

from collections.abc import Iterator, Sequence

import msgspec

from ..doubts import Doubt
from ..options import ReadOptions
from ..rejection import UNDECODABLE, rejection_line
from .csv_layout import CsvLayout, without_empty_end
from .csv_rows import RowReader


def record_lines(
    uri: str, blocks: Iterator[bytes], layout: CsvLayout, options: ReadOptions
) -> Iterator[bytes | Doubt]:
    if layout.rows_above:
        yield Doubt("rows above the header", str(layout.lines_above + 1))
    rows = RowReader(uri, blocks, layout, options)
    header: list[str] = []
    names = list(options.columns or ())
    unnamed: list[str] = []
    for cells in rows:
        if not isinstance(cells, list):
            yield cells
        elif not (filled := without_empty_end(cells)):
            continue
        elif not names or _repeats_header(header, filled):
            if not names:
                rows.expect_columns(len(filled))
                header = filled
            else:
                if filled[1:] != header[1:]:
                    yield Doubt("reordered header")
                header = _without_byte_order_mark(filled)
            names = _column_names(header)
            unnamed = [name for name, cell in zip(names, header, strict=True) if not cell.strip()]
        elif len(filled) > len(names):
            yield rejection_line(f"more cells than the {len(names)} columns", rows.start)
        else:
            record = dict(zip(names, cells, strict=False))
            for name in unnamed:
                if record.get(name) == "":
                    del record[name]
            try:
                yield msgspec.json.encode(record) + b"\n"
            except UnicodeEncodeError:
                yield rejection_line(UNDECODABLE, rows.start)


def _column_names(header: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = cell.strip().encode(errors="replace").decode() or f"column_{number}"
        while name in names:
            name = f"{name}_{number}"
        names[name] = None
    return list(names)


def _repeats_header(header: list[str], cells: list[str]) -> bool:
    """Concatenated files repeat their header, along with its byte-order mark and perhaps in another order."""
    if len(header) < 2 or cells[-1] not in header:
        return False
    return sorted(_without_byte_order_mark(cells)) == sorted(header)


def _without_byte_order_mark(cells: list[str]) -> list[str]:
    """A mark in the middle of a file also keeps the parser from removing the first cell's quotes."""
    return [cells[0].strip('\ufeff"'), *cells[1:]]
