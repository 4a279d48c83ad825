"""Telling the kinds of table apart, without importing the libraries that they come from."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...infra.errors import InputError
from .arrow_tables import ArrowBatch, ArrowTable, HubDataset
from .columns import ColumnarTable
from .lists import ListTable
from .table import Edited, Table, field_of_bare_text, warn_of_lost_fields

_ADVICE = {
    "DatasetDict": "Choose a split, as in data['train'].",
    "IterableDataset": "Load it without streaming, or give its files to curate.",
    "LazyFrame": "Call its collect() first.",
    "dict": "Put one record into a list, or make a table of columns with pyarrow.table(data).",
    "generator": "Make a list of it first.",
}


def as_table(data: Any, text_field: str, argument: str = "data") -> Table:
    """Wrap `data` in its kind of `Table`. Bare texts go into `text_field`, and errors name `argument`."""
    if isinstance(data, pa.Table):
        return ArrowTable(data)
    if isinstance(data, pa.RecordBatch):
        return ArrowBatch(data)
    if isinstance(data, pa.ChunkedArray):
        return _OneColumn(ArrowTable(pa.table({text_field: data})), text_field)
    if isinstance(data, pa.Array):
        return _OneColumn(ArrowBatch(pa.record_batch({text_field: data})), text_field)
    if _is_a(data, "datasets", "Dataset"):
        return HubDataset(data)
    if _is_a(data, "pandas", "DataFrame"):
        from .pandas_frames import PandasFrame

        return PandasFrame(data)
    if _is_a(data, "polars", "DataFrame"):
        from .polars_frames import PolarsFrame

        return PolarsFrame(data)
    if _is_a(data, "pandas", "Series") or _is_a(data, "polars", "Series"):
        frame, name = as_table(data.to_frame(text_field), text_field), data.name
        return _OneColumn(frame, text_field, lambda column: column.rename(name))
    if isinstance(data, str | os.PathLike):
        raise InputError(
            f"{argument} must be a table in memory, not one text or a file's name. "
            "For files, use curate(Recipe(inputs=[...], output=...))."
        )
    if isinstance(data, Sequence) and not isinstance(data, bytes):
        return ListTable(data, text_field)
    kind = type(data).__name__
    advice = "Call its tolist() first." if hasattr(data, "tolist") else _ADVICE.get(kind, "")
    raise InputError(
        f"{argument} must be a list of strings or dicts, a pandas or Polars frame, an Arrow table or a "
        f"Hugging Face Dataset, not {kind}. {advice}".strip()
    )


def _is_a(data: Any, module: str, name: str) -> bool:
    """Test `isinstance` without importing `module`, since `data` cannot be from one that is not loaded."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(data, kind)


class _OneColumn(Table):
    """A series or an array, which is curated as a table with one column."""

    suffix = ColumnarTable.suffix

    def __init__(
        self, table: Table, name: str, as_given: Callable[[Any], Any] = lambda column: column
    ) -> None:
        self._table, self._name, self._as_given = table, name, as_given

    def __len__(self) -> int:
        return len(self._table)

    def write(self, path: Path) -> None:
        self._table.write(path)

    def take(self, rows: np.ndarray) -> Any:
        return self._as_given(self._table.take(rows)[self._name])

    def take_edited(self, rows: np.ndarray, edited: Edited) -> Any:
        names = _names(kept := self._table.take_edited(rows, edited))
        name = field_of_bare_text(self._name, names)
        warn_of_lost_fields([other for other in names if other != name], "a whole table", edited)
        return self._as_given(kept[name])


def _names(table: Any) -> list[str]:
    return list(table.column_names if isinstance(table, pa.Table | pa.RecordBatch) else table.columns)
