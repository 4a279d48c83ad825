"""Arrow tables, and the Hugging Face data sets that hold one."""

import copy
import uuid
from typing import Any

import numpy as np
import pyarrow as pa

from ...infra.formats.tables import dictionaries, values
from .columns import CONVERSION_ERRORS, ChangedColumn, Changes, Columns, fits_parquet, table_of, take_rows
from .table import Edited


class ArrowTable(Columns):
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
        def column(name: str) -> tuple[pa.Field, pa.ChunkedArray]:
            field = kept.field(name) if name in kept.column_names else None
            if name not in changes.columns:
                return field, kept[name]
            return in_arrow(changes.columns[name], field, edited)

        return table_of(list(map(column, changes.names)), changes.metadata)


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

    def take(self, rows: np.ndarray) -> Any:
        # By default, `datasets` would leave a file with the row numbers beside the data set's own files.
        return self._dataset.select(rows.tolist(), keep_in_memory=True)

    def with_changes(self, kept: Any, changes: Changes, edited: Edited) -> Any:
        import datasets

        table = super().with_changes(before := _table_in(kept), changes, edited)
        info = kept.info.copy()
        info.features = datasets.Features.from_arrow_schema(table.schema.remove_metadata())
        for name in set(table.column_names) & set(before.column_names):
            if table.field(name).type == before.field(name).type:
                info.features[name] = kept.features[name]
        # Without a fingerprint, `datasets` would hash the whole table to make one.
        result = datasets.Dataset(table, info, kept.split, fingerprint=uuid.uuid4().hex[:16])
        hidden = set(kept.column_names) - set(kept.format["columns"])
        shown = [name for name in table.column_names if name not in hidden] if hidden else None
        style = kept.format
        result.set_format(style["type"], shown, style["output_all_columns"], **style["format_kwargs"])
        return result


def in_arrow(column: ChangedColumn, own: pa.Field | None, edited: Edited) -> tuple[pa.Field, pa.ChunkedArray]:
    """The column in its `own` type, which Parquet may have changed, if the steps' values still fit that."""
    field, array = column.field, column.after.column(0)
    if own is not None and column.keeps_type and values.is_json(own) == values.is_json(field):
        try:
            if dictionaries.has_dictionary(own.type):
                array = array.cast(dictionaries.decoded_type(array.type)).combine_chunks()
            return own.with_nullable(own.nullable or field.nullable), array.cast(own.type)
        except CONVERSION_ERRORS:
            array = column.after.column(0)
    if values.is_json(field):
        edited.warn(
            f"Arrow has no plain type for the new values of the column {field.name!r}, so it holds JSON "
            "text. A list of dicts keeps plain values."
        )
    elif own is not None and column.keeps_type:
        edited.warn(f"new values of the column {own.name!r} do not fit {own.type}, so it is now {field.type}")
    return field, array


def _as_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def _table_in(dataset: Any) -> pa.Table:
    """Unlike `dataset.data`, this follows a `select`, `filter` or `shuffle`."""
    return dataset.with_format("arrow")[:]
