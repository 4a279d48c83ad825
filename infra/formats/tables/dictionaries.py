"""Decoding dictionary columns for staging and writing, and encoding them again for the output.

A few rows of a dictionary column carry the values of all its rows. That wastes memory, and would publish
the texts of removed records, so dictionaries of strings or bytes are decoded. An ordered dictionary
stays whole, because its categories and their order are part of its type.
"""

from collections.abc import Callable

import pyarrow as pa

from .values import is_string, pack, unpack

_SOURCE_SCHEMA = b"shardwise.source_schema"


def decoded_type(kind: pa.DataType) -> pa.DataType:
    return _map_types(kind, _without_dictionary)


def decoded_schema(schema: pa.Schema) -> pa.Schema:
    """The schema of the decoded columns. Its metadata holds the given schema, for `source_schema`."""
    fields = [field.with_type(decoded_type(field.type)) for field in schema]
    return pa.schema(fields, {_SOURCE_SCHEMA: pack(source_schema(schema))})


def source_schema(schema: pa.Schema) -> pa.Schema:
    packed = (schema.metadata or {}).get(_SOURCE_SCHEMA)
    return unpack(packed) if packed else schema


def decode(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast a slice to its decoded type, sharing no strings with the array that it was cut from."""
    # A slice of string views refers to all of its parent's bytes until it has been cast to plain strings.
    plain = _map_types(array.type, _without_views)
    if plain == array.type == kind:
        return array
    # Without the copy, the cast of a list would convert the items of the whole parent.
    return pa.concat_arrays([array]).cast(plain).cast(kind)


def encode(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give each dictionary column of `schema` one dictionary. Raises ArrowInvalid if its indices overflow."""
    columns = [
        pa.concat_arrays(column.chunks).cast(field.type) if has_dictionary(field.type) else column
        for column, field in zip(table.columns, schema, strict=True)
    ]
    return pa.table(columns, schema=schema)


def has_dictionary(kind: pa.DataType) -> bool:
    children = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(has_dictionary, children))


def _without_dictionary(kind: pa.DataType) -> pa.DataType:
    if not pa.types.is_dictionary(kind) or kind.ordered:
        return kind
    binary = kind.value_type in (pa.binary(), pa.large_binary(), pa.binary_view())
    return _without_views(kind.value_type) if binary or is_string(kind.value_type) else kind


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def _map_types(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Apply `change` to each innermost type of a nested one."""

    def child(field: pa.Field) -> pa.Field:
        return field.with_type(_map_types(field.type, change))

    if pa.types.is_struct(kind):
        return pa.struct(map(child, kind))
    if pa.types.is_map(kind):
        return pa.map_(child(kind.key_field), child(kind.item_field), kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(child(kind.value_field))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(child(kind.value_field), getattr(kind, "list_size", -1))
    return change(kind)
