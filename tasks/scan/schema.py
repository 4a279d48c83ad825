"""The one schema of Parquet output, with the fields that steps added or changed.

The scan notes a table's own schema, and infers one from the values of other sources. If a step may change any
field, it also infers one from a table's rows as the steps left them, and notes the columns whose new values
their type cannot hold. Only those columns, and new ones, take the inferred type.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa

from ...infra.formats.tables.dictionaries import decoded_schema
from ...infra.formats.tables.files import open_table
from ...infra.formats.tables.inferred_schema import InferredSchema
from ...infra.formats.tables.values import holds_others
from ..records.field_edits import to_array
from ..records.record import Record
from ..step import Step, edits_any_field
from .results import Scanned

_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class SchemaCollector:
    """The scan's part, for one span. `table` is the file that it reads, unless that holds JSON Lines."""

    def __init__(self, table: str | None, steps: Sequence[Step]) -> None:
        self._table, self._inferred = table, InferredSchema()
        self._watches_table = bool(table) and edits_any_field(steps)
        self._retyped: set[str] = set()
        if table and self._watches_table:
            with open_table(table) as opened:
                self._columns = {field.name: field for field in decoded_schema(opened.schema)}

    def add(self, records: Sequence[Record]) -> None:
        if not self._table or self._watches_table:
            self._inferred.add(record.fields for record in records)
        changed: dict[str, list[Any]] = defaultdict(list)
        for edits in filter(None, map(Record.edits, records)) if self._watches_table else ():
            for name, value in edits.new_values().items():
                changed[name].append(value)
        for name, values in changed.items():
            if name not in self._columns or to_array(values, self._columns[name]) is None:
                self._retyped.add(name)

    def store_in(self, scanned: Scanned) -> None:
        scanned.schema = (InferredSchema.of_table(self._table) if self._table else self._inferred).dump()
        if self._watches_table:
            scanned.edited_schema, scanned.retyped = self._inferred.dump(), self._retyped


def output_schema(
    scanned: Sequence[Scanned], steps: Sequence[Step], warn: Callable[[str], None]
) -> pa.Schema:
    """A field that a step adds gets its declared type, even if it is always null."""
    schema = _edited_schema(scanned, warn)
    for n, step in enumerate(steps):
        is_final = not edits_any_field(steps[n + 1 :])  # Otherwise a later step may change or delete it.
        for name, kind in step.adds().items():
            field, index = pa.field(name, _TYPES[kind]), schema.get_field_index(name)
            if index < 0 and is_final:
                schema = schema.append(field)
            elif index >= 0 and (is_final or schema.field(index).type == pa.null()):
                schema = schema.set(index, field)
    return schema


def _edited_schema(scanned: Sequence[Scanned], warn: Callable[[str], None]) -> pa.Schema:
    schema = _merged(span.schema for span in scanned)
    if not any(span.edited_schema for span in scanned):
        return schema
    retyped = {name for span in scanned for name in span.retyped}
    before = {field.name: field for field in schema if not holds_others(field)}
    fields, metadata = [], schema.metadata
    for field in _merged(span.edited_schema or span.schema for span in scanned):
        old = before.get(field.name)
        fields.append(field if old is None or field.name in retyped else old)
        if old is not None and old.type not in (fields[-1].type, pa.null()):
            warn(
                f"the new values of the column {old.name!r} do not fit {old.type}, so it is now {field.type}"
            )
            metadata = None  # What pandas or `datasets` noted there is no longer true.
    return pa.schema(fields, metadata)


def _merged(dumps: Iterable[str | None]) -> pa.Schema:
    merged = InferredSchema()
    for dump in filter(None, dumps):
        merged.merge(InferredSchema.load(dump))
    return merged.schema()
