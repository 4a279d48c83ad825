"""pandas frames. This is imported only when the caller gives one."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...infra.formats.tables import values
from .columns import CONVERSION_ERRORS, ChangedColumn, Changes, Columns, cells_of, fits_parquet, table_of
from .table import Edited


class PandasFrame(Columns):
    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__()
        # From version 3, pandas copies a column only when one of the two frames is written to.
        self._frame = frame.copy(deep=int(pd.__version__.partition(".")[0]) < 3)

    def __len__(self) -> int:
        return len(self._frame)

    def as_arrow(self) -> pa.Table:
        return table_of([self._column(str(label), cells) for label, cells in self._frame.items()], None)

    def take(self, rows: np.ndarray) -> pd.DataFrame:
        return self._frame.take(rows)

    def with_changes(self, kept: pd.DataFrame, changes: Changes, edited: Edited) -> pd.DataFrame:
        labels = {str(label): label for label in kept.columns}
        kept = kept.loc[:, [name in changes.names for name in labels]].copy()
        for name, column in changes.columns.items():
            cells = self._cells(column, kept[labels[name]] if name in labels else None)
            # With the frame's own index, nothing is aligned, so its labels may repeat.
            kept[labels.get(name, name)] = pd.Series(cells, kept.index, dtype=cells.dtype)
        return kept

    def _column(self, name: str, cells: pd.Series) -> tuple[pa.Field, Any]:
        with contextlib.suppress(*CONVERSION_ERRORS):
            array = pa.array(cells)
            # As a struct, each dict would get the keys of all the others.
            if not (cells.dtype == object and _has_struct(array.type)) and fits_parquet(array):
                return pa.field(name, array.type), array
        return self.json_column(name, (None if na else c for c, na in zip(cells, cells.isna(), strict=True)))

    def _cells(self, column: ChangedColumn, old: pd.Series | None) -> Any:
        """A NumPy or pandas array."""
        kind, array = column.field.type, column.after.column(0)
        if old is not None and (old.dtype == object or values.is_json(column.before.field(0))):  # type: ignore[union-attr]
            return _objects(self.changed_cells(old, column))
        if old is not None and column.keeps_type and hasattr(old.dtype, "__from_arrow__"):
            return old.dtype.__from_arrow__(array)
        if values.is_json(column.field) or pa.types.is_nested(kind):
            return _objects(self.values.restored(cells_of(column.after)))
        if array.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            return pd.array(array.to_pylist())  # By default, pandas would round such integers to floats.
        cells = array.to_pandas()
        if old is not None and column.keeps_type and not pa.types.is_dictionary(kind):
            cells = cells.astype(old.dtype)
        return cells.array if isinstance(cells.dtype, pd.api.extensions.ExtensionDtype) else cells.to_numpy()


def _objects(cells: list[Any]) -> np.ndarray:
    return np.fromiter(cells, object, len(cells))


def _has_struct(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) or (values.is_list(kind) and _has_struct(kind.value_type))
