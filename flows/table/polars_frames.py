"""Polars frames. This is imported only when the caller gives one."""

import contextlib
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ...infra.formats.tables import dictionaries
from .arrow_tables import in_arrow
from .columns import CONVERSION_ERRORS, ChangedColumn, Changes, Columns, fits_parquet, table_of
from .table import Edited


class PolarsFrame(Columns):
    def __init__(self, frame: pl.DataFrame) -> None:
        super().__init__()
        self._frame = frame.clone()

    def __len__(self) -> int:
        return len(self._frame)

    def as_arrow(self) -> pa.Table:
        return table_of(list(map(self._column, self._frame.iter_columns())), None)

    def take(self, rows: np.ndarray) -> pl.DataFrame:
        return self._frame[rows]

    def with_changes(self, kept: pl.DataFrame, changes: Changes, edited: Edited) -> pl.DataFrame:
        return pl.DataFrame(
            [
                self._changed(changes.columns[name], kept.get_column(name, default=None), edited).alias(name)
                if name in changes.columns
                else kept[name]
                for name in changes.names
            ]
        )

    def _column(self, cells: pl.Series) -> tuple[pa.Field, Any]:
        with contextlib.suppress(*CONVERSION_ERRORS):
            if cells.dtype != pl.Object and fits_parquet(array := cells.to_arrow()):
                return pa.field(cells.name, array.type), array
        return self.json_column(cells.name, cells.to_list())

    def _changed(self, column: ChangedColumn, old: pl.Series | None, edited: Edited) -> pl.Series:
        if old is not None and old.dtype == pl.Object:
            return pl.Series(values=self.changed_cells(old, column), dtype=pl.Object)
        field, array = in_arrow(column, None, edited)
        cells = pl.Series(
            array.cast(dictionaries.decoded_type(getattr(field.type, "storage_type", field.type)))
        )
        if old is None or not column.keeps_type:
            return cells
        try:
            return cells.cast(old.dtype)
        except pl.exceptions.PolarsError:  # An Enum takes no new values.
            edited.warn(
                f"new values of the column {old.name!r} do not fit its type, so it is now {cells.dtype}"
            )
            return cells
