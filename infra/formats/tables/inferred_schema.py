"""One Parquet schema for a whole run, inferred piece by piece from its sources.

A column keeps its type where its sources agree, and else gets the one type that holds all its values
exactly. Where there is none, the whole column is JSON text. That has Arrow's JSON type, which `datasets`
parses for its users, unless it may hold what their parser alters (it turns 0.3 into 0.30000000000000004,
drops lone surrogates and fails beyond 64 bits): then it is a string column, marked in its metadata.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..json import codec as json_codec
from . import inferred_type
from .dictionaries import source_schema
from .files import open_table
from .inferred_type import InferredType
from .values import JSON_MARK, OTHERS_MARK, alike, holds_others, is_json, pack, unpack

_MAX_COLUMNS = 1000
_MAX_TYPES = 8
_ANY_JSON = inferred_type.MIXED | inferred_type.NO_ARROW_TYPE
# The types within each of these families differ only in their unit, precision or width.
_WIDENING_FAMILIES: tuple[Callable[[pa.DataType], bool], ...] = (
    pa.types.is_timestamp,
    pa.types.is_decimal,
    pa.types.is_duration,
    pa.types.is_time,
    lambda kind: kind in (pa.binary(), pa.large_binary()),
)


@dataclass
class InferredSchema:
    """What the records seen so far look like. Its size is bounded, and sharding does not change it."""

    types: dict[str, InferredType] = field(default_factory=dict)  # of each column, from JSON records
    fields: dict[str, list[str]] = field(default_factory=dict)  # of each column, from tables (packed)
    always: list[str] | None = None  # the columns that every record has; None before the first
    overflowed: bool = False  # there were too many columns, and only those in `always` are tracked
    shared: str | None = None  # the packed schema, as long as every source is a table that has it

    def add(self, records: Iterable[dict[str, Any]]) -> None:
        columns: defaultdict[str, list[Any]] = defaultdict(list)
        count = widest = 0
        for record in records:
            count += 1
            widest = max(widest, len(record))
            for name, value in record.items():
                columns[name].append(value)
        if not count:
            return
        # A name with a lone surrogate cannot name a column, so it is handled like an overflow.
        names = [name for name in columns if json_codec.escape_surrogates(name) == name]
        always = [name for name in names if len(columns[name]) == count] if widest <= _MAX_COLUMNS else []
        overflowed = len(names) > _MAX_COLUMNS or len(names) < len(columns)
        found = {name: inferred_type.of_values(columns[name]) for name in (always if overflowed else names)}
        self.merge(InferredSchema(found, {}, always, overflowed))

    @classmethod
    def of_table(cls, uri: str) -> "InferredSchema":
        with open_table(uri) as table:
            schema = source_schema(table.schema)
        if not _fits_parquet(schema):
            schema = pa.schema(
                column if _fits_parquet([column]) else _json_field(column.name, _ANY_JSON)
                for column in schema
            )
        fields = {column.name: [pack(pa.schema([column]))] for column in schema if not holds_others(column)}
        return cls(
            types=dict.fromkeys(fields, 0),
            fields=fields,
            always=list(fields),
            overflowed=any(map(holds_others, schema)),
            shared=pack(schema),
        )

    def merge(self, other: "InferredSchema") -> "InferredSchema":
        """Add the schema of the next part of the input. Changes this schema in place, and returns it."""
        if other.always is None:
            return self
        self.shared = other.shared if self.always is None else _agreed(self.shared, other.shared)
        theirs = set(other.always)
        ours = other.always if self.always is None else self.always
        self.always = [name for name in ours if name in theirs]
        for name, inferred in other.types.items():
            self.types[name] = inferred_type.merge(self.types.get(name, 0), inferred)
        for name, packed in other.fields.items():
            self.fields[name] = list(dict.fromkeys([*self.fields.get(name, ()), *packed]))[: _MAX_TYPES + 1]
        self.overflowed |= other.overflowed or len(self.types) > _MAX_COLUMNS
        if self.overflowed:
            self.types = {name: self.types[name] for name in self.always}
            self.fields = {name: self.fields[name] for name in self.always if name in self.fields}
        return self

    def dump(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def load(cls, text: str) -> "InferredSchema":
        return cls(**json.loads(text))

    def schema(self) -> pa.Schema:
        if self.shared:
            return unpack(self.shared)
        columns = [self._column(name) for name in self.types]
        if self.overflowed:
            name = "other_fields"
            while name in self.types:
                name = "_" + name
            columns.append(pa.field(name, pa.string(), metadata=OTHERS_MARK))
        return pa.schema(columns)

    def _column(self, name: str) -> pa.Field:
        given = [unpack(packed).field(0) for packed in self.fields.get(name, ())]
        if len(given) > _MAX_TYPES:
            return _json_field(name, _ANY_JSON)
        given = [column for column in given if column.type != pa.null()]
        inferred = self.types[name]
        if given and inferred == 0 and (common := _common(given)) is not None:
            return common.with_nullable(True)
        for column in given:
            theirs = _ANY_JSON if is_json(column) else inferred_type.of_type(column.type)
            inferred = inferred_type.merge(inferred, theirs)
        kind = inferred_type.arrow_type(inferred)
        return _json_field(name, inferred_type.flags(inferred)) if kind is None else pa.field(name, kind)


def _json_field(name: str, flags: int) -> pa.Field:
    if flags & (inferred_type.FLOAT | inferred_type.NO_ARROW_TYPE):
        return pa.field(name, pa.string(), metadata=JSON_MARK)
    return pa.field(name, pa.json_())


def _common(given: list[pa.Field]) -> pa.Field | None:
    """The field that all of these equal, or that they all widen to without loss."""
    if len({(column.type, is_json(column)) for column in given}) == 1:
        return given[0]
    if not any(all(is_member(column.type) for column in given) for is_member in _WIDENING_FAMILIES):
        return None
    try:
        return pa.unify_schemas([pa.schema([column]) for column in given], promote_options="permissive")[0]
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return None


def _agreed(first: str | None, second: str | None) -> str | None:
    """If both are the same schema, that schema with the metadata that they share."""
    if first is None or second is None:
        return None
    if first == second:
        return first
    ours, theirs = unpack(first), unpack(second)
    if not alike(ours, theirs):
        return None
    agreed = (theirs.metadata or {}).items()
    return pack(ours.with_metadata(dict(item for item in (ours.metadata or {}).items() if item in agreed)))


def _fits_parquet(columns: Iterable[pa.Field]) -> bool:
    try:
        pq.ParquetWriter(pa.MockOutputStream(), pa.schema(columns)).close()
    except pa.ArrowNotImplementedError:
        return False
    return True
