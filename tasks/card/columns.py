"""What the columns of the published records hold, as far as it decides how `datasets` must read them."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ...infra.formats.json import codec as json_codec
from ...infra.formats.tables import inferred_type

MOST_COLUMNS = 1000

# A column's traits are a set of these flags.
DATES = 1  # At some depth it has a string that Arrow's JSON reader may take for a timestamp.
SPELLS_JSON = 2  # One of its values is a string such as "7" or "[]", which `datasets` can parse as JSON.
NOT_OBJECT_LISTS = 4  # One of its values is neither null nor a list of objects.
MISREAD_FRACTIONS = 8  # At some depth it has a number that the JSON parser of `datasets` changes, like 0.3.
NOT_FINITE = 16  # At some depth it has NaN or an infinity, which Arrow's JSON reader refuses.

_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d){0,2}(Z|[+-]\d\d(:?\d\d)?)?)?")
# The parser of `datasets` is lenient with numbers: it takes "007", "1." and "-".
_SCALAR = re.compile(r"[-\d]\d*(\.\d*)?([eE][+-]?\d*)?|true|false|null|NaN|-?Infinity", re.ASCII)


@dataclass
class Columns:
    """The type and the traits of each column, in bounded memory, however the records were batched."""

    types: dict[str, Any] = field(default_factory=dict)  # Each is an `InferredType`.
    traits: dict[str, int] = field(default_factory=dict)
    overflowed: bool = False  # There are too many columns, or one has a name that UTF-8 cannot hold.

    def add(self, records: Iterable[dict[str, Any]]) -> None:
        columns: defaultdict[str, list[Any]] = defaultdict(list)
        for record in records:
            for name, value in record.items():
                columns[name].append(value)
        if len(columns) > MOST_COLUMNS or any(json_codec.escape_surrogates(name) != name for name in columns):
            self.merge(Columns(overflowed=True))
        elif not self.overflowed:
            types = {name: inferred_type.of_values(values) for name, values in columns.items()}
            self.merge(Columns(types, {name: _traits(values) for name, values in columns.items()}))

    def merge(self, other: "Columns") -> None:
        for name, inferred in other.types.items():
            self.types[name] = inferred_type.merge(self.types.get(name, 0), inferred)
            self.traits[name] = self.traits.get(name, 0) | other.traits[name]
        if self.overflowed or other.overflowed or len(self.types) > MOST_COLUMNS:
            self.types, self.traits, self.overflowed = {}, {}, True


def _traits(values: list[Any]) -> int:
    strings, fractions = _strings_and_floats(values)
    found = {
        DATES: any(map(_DATE.fullmatch, strings)),
        SPELLS_JSON: any(_spells_json(value) for value in values if type(value) is str),
        NOT_OBJECT_LISTS: not all(value is None or _is_object_list(value) for value in values),
        MISREAD_FRACTIONS: any(map(_is_misread, filter(math.isfinite, fractions))),
        NOT_FINITE: not all(map(math.isfinite, fractions)),
    }
    return sum(flag for flag in found if found[flag])


def _is_object_list(value: Any) -> bool:
    return type(value) is list and all(type(item) is dict for item in value)


def _strings_and_floats(values: list[Any]) -> tuple[list[str], list[float]]:
    """The strings and the floats in these values, at any depth."""
    strings: list[str] = []
    floats: list[float] = []
    while values:
        strings += [value for value in values if type(value) is str]
        floats += [value for value in values if type(value) is float]
        nested = (v.values() if type(v) is dict else v for v in values if type(v) in (dict, list))
        values = list(itertools.chain.from_iterable(nested))
    return strings, floats


def _spells_json(text: str) -> bool:
    """Whether `datasets` may parse the string as JSON. It errs towards yes, as that parser is lenient."""
    text = text.strip()
    return text[:1] + text[-1:] in ('""', "[]", "{}") or bool(_SCALAR.fullmatch(text))


def _is_misread(number: float) -> bool:
    """Whether the JSON parser of `datasets` changes the number.

    It multiplies the decimals by a power of 0.1, which is inexact, and keeps only ten of them.
    """
    whole, _, decimals = repr(abs(number)).partition(".")
    if not decimals.isdigit() or len(decimals) > 10:
        return True
    return int(whole) + int(decimals) * float(f"1e-{len(decimals)}") != abs(number)
