"""One Parquet schema for a whole run, gathered piece by piece from its sources.

A column keeps its type where its sources agree, and else gets the one type that holds all its values
exactly. Where there is none, the whole column is JSON text. That has Arrow's JSON type, which `datasets`
parses for its users, unless it may hold what their parser alters (it turns 0.3 into 0.30000000000000004,
drops lone surrogates and fails beyond 64 bits): then it is a string column, marked in its metadata.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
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

_MOST_COLUMNS = 1000
_MOST_TYPES = 8


@dataclass
class InferredSchema:
    """What the records seen so far look like. Its size is bounded, and no cutting of the input changes it."""

    forms: dict[str, InferredType] = field(default_factory=dict)  # by column, from lines
    fields: dict[str, list[str]] = field(default_factory=dict)  # by column, from tables; packed
    always: list[str] | None = None  # the columns that every record has; None before the first
    crowded: bool = False  # there were too many columns, and only those in `always` are followed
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
        # A name with a lone surrogate cannot name a column, so it counts as one too many.
        names = [name for name in columns if json_codec.escape_surrogates(name) == name]
        always = [name for name in names if len(columns[name]) == count] if widest <= _MOST_COLUMNS else []
        crowded = len(names) > _MOST_COLUMNS or len(names) < len(columns)
        found = {name: inferred_type.of_values(columns[name]) for name in (always if crowded else names)}
        self.merge(InferredSchema(found, {}, always, crowded))

    @classmethod
    def of_table(cls, uri: str) -> "InferredSchema":
        with open_table(uri) as table:
            schema = source_schema(table.schema)
        if not _fits_parquet(schema):
            schema = pa.schema(
                column
                if _fits_parquet(pa.schema([column]))
                else _json_field(column.name, inferred_type.FOREIGN)
                for column in schema
            )
        fields = {column.name: [pack(pa.schema([column]))] for column in schema if not holds_others(column)}
        return cls(
            dict.fromkeys(fields, 0), fields, list(fields), any(map(holds_others, schema)), pack(schema)
        )

    def merge(self, other: "InferredSchema") -> "InferredSchema":
        """Take in the shape of what comes next in the input. Changes this shape, and returns it."""
        if other.always is None:
            return self
        self.shared = other.shared if self.always is None else _agreed(self.shared, other.shared)
        theirs = set(other.always)
        self.always = [
            name for name in (other.always if self.always is None else self.always) if name in theirs
        ]
        for name, form in other.forms.items():
            self.forms[name] = inferred_type.merge(self.forms.get(name, 0), form)
        for name, packed in other.fields.items():
            self.fields[name] = list(dict.fromkeys([*self.fields.get(name, ()), *packed]))[: _MOST_TYPES + 1]
        self.crowded |= other.crowded or len(self.forms) > _MOST_COLUMNS
        if self.crowded:
            self.forms = {name: self.forms[name] for name in self.always}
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
        columns = [self._column(name) for name in self.forms]
        if self.crowded:
            name = "other_fields"
            while name in self.forms:
                name = "_" + name
            columns.append(pa.field(name, pa.string(), metadata=OTHERS_MARK))
        return pa.schema(columns)

    def _column(self, name: str) -> pa.Field:
        given = [unpack(packed).field(0) for packed in self.fields.get(name, ())]
        if len(given) > _MOST_TYPES:
            return _json_field(name, inferred_type.FOREIGN)
        given = [column for column in given if column.type != pa.null()]
        form = self.forms[name]
        if given and form == 0 and (common := _common(given)) is not None:
            return common.with_nullable(True)
        for column in given:
            form = inferred_type.merge(
                form,
                inferred_type.MIXED | inferred_type.FOREIGN
                if is_json(column)
                else inferred_type.of_type(column.type),
            )
        kind = inferred_type.arrow_type(form)
        return _json_field(name, inferred_type.flags(form)) if kind is None else pa.field(name, kind)


def _json_field(name: str, flags: int) -> pa.Field:
    if flags & (inferred_type.FLOAT | inferred_type.FOREIGN):
        return pa.field(name, pa.string(), metadata=JSON_MARK)
    return pa.field(name, pa.json_())


def _common(given: list[pa.Field]) -> pa.Field | None:
    """The column that these are, or that they widen to without loss."""
    if len({(column.type, is_json(column)) for column in given}) == 1:
        return given[0]
    binary = (pa.binary(), pa.large_binary()).__contains__
    families = (pa.types.is_timestamp, pa.types.is_decimal, pa.types.is_duration, pa.types.is_time, binary)
    if not any(all(family(column.type) for column in given) for family in families):
        return None
    try:
        return pa.unify_schemas([pa.schema([column]) for column in given], promote_options="permissive")[0]
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return None


def _agreed(first: str | None, second: str | None) -> str | None:
    """The schema that both are, with the metadata that both have."""
    if first is None or second is None or first == second:
        return first if first == second else None
    ours, theirs = unpack(first), unpack(second)
    if not alike(ours, theirs):
        return None
    agreed = (theirs.metadata or {}).items()
    return pack(ours.with_metadata(dict(item for item in (ours.metadata or {}).items() if item in agreed)))


def _fits_parquet(schema: pa.Schema) -> bool:
    try:
        pq.ParquetWriter(pa.MockOutputStream(), schema).close()
    except pa.ArrowNotImplementedError:
        return False
    return True
