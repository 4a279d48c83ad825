"""pandas frames. This is imported only when the caller gives one."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...infra.formats.tables import values
from .arrow_tables import cast_like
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


class PandasFrame(ColumnarTable):
    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__()
        # From version 3, pandas copies a column only when one of the two frames is written to.
        self._frame = _with_copied_cells(frame.copy(deep=int(pd.__version__.partition(".")[0]) < 3))

    def __len__(self) -> int:
        return len(self._frame)

    def as_arrow(self) -> pa.Table:
        return table_of([self._column(str(label), cells) for label, cells in self._frame.items()], None)

    def take(self, rows: np.ndarray) -> pd.DataFrame:
        return _with_copied_cells(self._frame.take(rows))

    def with_changes(self, kept: pd.DataFrame, changes: Changes, edited: Edited) -> pd.DataFrame:
        labels, names = {str(label): label for label in kept.columns}, set(changes.names)
        kept = kept.loc[:, [name in names for name in labels]].copy()
        for name, column in changes.columns.items():
            cells = self._changed(kept[labels[name]], column, edited) if name in labels else self._new(column)
            # With the frame's own index, nothing is aligned, so its labels may repeat.
            kept[labels.get(name, name)] = cells.set_axis(kept.index)
        return kept

    def _column(self, name: str, cells: pd.Series) -> tuple[pa.Field, Any]:
        has_vectors = cells.dtype == object and _holds_vectors(cells)
        # Arrow would give mixed objects one type, and each dict the keys of all the others.
        if cells.dtype != object or has_vectors or pd.api.types.infer_dtype(cells) == "string":
            with contextlib.suppress(*CONVERSION_ERRORS):
                # To pandas, NaN is a missing value, but inside a vector it is a number.
                if fits_parquet(array := pa.array(cells, from_pandas=not has_vectors)):
                    return pa.field(name, array.type), array
        return self.json_column(name, (None if na else c for c, na in zip(cells, cells.isna(), strict=True)))

    def _new(self, column: ChangedColumn) -> pd.Series:
        kind, array = column.field.type, column.after.column(0)
        if values.is_json(column.field) or pa.types.is_nested(kind):
            return _objects(self.values.restored(cells_of(column.after)))
        if array.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            return pd.Series(pd.array(array.to_pylist()))  # By default, pandas would round them to floats.
        return array.to_pandas()

    def _changed(self, old: pd.Series, column: ChangedColumn, edited: Edited) -> pd.Series:
        assert column.before is not None
        is_json = values.is_json(column.field) or values.is_json(column.before.field(0))
        if old.dtype == object or is_json:
            cells = _objects(copied(self.changed_cells(old, column)))
        elif column.keeps_type and (same := _in_same_dtype(old, column.after.column(0))) is not None:
            return same
        elif pa.types.is_nested(column.field.type) or isinstance(column.field.type, pa.BaseExtensionType):
            cells = _objects(self.changed_cells(old, column))
        else:
            cells = self._new(column)
        if column.keeps_type and cells.dtype != old.dtype:  # Any other change was warned of earlier.
            warn_of_new_type(column.field.name, old.dtype, cells.dtype, edited)
        return cells


def _in_same_dtype(old: pd.Series, array: pa.ChunkedArray) -> pd.Series | None:
    """Convert `array` to the dtype of `old`, or return None if pandas would change any of its values."""
    with contextlib.suppress(*CONVERSION_ERRORS), np.errstate(invalid="ignore"):
        own = pa.chunked_array(pa.array(old))
        if pa.types.is_dictionary(own.type):  # The codes must have room for more categories.
            own = own.cast(pa.dictionary(pa.int32(), own.type.value_type, own.type.ordered))
        array = cast_like(array, own)
        if hasattr(old.dtype, "__from_arrow__"):
            cells = pd.Series(old.dtype.__from_arrow__(array))
        else:
            cells = array.to_pandas()
        if cells.dtype.name == old.dtype.name and cells.isna().sum() >= array.null_count:
            return cells
    return None


def _holds_vectors(cells: pd.Series) -> bool:
    kinds = {(cell.ndim, cell.dtype) if isinstance(cell, np.ndarray) else None for cell in cells}
    return len(kinds) == 1 and kinds <= {(1, np.dtype(np.float32)), (1, np.dtype(np.float64))}


def _with_copied_cells(frame: pd.DataFrame) -> pd.DataFrame:
    for place in np.flatnonzero(frame.dtypes == object).tolist():  # noqa: E721
        frame.isetitem(place, _objects(list(map(copied, frame.iloc[:, place]))).set_axis(frame.index))
    return frame


def _objects(cells: list[Any]) -> pd.Series:
    return pd.Series(np.fromiter(cells, object, len(cells)), dtype=object)
