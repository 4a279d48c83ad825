"""Polars frames. This is imported only when the caller gives one."""

import contextlib
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ...infra.formats.tables import dictionaries
from ...tasks.records.values import is_same
from .arrow_tables import warn_if_json
from .columns import (
    CONVERSION_ERRORS,
    ChangedColumn,
    Changes,
    ColumnarTable,
    cells_of,
    fits_parquet,
    table_of,
    warn_of_new_type,
)
from .python_values import copied
from .table import Edited


class PolarsFrame(ColumnarTable):
    def __init__(self, frame: pl.DataFrame) -> None:
        super().__init__()
        self._frame = _with_copied_cells(frame.clone())

    def __len__(self) -> int:
        return len(self._frame)

    def as_arrow(self) -> pa.Table:
        return table_of(list(map(self._column, self._frame.iter_columns())), None)

    def take(self, rows: np.ndarray) -> pl.DataFrame:
        return _with_copied_cells(self._frame[rows])

    def with_changes(self, kept: pl.DataFrame, changes: Changes, edited: Edited) -> pl.DataFrame:
        for name, column in changes.columns.items():
            kept = kept.with_columns(
                self._changed(column, kept.get_column(name, default=None), edited).alias(name)
            )
        return kept[changes.names]

    def _column(self, cells: pl.Series) -> tuple[pa.Field, Any]:
        with contextlib.suppress(*CONVERSION_ERRORS):
            if cells.dtype != pl.Object and fits_parquet(array := cells.to_arrow()):
                return pa.field(cells.name, array.type), array
        return self.json_column(cells.name, cells.to_list())

    def _changed(self, column: ChangedColumn, old: pl.Series | None, edited: Edited) -> pl.Series:
        if old is not None and old.dtype == pl.Object:
            return _objects(copied(self.changed_cells(old, column)))
        if self.values.has_stand_ins:
            plain = cells_of(column.after)
            if not is_same(plain, objects := self.values.restored(plain)):
                return _objects(objects)
        warn_if_json(field := column.field, column, edited)
        kind = dictionaries.decoded_type(getattr(field.type, "storage_type", field.type))
        cells = pl.Series(column.after.column(0).cast(kind))
        if old is not None and column.keeps_type:
            with contextlib.suppress(pl.exceptions.PolarsError):  # An Enum takes no new values.
                return cells.cast(old.dtype)
            warn_of_new_type(old.name, type(old.dtype).__name__, cells.dtype, edited)
        return cells


def _with_copied_cells(frame: pl.DataFrame) -> pl.DataFrame:
    columns = (cells for cells in frame.iter_columns() if cells.dtype == pl.Object)
    return frame.with_columns(_objects(list(map(copied, cells))).alias(cells.name) for cells in columns)


def _objects(cells: list[Any]) -> pl.Series:
    return pl.Series(values=cells, dtype=pl.Object)
