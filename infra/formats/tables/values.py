"""Arrow columns as plain values, each exact and ready for JSON.

| Arrow | Value |
|---|---|
| timestamp | ISO 8601 text with every digit of its unit; in UTC and ending in `Z` if it has a time zone |
| date, time, duration | ISO 8601 text |
| decimal | a Decimal, which JSON gets as a string of its digits, since most parsers would round a number |
| binary, or a string that is not UTF-8 | bytes, which JSON gets as base64 |
| float | the same number; NaN and the infinities stay, and JSON gets `NaN` and `Infinity` |
| map | an object if its keys are distinct strings, or else a list of [key, value] |
| JSON text | the value that it spells |
| UUID | its usual text |
"""

import base64
import decimal
import itertools
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..json import codec as json_codec

# Marks a string column as JSON text, where Arrow's own JSON type would not do (see `inferred_schema`).
JSON_MARK = {b"shardwise.encoding": b"json"}
# When records have too many distinct keys, those that some records lack share one column with this mark.
OTHERS_MARK = {**JSON_MARK, b"shardwise.holds": b"other fields"}

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def is_json(field: pa.Field) -> bool:
    return isinstance(field.type, pa.JsonType) or JSON_MARK.items() <= (field.metadata or {}).items()


def holds_others(field: pa.Field) -> bool:
    """Whether this is the column that holds, as a JSON object, the fields without a column of their own."""
    return OTHERS_MARK.items() <= (field.metadata or {}).items()


def alike(first: pa.Schema, second: pa.Schema) -> bool:
    """Whether the same arrays mean the same values under both schemas."""
    return first.equals(second) and list(map(is_json, first)) == list(map(is_json, second))


def pack(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def unpack(packed: str | bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(packed)))


def is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    records = _as_records(list(batch.schema), batch.columns, batch.num_rows)
    for field in filter(holds_others, batch.schema):
        for record in records:
            record.update(record.pop(field.name) or {})
    return records


def binary_as_text(batch: pa.RecordBatch, names: Collection[str], output: pa.Schema | None) -> pa.RecordBatch:
    """Cast the named columns from binary to text where they go into JSON, which would make them base64."""
    for index, field in enumerate(batch.schema):
        if field.name not in names or (kind := _as_text(field.type)) == field.type:
            continue
        if output is None or field.name not in output.names or is_json(output.field(field.name)):
            batch = batch.set_column(index, field.with_type(kind), batch.column(index).cast(kind, safe=False))
    return batch


def _as_text(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_as_text(field.type)) for field in kind])
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _as_text(kind.value_type), kind.ordered)
    if is_list(kind) and (item := _as_text(kind.value_type)) != kind.value_type:
        return pa.large_list(item)
    return pa.large_string() if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) else kind


def values(array: pa.Array, field: pa.Field) -> list[Any]:
    if is_json(field):
        return [_parse(text) for text in _plain(getattr(array, "storage", array))]
    return _plain(array)


def _as_records(fields: list[pa.Field], arrays: list[pa.Array], length: int) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = [{} for _ in range(length)]
    for field, array in zip(fields, arrays, strict=True):
        name = field.name
        for record, value in zip(records, values(array, field), strict=True):
            record[name] = value
    return records


def _parse(text: str | bytes | None) -> Any:
    try:
        return None if text is None else json_codec.decode(text)
    except (ValueError, RecursionError):
        return text


def _plain(array: pa.Array) -> list[Any]:
    kind = array.type
    if is_string(kind):
        return _strings(array)
    if isinstance(kind, pa.UuidType):
        return _with_nulls(array, [str(value) for value in array.to_pylist()])
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(array.storage)
    if pa.types.is_dictionary(kind):
        return _plain(array.dictionary_decode())
    if pa.types.is_struct(kind):
        return _with_nulls(array, _as_records(list(kind), array.flatten(), len(array)))
    if pa.types.is_map(kind):
        return _maps(array)
    if is_list(kind) and pa.types.is_floating(kind.value_type) and not _has_nulls(array):
        # Embeddings: Arrow takes ten times as long as NumPy to make Python's floats.
        numbers, ends = array.flatten().to_numpy(), np.cumsum(pc.list_value_length(array)).tolist()
        return [numbers[start:stop].tolist() for start, stop in itertools.pairwise([0, *ends])]
    if is_list(kind):
        items = iter(values(array.flatten(), kind.value_field))
        lengths = pc.list_value_length(array).to_pylist()
        return [None if length is None else list(itertools.islice(items, length)) for length in lengths]
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return _times(array)
    return array.to_pylist()


def _has_nulls(lists: pa.Array) -> bool:
    return bool(lists.null_count or lists.flatten().null_count)


def _with_nulls(array: pa.Array, items: list[Any]) -> list[Any]:
    if not array.null_count:
        return items
    return [item if valid else None for item, valid in zip(items, array.is_valid().to_pylist(), strict=True)]


def _strings(array: pa.Array) -> list[Any]:
    """A string that is not UTF-8 comes back as bytes. The array is halved until such a string is alone."""
    try:
        return array.to_pylist()
    except UnicodeDecodeError:
        if len(array) == 1:
            return array.cast(pa.large_binary()).to_pylist()
        return _strings(array[: len(array) // 2]) + _strings(array[len(array) // 2 :])


def _maps(array: pa.Array) -> list[Any]:
    entry = pa.struct([array.type.key_field, array.type.item_field])
    maps: list[Any] = []
    for entries in _plain(array.cast(pa.list_(entry))):
        if entries is None:
            maps.append(None)
            continue
        pairs = [list(entry.values()) for entry in entries]
        as_object = len({key for key, _ in pairs if isinstance(key, str)}) == len(pairs)
        maps.append(dict(pairs) if as_object else pairs)
    return maps


def _times(array: pa.Array) -> list[Any]:
    """Spell times in ISO 8601. Python's own types are not used: they end at microseconds and year 9999."""
    kind = array.type
    if pa.types.is_time(kind):
        return array.cast(pa.string()).to_pylist()
    ticks = array.view(pa.int32() if kind.bit_width == 32 else pa.int64()).fill_null(0).to_numpy()
    if pa.types.is_duration(kind):
        seconds = (decimal.Decimal(tick).scaleb(-_DIGITS[kind.unit]) for tick in ticks.tolist())
        return _with_nulls(array, [f"{'-' if second < 0 else ''}PT{abs(second):f}S" for second in seconds])
    if pa.types.is_date(kind):
        days = ticks.astype("datetime64[D]" if kind == pa.date32() else "datetime64[ms]")
        return _with_nulls(array, np.datetime_as_string(days, unit="D").tolist())
    moments = ticks.astype(f"datetime64[{kind.unit}]")
    return _with_nulls(array, np.datetime_as_string(moments, timezone="UTC" if kind.tz else "naive").tolist())
