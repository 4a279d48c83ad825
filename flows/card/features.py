"""The column types that the card declares to `datasets`, in the YAML form of its `Features`.

Left to itself, `datasets` takes the columns of JSON Lines from the start of the first file, and fails on any
record that differs. A column is declared with a plain type where that holds all its values as they are, and
else as `json`. That has a price: `datasets` then passes each line through pandas' JSON parser, which is slow,
rounds fractions, and parses any string of a `json` column that it can.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ...infra.formats.tables import inferred_type
from ...infra.formats.tables.inferred_type import FLOAT, INTEGER, NO_ARROW_TYPE, STRING, UNSIGNED
from ...infra.formats.tables.values import holds_others, is_json, is_list, is_string
from ...tasks.card.columns import (
    DATES,
    MISREAD_FRACTIONS,
    MOST_COLUMNS,
    NOT_FINITE,
    NOT_OBJECT_LISTS,
    SPELLS_JSON,
    Columns,
)

_ROUNDED = "Fractions may change in their last digits, or be rounded to 10 decimal places"
_MISREAD = "Some fractions inside lists of objects change in their last digits: 0.3 to 0.30000000000000004"
_NOT_FINITE = "NaN and Infinity are read as None"
_DATES = "Strings such as 2024-01-31 may get a time of day, where a whole file has no others"
_PARSED = 'Strings that spell JSON, such as "7", are parsed where a column holds other types too'
_UNREADABLE = "Integers beyond 64 bits keep the output from opening, and so may lone surrogates"
_TOO_MANY = f"No types are declared, as there are over {MOST_COLUMNS:,} columns or one has a broken name"
_UNKNOWN = "No types are declared, so the folder opens only if its first records have every column"
_AS_TEXT = "Values are given as JSON text"
# These are sure to change what a model is shown, so the run warns of them, and says what to do.
_ADVICE = {
    _MISREAD: "The token files and shardwise.loader are exact.",
    _PARSED: "--output-format parquet avoids that.",
    _UNREADABLE: "--output-format parquet keeps them, as JSON text.",
}
_MOST_NAMED = 10


@dataclass
class Features:
    declared: list[dict[str, Any]] = field(default_factory=list)
    # What `datasets` still gets wrong, each with the columns that it concerns.
    limits: dict[str, list[str]] = field(default_factory=dict)

    def note(self, limit: str, column: str) -> None:
        self.limits.setdefault(limit, []).append(column)

    def note_numbers(self, column: str, traits: int) -> None:
        """Note how numbers are misread. That is worst in lists of objects, which chat templates spell out."""
        if traits & NOT_FINITE:
            self.note(_NOT_FINITE, column)
        if traits & MISREAD_FRACTIONS:
            self.note(_ROUNDED if traits & NOT_OBJECT_LISTS else _MISREAD, column)

    def warnings(self) -> list[str]:
        return [
            f"datasets.load_dataset does not read {', '.join(map(repr, names[:_MOST_NAMED]))} exactly. "
            f"{limit}. {_ADVICE[limit]}"
            for limit, names in self.limits.items()
            if limit in _ADVICE
        ]


def features_of(columns: Columns | None, schema: pa.Schema | None) -> Features:
    """What to declare for these columns. `schema` is None unless the output is Parquet."""
    if columns is None:
        return Features(limits={_UNKNOWN: []} if schema is None else {})
    if schema is not None:
        return _of_parquet(columns, schema)
    return Features(limits={_TOO_MANY: []}) if columns.overflowed else _of_lines(columns)


def _of_lines(columns: Columns) -> Features:
    features, kinds = Features(), {}
    for name, inferred in columns.types.items():
        traits, flags = columns.traits[name], inferred_type.flags(inferred)
        kinds[name] = kind = _plain_type(inferred, traits)
        if kind is None:
            kind = pa.json_() if traits & NOT_OBJECT_LISTS else pa.list_(pa.json_())
            if traits & SPELLS_JSON:
                features.note(_PARSED, name)
        elif traits & DATES:
            features.note(_DATES, name)
        if flags & NO_ARROW_TYPE:
            features.note(_UNREADABLE, name)
        features.declared.append({"name": name, **_feature(kind)})
    if any(kind is None for kind in kinds.values()):
        for name, traits in columns.traits.items():
            features.note_numbers(name, traits if kinds[name] is None else traits | NOT_OBJECT_LISTS)
    return features


def _plain_type(inferred: inferred_type.InferredType, traits: int) -> pa.DataType | None:
    flags = inferred_type.flags(inferred)
    if inferred == STRING and traits & SPELLS_JSON:
        return pa.string()  # As `json`, these strings would surely change. Dates among them seldom do.
    if traits & (DATES | NOT_FINITE) or flags & UNSIGNED or _has_mixed_numbers(inferred):
        return None
    return inferred_type.arrow_type(inferred)


def _has_mixed_numbers(inferred: inferred_type.InferredType, in_object: bool = False) -> bool:
    """Whether a 1 inside an object would become 1.0, which a chat template spells differently."""
    if isinstance(inferred, int):
        return in_object and bool(inferred & FLOAT and inferred & INTEGER)
    if isinstance(inferred, list):
        return _has_mixed_numbers(inferred[0], in_object)
    return any(_has_mixed_numbers(child, True) for child in inferred.values())


def _of_parquet(columns: Columns, schema: pa.Schema) -> Features:
    """Parquet needs a declaration only to say which columns of JSON text to parse: those that can be."""
    features, fields = Features(), []
    texts = [column.name for column in schema if is_json(column)]
    for column in schema:
        flags = inferred_type.flags(columns.types.get(column.name, NO_ARROW_TYPE))
        if column.name in texts and (flags & NO_ARROW_TYPE or holds_others(column)):
            column = column.with_type(pa.string())
            features.note(_AS_TEXT, column.name)
        elif column.name in texts:
            column = column.with_type(pa.json_())
            features.note_numbers(column.name, columns.traits[column.name])
        fields.append(column)
    try:
        features.declared = [] if fields == list(schema) else _named(fields)
    except TypeError:
        return Features(limits={_AS_TEXT: texts})
    return features


def _named(fields: Iterable[pa.Field]) -> list[dict[str, Any]]:
    return [{"name": column.name, **_feature(column.type)} for column in fields]


def _feature(kind: pa.DataType) -> dict[str, Any]:
    """Raises TypeError for a type that `datasets` has no name for."""
    if pa.types.is_dictionary(kind):
        return _feature(kind.value_type)
    if pa.types.is_struct(kind):
        return {"struct": _named(kind)}
    if is_list(kind):
        item = _feature(kind.value_type)
        return {"list": item.get("dtype") or item.get("struct") or item}
    if isinstance(kind, pa.JsonType):
        return {"dtype": "json"}
    if pa.types.is_floating(kind):
        return {"dtype": f"float{kind.bit_width}"}
    if pa.types.is_date(kind):
        return {"dtype": f"date{kind.bit_width}"}
    is_untyped = kind in (pa.null(), pa.binary(), pa.large_binary())
    if is_untyped or is_string(kind) or pa.types.is_primitive(kind) or pa.types.is_decimal128(kind):
        return {"dtype": str(kind)}
    raise TypeError(kind)
