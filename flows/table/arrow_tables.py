"""Arrow tables, and the Hugging Face data sets that hold one."""

import contextlib
import copy
import uuid
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...infra.formats.tables import values
from .columns import (
    CONVERSION_ERRORS,
    ChangedColumn,
    Changes,
    ColumnarTable,
    fits_parquet,
    table_of,
    take_rows,
    warn_of_new_type,
)
from .table import Edited

Column = tuple[pa.Field, pa.ChunkedArray]


class ArrowTable(ColumnarTable):
    def __init__(self, table: pa.Table) -> None:
        super().__init__()
        self._table = table

    def __len__(self) -> int:
        return len(self._table)

    def as_arrow(self) -> pa.Table:
        columns = [
            (field, column) if fits_parquet(column) else self.json_column(field.name, column.to_pylist())
            for field, column in zip(self._table.schema, self._table.columns, strict=True)
        ]
        return table_of(columns, self._table.schema.metadata)

    def take(self, rows: np.ndarray) -> Any:
        return take_rows(self._table, rows)

    def with_changes(self, kept: pa.Table, changes: Changes, edited: Edited) -> Any:
        own = {field.name: (field, cells) for field, cells in zip(kept.schema, kept.columns, strict=True)}
        for name, column in changes.columns.items():
            own[name] = _in_own_type(column, own.get(name), edited)
            warn_if_json(own[name][0], column, edited)
        return table_of([own[name] for name in changes.names], changes.metadata)


class ArrowBatch(ArrowTable):
    def __init__(self, batch: pa.RecordBatch) -> None:
        super().__init__(pa.Table.from_batches([batch]))

    def take(self, rows: np.ndarray) -> pa.RecordBatch:
        return _as_batch(super().take(rows))

    def with_changes(self, kept: pa.RecordBatch, changes: Changes, edited: Edited) -> pa.RecordBatch:
        return _as_batch(super().with_changes(pa.Table.from_batches([kept]), changes, edited))


class HubDataset(ArrowTable):
    def __init__(self, dataset: Any) -> None:
        self._dataset = copy.copy(dataset)  # `set_format` changes a data set in place.
        super().__init__(_table_in(dataset))

    def media_columns(self) -> list[str]:
        kinds = ((name, getattr(kind, "feature", kind)) for name, kind in self._dataset.features.items())
        return [name for name, kind in kinds if type(kind).__name__ in ("Image", "Audio", "Video")]

    def take(self, rows: np.ndarray) -> Any:
        # By default, `datasets` would leave a file with the row numbers beside the data set's own files.
        return self._dataset.select(rows.tolist(), keep_in_memory=True)

    def with_changes(self, kept: Any, changes: Changes, edited: Edited) -> Any:
        import datasets

        table = super().with_changes(before := _table_in(kept), changes, edited)
        info = kept.info.copy()
        info.features = datasets.Features.from_arrow_schema(table.schema.remove_metadata())
        features = kept.features  # Each access would copy them all.
        for name in set(table.column_names) & set(before.column_names):
            if table.field(name).type == before.field(name).type:
                info.features[name] = features[name]
        # Without a fingerprint, `datasets` would hash the whole table to make one.
        result = datasets.Dataset(table, info, kept.split, fingerprint=uuid.uuid4().hex[:16])
        hidden = set(kept.column_names) - set(kept.format["columns"])
        shown = [name for name in table.column_names if name not in hidden] if hidden else None
        style = kept.format
        result.set_format(style["type"], shown, style["output_all_columns"], **style["format_kwargs"])
        return result


def _in_own_type(column: ChangedColumn, own: Column | None, edited: Edited) -> Column:
    """Cast a changed column back to the caller's type, which Parquet may have changed, if its values fit."""
    field, cells = column.field, column.after.column(0)
    if own is None or not column.keeps_type:  # The user has already been warned of a new type.
        return field, cells
    if values.is_json(own[0]) == values.is_json(field):
        with contextlib.suppress(*CONVERSION_ERRORS):
            return own[0].with_nullable(own[0].nullable or field.nullable), cast_like(cells, own[1])
        warn_of_new_type(field.name, own[0].type, field.type, edited)
    return field, cells


def warn_if_json(field: pa.Field, column: ChangedColumn, edited: Edited) -> None:
    if values.is_json(field) and not (column.keeps_type and isinstance(field.type, pa.JsonType)):
        edited.warn(
            f"Arrow has no plain type for the new values of the column {field.name!r}, so it holds JSON "
            "text. A list of dicts keeps plain values."
        )


def cast_like(cells: pa.ChunkedArray, old: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast `cells` to the type of `old`.

    A categorical keeps its categories if they cover all values. Otherwise it loses the unused ones, and the
    new ones are appended.
    """
    if not pa.types.is_dictionary(kind := old.type):
        return cells.cast(kind)
    cells, categories = cells.cast(kind.value_type), old.unify_dictionaries().chunk(0).dictionary
    used = cells.drop_null().unique()
    if len(new := used.filter(pc.invert(pc.is_in(used, categories)))):
        categories = pa.concat_arrays([categories.filter(pc.is_in(categories, used)), new])
    codes = pc.index_in(cells, categories).cast(kind.index_type).combine_chunks()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, categories, ordered=kind.ordered)])


def _as_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def _table_in(dataset: Any) -> pa.Table:
    """The data set's rows. Unlike `dataset.data`, this follows a `select`, `filter` or `shuffle`."""
    return dataset.with_format("arrow")[:]
