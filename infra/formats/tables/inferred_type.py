"""The form of one column's JSON values, and the Arrow type that holds all of them exactly.

A form is a set of flags for scalars (0 when all are null), `[form]` for lists, or `{key: form}` for objects
that all have the same keys. Any other mix is MIXED as a whole, and keeps the flags of its scalars.
"""

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from .values import is_list, is_string

InferredType = int | list["InferredType"] | dict[str, "InferredType"]

BOOL, STRING, FLOAT, INTEGER, MIXED = 1, 2, 4, 8, 16
NEGATIVE = 32
LONG = 64  # beyond what a float holds exactly
UNSIGNED = 128  # beyond int64, within uint64
FOREIGN = 256  # beyond any Arrow type: a larger integer, or a lone surrogate

_DEEPEST = 16  # Arrow and Parquet readers both limit nesting
_MOST_LEAVES = 256


def of_values(values: list[Any], depth: int = 0) -> InferredType:
    """Works on a level of the whole column at a time, which keeps the loops in C."""
    kinds = set(map(type, values))
    if type(None) in kinds:
        values = [value for value in values if value is not None]
        kinds.remove(type(None))
    if not kinds & {list, dict}:
        return _scalar_flags(values, kinds)
    if depth < _DEEPEST and kinds == {list}:
        return _settled([of_values(list(itertools.chain.from_iterable(values)), depth + 1)])
    if depth < _DEEPEST and kinds == {dict}:
        keys = values[0].keys()
        if keys and all(value.keys() == keys for value in values) and not _string_flags(keys) & FOREIGN:
            return _settled({key: of_values([value[key] for value in values], depth + 1) for key in keys})
    return MIXED | _flags_within(values)


def of_type(kind: pa.DataType) -> InferredType:
    """The form of the plain values that a column of this type may hold."""
    if pa.types.is_dictionary(kind):
        return of_type(kind.value_type)
    if is_list(kind):
        return _settled([of_type(kind.value_type)])
    if pa.types.is_struct(kind) and kind.num_fields:
        return _settled({field.name: of_type(field.type) for field in kind})
    if pa.types.is_integer(kind):
        bits = kind.bit_width
        signed = pa.types.is_signed_integer(kind)
        return _integer_flags(-(1 << bits - 1) * signed, (1 << bits - signed) - 1)
    if pa.types.is_floating(kind):
        return FLOAT
    return STRING if is_string(kind) else {pa.null(): 0, pa.bool_(): BOOL}.get(kind, MIXED | FOREIGN)


def merge(first: InferredType, second: InferredType) -> InferredType:
    if first == 0 or second == 0:
        return second if first == 0 else first
    if isinstance(first, int) and isinstance(second, int):
        return first | second
    if isinstance(first, list) and isinstance(second, list):
        return _settled([merge(first[0], second[0])])
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return _settled({key: merge(form, second[key]) for key, form in first.items()})
    return MIXED | flags(first) | flags(second)


def flags(form: InferredType) -> int:
    return functools.reduce(operator.or_, _leaves(form), 0)


def arrow_type(form: InferredType) -> pa.DataType | None:
    """None when no type holds every value exactly."""
    if isinstance(form, list):
        return None if (item := arrow_type(form[0])) is None else pa.list_(item)
    if isinstance(form, dict):
        kinds = {key: arrow_type(child) for key, child in form.items()}
        return None if any(kind is None for kind in kinds.values()) else pa.struct(kinds)
    holds = {
        pa.null(): 0,
        pa.bool_(): BOOL,
        pa.string(): STRING,
        pa.int64(): INTEGER | NEGATIVE | LONG,
        pa.uint64(): INTEGER | LONG | UNSIGNED,
        pa.float64(): FLOAT | INTEGER | NEGATIVE,
    }
    return next((kind for kind, held in holds.items() if not form & ~held), None)


def _leaves(form: InferredType) -> list[int]:
    if isinstance(form, int):
        return [form]
    return [leaf for child in (form if isinstance(form, list) else form.values()) for leaf in _leaves(child)]


def _settled(form: InferredType) -> InferredType:
    leaves = _leaves(form)
    return MIXED | flags(form) if len(leaves) > _MOST_LEAVES or any(leaf & MIXED for leaf in leaves) else form


def _string_flags(strings: Iterable[str]) -> int:
    try:
        for string in itertools.filterfalse(str.isascii, strings):
            string.encode()
    except UnicodeEncodeError:
        return STRING | FOREIGN
    return STRING


def _integer_flags(low: int, high: int) -> int:
    return (
        INTEGER
        | NEGATIVE * (low < 0)
        | LONG * (max(-low, high) > 2**53)
        | UNSIGNED * (high >= 2**63)
        | FOREIGN * (low < -(2**63) or high >= 2**64)
    )


def _scalar_flags(values: list[Any], kinds: set[type]) -> int:
    found = 0
    for kind in kinds:
        alike: list[Any] = [value for value in values if type(value) is kind]
        if kind is str:
            found |= _string_flags(alike)
        elif kind is int:
            found |= _integer_flags(min(alike), max(alike))
        else:
            found |= BOOL if kind is bool else FLOAT if kind is float else FOREIGN
    return found


def _flags_within(values: list[Any]) -> int:
    found = 0
    while values:
        found |= _scalar_flags(values, set(map(type, values)) - {list, dict, type(None)})
        objects = [value for value in values if type(value) is dict]
        found |= _string_flags(itertools.chain.from_iterable(objects)) & FOREIGN
        lists = (value for value in values if type(value) is list)
        values = list(itertools.chain(*lists, *map(dict.values, objects)))
    return found
