"""Putting edits into fetched records. Every other byte of a line, and every other column, stays as it is."""

import io
from collections import defaultdict
from collections.abc import Mapping
from typing import cast

import msgspec
import pyarrow as pa

from ...infra.formats.json import codec as json_codec
from ...infra.formats.json import turn_lists
from ...infra.formats.tables import values as columns
from .field_edits import JSON_TOKEN, set_columns, set_long_strings, set_members
from .fields import Path
from .record import Edits

_Strings = dict[Path, str]

_QUOTE, _COMMA, _OBJECT, _ARRAY = b'",{['


class _Outline(msgspec.Struct, array_like=True):
    """Stored `Edits` whose new values are left as JSON."""

    strings: list[tuple[tuple[str | int, ...], msgspec.Raw]]
    fields: dict[str, msgspec.Raw]
    deleted: list[str]
    rebuilt: list[str] = []


_decode_outline = msgspec.json.Decoder(_Outline).decode


def dump_edits(edits: Edits) -> bytes:
    rebuilt = [edits.rebuilt] if edits.rebuilt else []
    stored = [list(edits.strings.items()), edits.fields, edits.deleted, *rebuilt]
    is_text = all(type(value) is str for value in edits.fields.values())
    return json_codec.encode_text(stored) if is_text else json_codec.encode(stored).encode()


def load_edits(stored: bytes | memoryview) -> Edits:
    strings, *others = json_codec.decode(stored)
    return Edits({tuple(path): text for path, text in strings}, *others)


def load_for_lines(stored: bytes | memoryview) -> Edits:
    """Like `load_edits`, but new values stay in JSON where they can, to be copied into a line as they are."""
    try:
        edits = _decode_outline(stored)
    except (msgspec.DecodeError, ValueError, RecursionError):  # It holds NaN, for example.
        return load_edits(stored)
    return Edits(cast(_Strings, dict(edits.strings)), edits.fields, edits.deleted, edits.rebuilt)


def apply(chunk: bytes | pa.RecordBatch, edits: Mapping[int, Edits]) -> bytes | pa.RecordBatch:
    """Apply edits to a chunk of whole lines or rows. `edits` is keyed by position in the chunk, ascending."""
    strings = {row: edit.strings for row, edit in edits.items() if edit.strings}
    fields = {row: edit for row, edit in edits.items() if edit.new_values()}
    if not isinstance(chunk, bytes):
        arrays = _replace_in_fields(list(chunk.schema), chunk.columns, strings)
        return set_columns(pa.RecordBatch.from_arrays(arrays, schema=chunk.schema), fields)
    lines = io.BytesIO(chunk).readlines()  # For long lines, this is much faster than `split`.
    for row, changes in strings.items():
        if turn_lists.is_bare(lines[row]):  # Such a line is the value of the record's only field.
            changes = {path[1:]: text for path, text in changes.items()}
        lines[row] = _replace_in_json(lines[row], changes)
    for row, edit in fields.items():
        lines[row] = set_members(turn_lists.as_object(lines[row][:-1]), edit) + b"\n"
    return b"".join(lines)


def _replace_in_json(text: bytes, edits: _Strings) -> bytes:
    """Replace the strings at these paths in a JSON text, and copy all other bytes."""
    if (edited := set_long_strings(text, edits)) is not None:
        return edited
    pieces: list[bytes | memoryview] = []
    path: list[str | int | None] = []  # None stands for a key that is yet to come.
    view, copied = memoryview(text), 0
    for token in JSON_TOKEN.finditer(text):
        start, stop = token.span()
        if (mark := text[start]) == _QUOTE:
            if path and path[-1] is None:
                path[-1] = json_codec.decode(view[start:stop])
            elif (new := edits.get(tuple(path))) is not None:  # type: ignore[arg-type]
                pieces += view[copied:start], json_codec.encode_text(new)
                copied = stop
        elif mark == _COMMA:
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif mark in (_OBJECT, _ARRAY):
            path.append(0 if mark == _ARRAY else None)
        else:
            path.pop()
    return b"".join([*pieces, view[copied:]])


def _replace_in_fields(
    fields: list[pa.Field], arrays: list[pa.Array], edits: Mapping[int, _Strings]
) -> list[pa.Array]:
    """Replace strings in the columns of a table, or in the children of a struct."""
    places = {field.name: n for n, field in enumerate(fields) if not columns.holds_others(field)}
    others = next((n for n, field in enumerate(fields) if columns.holds_others(field)), -1)
    inner: dict[int, dict[int, _Strings]] = defaultdict(lambda: defaultdict(dict))
    for row, changes in edits.items():
        for path, text in changes.items():
            place, rest = (places[path[0]], path[1:]) if path[0] in places else (others, path)
            inner[place][row][rest] = text
    return [
        _replace_in_array(array, columns.is_json(field), inner[n]) if n in inner else array
        for n, (field, array) in enumerate(zip(fields, arrays, strict=True))
    ]


def _replace_in_array(array: pa.Array, is_json: bool, edits: Mapping[int, _Strings]) -> pa.Array:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _replace_in_array(array.storage, is_json, edits))
    if pa.types.is_dictionary(kind):
        return _replace_in_array(array.dictionary_decode(), is_json, edits).dictionary_encode().cast(kind)
    if pa.types.is_struct(kind):
        children = _replace_in_fields(list(kind), [array.field(n) for n in range(kind.num_fields)], edits)
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if pa.types.is_nested(kind):
        return _replace_in_lists(array, edits)
    values = array.cast(pa.large_binary()).to_pylist()
    for row, changes in edits.items():
        # A JSON column may hold a text that is not JSON, which was read as it stands.
        spelled = is_json and (() not in changes or values[row].lstrip().startswith(b'"'))
        values[row] = (
            _replace_in_json(values[row], changes) if spelled else changes[()].encode(errors="replace")
        )
    return pa.array(values, pa.large_binary()).cast(kind, safe=False)


def _replace_in_lists(array: pa.Array, edits: Mapping[int, _Strings]) -> pa.Array:
    """Replace strings in lists of any kind, or in maps, which Arrow stores as lists of keys and values."""
    kind, items = array.type, array.values
    inner: dict[int, _Strings] = defaultdict(dict)
    for row, changes in edits.items():
        fixed = pa.types.is_fixed_size_list(kind)
        first = (array.offset + row) * kind.list_size if fixed else array.offsets[row].as_py()
        for (head, *rest), text in changes.items():
            if pa.types.is_map(kind):
                if isinstance(head, str):
                    keys = items.field(0)[first : first + len(array[row])]
                    head, rest = keys.index(head).as_py(), [1, *rest]  # An entry's field 1 is its value.
                rest[0] = items.type.field(rest[0]).name
            inner[first + int(head)][tuple(rest)] = text
    items = _replace_in_array(items, columns.is_json(kind.field(0)), inner)
    own = array.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(array), own, offset=array.offset, children=[items])
