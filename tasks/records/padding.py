"""Removing the nulls and floats that a table's struct columns added to objects, but no others."""

from collections.abc import Collection
from typing import Any

import pyarrow as pa

from ...infra.formats.tables.values import is_list
from .values import BINARY_KEYS, decoded


def without_padding(row: dict[str, Any], names: Collection[str], schema: pa.Schema) -> dict[str, Any]:
    """A copy of the row in which the columns with these names are as their objects were written.

    A struct gives each object the keys of all the others, as nulls, and may store 1 as 1.0. What a column
    holds as JSON text is exact, so a null that a tool was called with stays there.
    """
    columns = (field for field in schema if field.name in names and field.name in row)
    return row | {field.name: _unpadded(row[field.name], field.type) for field in columns}


def _unpadded(value: Any, kind: pa.DataType) -> Any:
    if isinstance(value, dict) and pa.types.is_struct(kind):
        return {
            key: item if type(item) is bytes and key in BINARY_KEYS else _unpadded(item, kind.field(key).type)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list) and is_list(kind):
        return [_unpadded(item, kind.value_type) for item in value]
    if isinstance(value, float) and pa.types.is_floating(kind) and value.is_integer():
        return int(value)
    return decoded(value)
