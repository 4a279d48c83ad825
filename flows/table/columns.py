"""The base of tables that have columns. The stages read them as Parquet."""

import itertools
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...infra.errors import InputError
from ...infra.formats.tables import values
from ...infra.formats.tables.inferred_schema import InferredSchema
from ...infra.output.writers import from_values
from ...infra.sizes import MB
from ...tasks.records.values import is_same
from .python_values import PythonValues
from .table import Edited, Table

_ROW_GROUP_BYTES = 16 * MB
CONVERSION_ERRORS = pa.ArrowException, TypeError, ValueError, OverflowError


@dataclass(frozen=True)
class ChangedColumn:
    """A column that the steps added or changed, with only the kept rows."""

    before: pa.Table | None  # Both tables have only this column. `before` is None if the column is new.
    after: pa.Table

    @property
    def field(self) -> pa.Field:
        return self.after.field(0)

    @property
    def keeps_type(self) -> bool:
        return self.before is not None and values.alike(self.before.schema, self.after.schema)


@dataclass(frozen=True)
class Changes:
    names: list[str]  # The names of all the result's columns, in order.
    columns: Mapping[str, ChangedColumn]
    metadata: Mapping[bytes, bytes] | None


class ColumnarTable(Table):
    suffix = "parquet"

    def __init__(self) -> None:
        self.values = PythonValues()

    @abstractmethod
    def as_arrow(self) -> pa.Table:
        """The table for the stages. A column that Parquet cannot hold must be a `json_column`."""

    @abstractmethod
    def with_changes(self, kept: Any, changes: Changes, edited: Edited) -> Any:
        """Apply the changes to `kept`, which comes from `take` and may be modified in place."""

    def write(self, path: Path) -> None:
        table = self.as_arrow()
        if len(self) and not table.num_columns:
            raise InputError("The table has no columns.")
        if repeated := [name for name, count in Counter(table.column_names).items() if count > 1]:
            raise InputError(f"The table has several columns named {repeated[0]!r}. Rename them.")
        rows = max(1, len(table) * _ROW_GROUP_BYTES // max(1, table.nbytes))
        pq.write_table(table, path, rows, compression="none", use_dictionary=False, write_statistics=False)

    def take_edited(self, rows: np.ndarray, edited: Edited) -> Any:
        before = take_rows(read_parquet(edited.source), rows)
        after = take_rows(pa.concat_tables(map(read_parquet, edited.files)), edited.order)
        after, old = _with_other_fields_unpacked(after, before, edited), set(before.column_names)
        columns = {}
        for place, name in enumerate(after.column_names):
            column = ChangedColumn(
                _only_column(before, name) if name in old else None, _only_column(after, place)
            )
            if not (column.keeps_type and _has_same_values(column.before, column.after)):
                columns[name] = column
        if not columns and after.column_names == before.column_names:
            return self.take(rows)
        changes = Changes(after.column_names, columns, after.schema.metadata)
        return self.with_changes(self.take(rows), changes, edited)

    def json_column(self, name: str, cells: Iterable[Any]) -> tuple[pa.Field, pa.Array]:
        texts = [None if cell is None else self.values.encode(cell) for cell in cells]
        return pa.field(name, pa.large_string(), metadata=values.JSON_MARK), pa.array(
            texts, pa.large_string()
        )

    def changed_cells(self, cells: Iterable[Any], column: ChangedColumn) -> list[Any]:
        """Apply a column's changes to `cells`, its kept Python objects. Unchanged ones stay as they are."""
        return list(map(self.values.with_changes, cells, cells_of(column.before), cells_of(column.after)))


def table_of(columns: Sequence[tuple[pa.Field, Any]], metadata: Mapping[bytes, bytes] | None) -> pa.Table:
    return pa.table([array for _, array in columns], pa.schema([field for field, _ in columns], metadata))


def fits_parquet(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether Parquet can hold the column. Some types always fail, and others only with a null."""
    null = [column.is_null().index(True).as_py()] if column.null_count else []
    sample = pa.concat_tables(pa.table([column[row : row + 1]], ["a"]) for row in [0, *null])
    try:
        pq.write_table(sample, sink := pa.BufferOutputStream())
        pq.ParquetFile(pa.BufferReader(sink.getvalue())).read(use_threads=False)
    except (*CONVERSION_ERRORS, OSError):
        return False
    return True


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    if np.array_equal(rows, np.arange(len(table))):
        return table
    try:
        return table.take(rows)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        # Arrow cannot take from some types, nor more than 2 GB of strings, but it can slice them.
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return pa.concat_tables(table.slice(run[0] if len(run) else 0, len(run)) for run in runs)


def cells_of(column: pa.Table) -> list[Any]:
    """The values of a table's one column, as the steps see them."""
    chunks = (values.values(chunk, column.field(0)) for chunk in column.column(0).chunks)
    return list(itertools.chain.from_iterable(chunks))


def warn_of_new_type(name: str, old: object, new: object, edited: Edited) -> None:
    edited.warn(f"new values of the column {name!r} do not fit {old}, so it is now {new}")


def _only_column(table: pa.Table, column: str | int) -> pa.Table:
    return table_of([(table.field(column), table.column(column))], None)


def _with_other_fields_unpacked(after: pa.Table, before: pa.Table, edited: Edited) -> pa.Table:
    """Give each field its own column again, where `write` has packed several into one column of JSON.

    In a very wide table, `write` does that to the new fields and to the columns whose new values do not fit
    their type. The scan cannot warn of the new types, because they are only inferred here.
    """
    packed = next((n for n, field in enumerate(after.schema) if values.holds_others(field)), None)
    if packed is None or any(map(values.holds_others, before.schema)):
        return after
    records = [record or {} for record in cells_of(_only_column(after, packed))]
    after = after.remove_column(packed)
    old_types = {field.name: field.type for field in before.schema}
    for name in dict.fromkeys(itertools.chain.from_iterable(records)):
        inferred = InferredSchema()
        inferred.add({name: record.get(name)} for record in records)
        (field,) = inferred.schema()
        after = after.append_column(field, from_values([record.get(name) for record in records], field))
        old_type = old_types.get(name, pa.null())
        if old_type not in (field.type, pa.null()) and name not in edited.converted_fields:
            warn_of_new_type(name, old_type, field.type, edited)
    # The caller's own columns return to their places, and the new ones follow.
    places = {name: n for n, name in enumerate(old_types)}
    return after.select(sorted(after.column_names, key=lambda name: places.get(name, len(places))))


def read_parquet(path: Path | str) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(use_threads=False)


def _has_same_values(first: pa.Table, second: pa.Table) -> bool:
    """Compare two columns by value. Arrow's own test fails on NaN and on categoricals coded differently."""
    kind = first.field(0).type
    if first.column(0).equals(second.column(0)):
        return True
    return not values.is_string(kind) and is_same(cells_of(first), cells_of(second))
