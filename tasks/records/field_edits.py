"""Adding, replacing and deleting top-level fields in JSON lines and in tables."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec
import pyarrow as pa

from ...infra.formats.json import codec as json_codec
from ...infra.formats.tables import dictionaries
from ...infra.formats.tables import values as columns
from .fields import Path
from .record import Edits
from .values import canonical

# It matches a whole string, a bracket or a comma.
JSON_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[][{},]', re.DOTALL)
_KEY = re.compile(rb'\s*("[^"\\]*+(?:\\.[^"\\]*+)*+")\s*:\s*', re.DOTALL)
_END = re.compile(rb"\s*[,}]")
_LONG_LINE = 4096
_raw_values = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

_Members = list[tuple[str, int, int]]  # The name of each, and where it starts and stops in its line.


def set_members(line: bytes, edits: Edits) -> bytes:
    """Replace, delete and append members of a JSON object, and copy the others."""
    members: list[bytes] = []
    found = (len(line) >= _LONG_LINE and _measured_members(line)) or _scanned_members(line)
    for name, start, stop in found:
        if name in edits.fields:
            members.append(_member(name, edits.fields[name]))
        elif name not in edits.deleted:
            members.append(line[start:stop])
    seen = {name for name, _, _ in found}
    members += [_member(name, value) for name, value in edits.fields.items() if name not in seen]
    return b"{%b}" % b",".join(members)


def set_long_strings(line: bytes, strings: Mapping[Path, str]) -> bytes | None:
    """The quick way to replace top-level strings in a long line. It gives None where it does not apply."""
    is_simple = len(line) >= _LONG_LINE and all(len(path) == 1 for path in strings)
    if not (is_simple and (members := _measured_members(line))):
        return None
    pieces: list[bytes | memoryview] = []
    view, copied = memoryview(line), 0
    for name, start, stop in members:
        if (name,) in strings:
            if not (key := _KEY.match(line, start)) or not line.startswith(b'"', key.end()):
                return None
            pieces += view[copied : key.end()], json_codec.encode_text(strings[(name,)])
            copied = line.rindex(b'"', start, stop) + 1
    return b"".join([*pieces, view[copied:]])


def _scanned_members(line: bytes) -> _Members:
    """Find the top-level members of a JSON object by walking through its tokens."""
    found: _Members = []
    depth, start, name = 0, 0, None
    for token in JSON_TOKEN.finditer(line):
        mark = line[token.start()]
        if depth == 1 and mark == ord('"') and name is None:
            name = json_codec.decode(token[0])
        elif depth == 1 and mark in b",}" and name is not None:
            found.append((name, start, token.start()))
            name = None
        if mark in b"{[":
            depth += 1
        elif mark in b"}]":
            depth -= 1
        if depth == 1 and name is None:
            start = token.end()
    return found


def _measured_members(line: bytes) -> _Members | None:
    """Like `_scanned_members`, but the parser measures the values, which is much faster on long ones.

    It gives None for a line that the parser refuses or that repeats a name.
    """
    try:
        values = _raw_values(line)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    found: _Members = []
    start = line.index(b"{") + 1
    for name, value in values.items():
        if not (key := _KEY.match(line, start)) or not line.startswith(value, key.end()):
            return None
        if json_codec.decode(key[1]) != name or not (end := _END.match(line, key.end() + len(value))):
            return None
        found.append((name, start, end.end() - 1))
        start = end.end()
    return None if line[start:].strip() else found


def _member(name: str, value: Any) -> bytes:
    is_text = isinstance(value, str | msgspec.Raw)
    spelled = json_codec.encode_text(value) if is_text else json_codec.encode(value).encode()
    return b"%b:%b" % (json_codec.encode_text(name), spelled)


def set_columns(batch: pa.RecordBatch, edits: Mapping[int, Edits]) -> pa.RecordBatch:
    """Add, replace and delete fields in the rows of a table.

    A column keeps its type if its new values fit. Otherwise it becomes JSON, and the writer chooses a type.
    """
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
    rebuilt = {name for edit in edits.values() for name in edit.rebuilt}
    for name, values in changed.items():
        if name not in batch.schema.names:
            batch = batch.append_column(name, pa.nulls(batch.num_rows))
        field = (
            batch.schema.field(name)
            .with_type(dictionaries.decoded_type(batch[name].type))
            .with_nullable(True)
        )
        old = dictionaries.decode(batch[name], field.type)
        if name in rebuilt or (new := to_array(list(values.values()), field)) is None:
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
    if columns.is_json(field):
        return pa.array([None if value is None else json_codec.encode(value) for value in values], field.type)
    try:
        built = pa.array(values, _with_text_leaves(field.type))
        array = built.cast(field.type)  # This raises if a time or a decimal would lose digits.
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        return None
    wanted, stored = (json_codec.encode(canonical(side)) for side in (values, columns.values(built, field)))
    return array if wanted == stored else None


def _with_text_leaves(kind: pa.DataType) -> pa.DataType:
    """Times and decimals are strings in JSON, which Arrow parses only in a cast."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_text_leaves(field.type)) for field in kind])
    if columns.is_list(kind) and (item := _with_text_leaves(kind.value_type)) != kind.value_type:
        return pa.list_(item)
    return pa.string() if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) else kind
