"""Whether the values that a step gave a field fit the type of its column."""

from typing import Any

import pyarrow as pa

from ...infra.formats.json import codec as json_codec
from ...infra.formats.tables import values as columns
from .chats import canonical


def to_array(values: list[Any], field: pa.Field) -> pa.Array | None:
    """The JSON values as a column like `field`, or None if that would not give them back exactly."""
    if not field.nullable and None in values:
        return None
    if columns.is_json(field):
        return pa.array([None if value is None else json_codec.encode(value) for value in values], field.type)
    try:
        array = pa.array(values, _with_text_leaves(field.type)).cast(field.type)
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return None
    wanted, stored = (json_codec.encode(canonical(side)) for side in (values, columns.values(array, field)))
    return array if wanted == stored else None


def _with_text_leaves(kind: pa.DataType) -> pa.DataType:
    """Times and decimals are strings in JSON, which Arrow parses only in a cast."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_text_leaves(field.type)) for field in kind])
    if columns.is_list(kind) and (item := _with_text_leaves(kind.value_type)) != kind.value_type:
        return pa.list_(item)
    return pa.string() if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) else kind
