"""The one schema of Parquet output, with the fields that steps added or changed.

The scan notes a table's own schema, and infers one from the values of other sources. If a step may change any
field, it also infers one from a table's rows as the steps left them, and notes the columns whose new values
their type cannot hold. Only those columns, and new ones, take the inferred type.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa

from ...infra.formats.tables.dictionaries import decoded_schema
from ...infra.formats.tables.files import open_table
from ...infra.formats.tables.inferred_schema import InferredSchema
from ...infra.formats.tables.values import holds_others, is_list
from ..records.field_edits import to_array
from ..records.record import Record
from ..step import Step, converter, edits_any_field, wants_examples
from .results import Scanned

_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_PLAIN_TURN = pa.struct([("role", pa.string()), ("content", pa.string())])


class SchemaCollector:
    """The scan's part, for one span. `table` is the file that it reads, unless that holds JSON Lines."""

    def __init__(self, table: str | None, steps: Sequence[Step]) -> None:
        # A table is opened now, before the scan opens it, so that a large footer is not held twice.
        self._table = InferredSchema.of_table(table) if table else None
        self._inferred = InferredSchema()
        self._watches_table = bool(table) and edits_any_field(steps)
        self._fits: dict[str, bool] = {}  # For each changed column, whether its new values fit its type.
        if table and self._watches_table:
            with open_table(table) as opened:
                self._columns = {field.name: field for field in decoded_schema(opened.schema)}

    def add(self, records: Sequence[Record]) -> None:
        if not self._table or self._watches_table:
            self._inferred.add(record.fields for record in records)
        if not self._watches_table:
            return
        changed: dict[str, list[Any]] = defaultdict(list)
        for edits in filter(None, map(Record.edits, records)):
            for name, value in edits.new_values().items():
                changed[name].append(value)
            self._fits |= dict.fromkeys(edits.rebuilt, False)
        for name, values in changed.items():
            column = self._columns.get(name, pa.field(name, pa.null()))
            self._fits[name] = self._fits.get(name, True) and to_array(values, column) is not None

    def store_in(self, scanned: Scanned) -> None:
        scanned.schema = (self._table or self._inferred).dump()
        if self._watches_table:
            scanned.edited_schema, scanned.fits = self._inferred.dump(), self._fits


def output_schema(
    scanned: Sequence[Scanned], steps: Sequence[Step], warn: Callable[[str], None]
) -> pa.Schema:
    """A field that a step adds gets its declared type, even if it is always null."""
    converting_step = converter(steps)
    converted = converting_step.converts if converting_step else ()
    schema = _edited_schema(scanned, converted, warn)
    if wants_examples(steps):
        for name in set(converted) & set(schema.names):
            schema = schema.set(schema.get_field_index(name), _unpadded(schema.field(name)))
    for n, step in enumerate(steps):
        is_final = not edits_any_field(steps[n + 1 :])  # Otherwise a later step may change or delete it.
        for name, kind in step.adds().items():
            field, index = pa.field(name, _TYPES[kind]), schema.get_field_index(name)
            if index < 0 and is_final:
                schema = schema.append(field)
            elif index >= 0 and (is_final or schema.field(index).type == pa.null()):
                schema = schema.set(index, field)
    return schema


def _unpadded(field: pa.Field) -> pa.Field:
    """The column for lists of objects, which is JSON unless they are plain turns.

    A struct would pad each object with the keys of all the others, and a model would see them.
    """
    item = field.type.value_type if is_list(field.type) else pa.null()
    is_plain = pa.types.is_struct(item) and set(item) == set(_PLAIN_TURN)
    return pa.field(field.name, pa.list_(_PLAIN_TURN) if is_plain else pa.json_())


def _edited_schema(
    scanned: Sequence[Scanned], converted: Sequence[str], warn: Callable[[str], None]
) -> pa.Schema:
    schema = _merged(span.schema for span in scanned)
    if not any(span.edited_schema for span in scanned):
        return schema
    changed = {name for span in scanned for name in span.fits}
    retyped = {name for span in scanned for name, fits in span.fits.items() if not fits} | set(converted)
    before = {field.name: field for field in schema if not holds_others(field)}
    after = list(_merged(span.edited_schema or span.schema for span in scanned))
    if any(map(holds_others, after)) and len(before) == len(schema):
        # There are too many columns to infer them all, so the table's own keep their types. New and
        # retyped fields go into the column of other fields, which is the last.
        other_fields = after[-1]
        after = [field for field in schema if field.name not in retyped]
        if retyped:
            after.append(other_fields)
    fields = []
    for field in after:
        old = before.get(field.name, field)
        if old.name in retyped:
            fields.append(field)
        else:
            fields.append(old.with_nullable(old.nullable or old.name in changed))
        if old.type not in (fields[-1].type, pa.null()) and old.name not in converted:
            warn(f"new values of the column {old.name!r} do not fit {old.type}, so it is now {field.type}")
    metadata = schema.metadata
    # pandas would cast a retyped column back to the type in its metadata. `datasets` checks its own first.
    if pandas := schema.pandas_metadata:
        pandas["columns"] = [entry for entry in pandas["columns"] if entry["field_name"] not in retyped]
        metadata |= {b"pandas": json.dumps(pandas).encode()}
    return pa.schema(fields, metadata)


def _merged(dumps: Iterable[str | None]) -> pa.Schema:
    merged = InferredSchema()
    for dump in filter(None, dumps):
        merged.merge(InferredSchema.load(dump))
    return merged.schema()
