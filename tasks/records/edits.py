"""Putting edits into fetched records. Every other byte of a line, and every other column, stays as it is."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ...infra.formats.json import codec as json_codec
from ...infra.formats.tables import dictionaries
from ...infra.formats.tables import values as columns
from .chats import canonical
from .fields import Path
from .record import Edits

_Strings = dict[Path, str]

_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[][{},]', re.DOTALL)
_QUOTE, _COMMA, _OBJECT, _ARRAY = b'",{['


def dump_edits(edits: Edits) -> bytes:
    return json_codec.encode([list(edits.strings.items()), edits.fields, edits.deleted]).encode()


def load_edits(stored: bytes | memoryview) -> Edits:
    strings, fields, deleted = json_codec.decode(stored)
    return Edits({tuple(path): text for path, text in strings}, fields, deleted)


def apply(chunk: bytes | pa.RecordBatch, edits: Mapping[int, Edits]) -> bytes | pa.RecordBatch:
    """`chunk` is whole lines or rows, and `edits` is by their position in it."""
    strings = {row: edit.strings for row, edit in edits.items() if edit.strings}
    fields = {row: edit for row, edit in edits.items() if edit.new_values()}
    if not isinstance(chunk, bytes):
        arrays = _in_fields(list(chunk.schema), chunk.columns, strings)
        return _set_columns(pa.RecordBatch.from_arrays(arrays, schema=chunk.schema), fields)
    lines = chunk.split(b"\n")
    for row, changes in strings.items():
        lines[row] = _in_json(lines[row], changes)
    for row, edit in fields.items():
        lines[row] = _set_members(lines[row], edit)
    return b"\n".join(lines)


def _set_members(line: bytes, edits: Edits) -> bytes:
    """Replace, delete and append members of a JSON object, and copy the others."""
    members: list[bytes] = []
    depth, start, name, seen = 0, 0, None, set()
    for token in _TOKEN.finditer(line):
        mark = line[token.start()]
        if depth == 1 and mark == _QUOTE and name is None:
            name = json_codec.decode(token[0])
        elif depth == 1 and mark in b",}" and name is not None:
            if name in edits.fields:
                members.append(_member(name, edits.fields[name]))
            elif name not in edits.deleted:
                members.append(line[start : token.start()])
            seen.add(name)
            name = None
        depth += (mark in b"{[") - (mark in b"}]")
        if depth == 1 and name is None:
            start = token.end()
    members += [_member(name, value) for name, value in edits.fields.items() if name not in seen]
    return b"{%b}" % b",".join(members)


def _member(name: str, value: Any) -> bytes:
    return json_codec.encode({name: value})[1:-1].encode()


def _set_columns(batch: pa.RecordBatch, edits: Mapping[int, Edits]) -> pa.RecordBatch:
    """A column keeps its type if its new values fit. Otherwise it becomes JSON, for the writer to type."""
    changed: dict[str, dict[int, Any]] = defaultdict(dict)
    others = next(filter(columns.holds_others, batch.schema), None)
    for row, edit in edits.items():
        for name, value in edit.new_values().items():
            if others is None or name in batch.schema.names:
                changed[name][row] = value
                continue
            (stored,) = columns.values(batch[others.name].slice(row, 1), others)
            held = changed[others.name].setdefault(row, stored or {})
            held[name] = value
            if name in edit.deleted:
                del held[name]
    for name, values in changed.items():
        if name not in batch.schema.names:
            batch = batch.append_column(name, pa.nulls(batch.num_rows))
        field = batch.schema.field(name).with_type(dictionaries.decoded_type(batch[name].type))
        old = dictionaries.decode(batch[name], field.type)
        if (new := to_array(list(values.values()), field)) is None:
            merged = [values.get(row, value) for row, value in enumerate(columns.values(old, field))]
            field = pa.field(name, pa.string(), metadata=columns.JSON_MARK)
            array = to_array(merged, field)
        else:
            # Joining slices works for every type, while `take` does not.
            parts: list[pa.Array] = []
            copied = 0
            for n, row in enumerate(values):
                parts += old[copied:row], new[n : n + 1]
                copied = row + 1
            array = pa.concat_arrays([*parts, old[copied:]])
        batch = batch.set_column(batch.schema.get_field_index(name), field, array)
    return batch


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


def _in_json(text: bytes, edits: _Strings) -> bytes:
    pieces: list[bytes | memoryview] = []
    path: list[str | int | None] = []  # None stands for a key that is yet to come.
    view, copied = memoryview(text), 0
    for token in _TOKEN.finditer(text):
        start, stop = token.span()
        if (mark := text[start]) == _QUOTE:
            if path and path[-1] is None:
                path[-1] = json_codec.decode(view[start:stop])
            elif (new := edits.get(tuple(path))) is not None:  # type: ignore[arg-type]
                pieces += view[copied:start], json_codec.encode(new).encode()
                copied = stop
        elif mark == _COMMA:
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif mark in (_OBJECT, _ARRAY):
            path.append(0 if mark == _ARRAY else None)
        else:
            path.pop()
    return b"".join([*pieces, view[copied:]])


def _in_fields(
    fields: list[pa.Field], arrays: list[pa.Array], edits: Mapping[int, _Strings]
) -> list[pa.Array]:
    places = {field.name: n for n, field in enumerate(fields) if not columns.holds_others(field)}
    others = next((n for n, field in enumerate(fields) if columns.holds_others(field)), -1)
    inner: dict[int, dict[int, _Strings]] = defaultdict(lambda: defaultdict(dict))
    for row, changes in edits.items():
        for path, text in changes.items():
            place, rest = (places[path[0]], path[1:]) if path[0] in places else (others, path)
            inner[place][row][rest] = text
    return [
        _in_array(array, columns.is_json(field), inner[n]) if n in inner else array
        for n, (field, array) in enumerate(zip(fields, arrays, strict=True))
    ]


def _in_array(array: pa.Array, is_json: bool, edits: Mapping[int, _Strings]) -> pa.Array:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _in_array(array.storage, is_json, edits))
    if pa.types.is_dictionary(kind):
        return _in_array(array.dictionary_decode(), is_json, edits).dictionary_encode().cast(kind)
    if pa.types.is_struct(kind):
        children = _in_fields(list(kind), [array.field(n) for n in range(kind.num_fields)], edits)
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if pa.types.is_nested(kind):
        return _in_lists(array, edits)
    values = array.cast(pa.large_binary()).to_pylist()
    for row, changes in edits.items():
        # A JSON column may hold a text that is not JSON, which was read as it stands.
        spelled = is_json and (() not in changes or values[row].lstrip().startswith(b'"'))
        values[row] = _in_json(values[row], changes) if spelled else changes[()].encode(errors="replace")
    return pa.array(values, pa.large_binary()).cast(kind, safe=False)


def _in_lists(array: pa.Array, edits: Mapping[int, _Strings]) -> pa.Array:
    """Lists of every kind, and maps, which are lists of entries."""
    kind, items = array.type, array.values
    inner: dict[int, _Strings] = defaultdict(dict)
    for row, changes in edits.items():
        fixed = pa.types.is_fixed_size_list(kind)
        first = (array.offset + row) * kind.list_size if fixed else array.offsets[row].as_py()
        for (head, *rest), text in changes.items():
            if pa.types.is_map(kind):
                if isinstance(head, str):
                    head, rest = (
                        items.field(0)[first : first + len(array[row])].index(head).as_py(),
                        [1, *rest],
                    )
                rest[0] = items.type.field(rest[0]).name
            inner[first + int(head)][tuple(rest)] = text
    items = _in_array(items, columns.is_json(kind.field(0)), inner)
    own = array.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(array), own, offset=array.offset, children=[items])
