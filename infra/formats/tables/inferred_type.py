"""The type inferred from one column's JSON values, and the Arrow type that holds all of them exactly.

An inferred type is a set of flags for scalars (0 when all are null), `[item]` for lists, or `{key: child}`
for objects that all have the same keys. Any other mix is MIXED as a whole, and keeps its scalars' flags.
"""

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from .values import is_list, is_string

InferredType = int | list["InferredType"] | dict[str, "InferredType"]

BOOL, STRING, FLOAT, INTEGER, MIXED = 1, 2, 4, 8, 16
NEGATIVE = 32
LONG = 64  # beyond what a float holds exactly
UNSIGNED = 128  # beyond int64, within uint64
NO_ARROW_TYPE = 256  # a still larger integer, or a lone surrogate

_MAX_DEPTH = 16  # Arrow and Parquet readers both limit nesting
_MAX_LEAVES = 256


def of_values(values: list[Any], depth: int = 0) -> InferredType:
    """Infer the type of a column. It handles one level of nesting at a time, which keeps the loops in C."""
    kinds = set(map(type, values))
    if type(None) in kinds:
        values = [value for value in values if value is not None]
        kinds.remove(type(None))
    if not kinds & {list, dict}:
        return _scalar_flags(values, kinds)
    if depth < _MAX_DEPTH and kinds == {list}:
        return _collapse([of_values(list(itertools.chain.from_iterable(values)), depth + 1)])
    if depth < _MAX_DEPTH and kinds == {dict}:
        keys = values[0].keys()
        if keys and all(value.keys() == keys for value in values) and not _string_flags(keys) & NO_ARROW_TYPE:
            return _collapse({key: of_values([value[key] for value in values], depth + 1) for key in keys})
    return MIXED | _flags_within(values)


def of_type(kind: pa.DataType) -> InferredType:
    """The inferred type of the plain values that a column of this type may hold."""
    if pa.types.is_dictionary(kind):
        return of_type(kind.value_type)
    if is_list(kind):
        return _collapse([of_type(kind.value_type)])
    if pa.types.is_struct(kind) and kind.num_fields:
        return _collapse({field.name: of_type(field.type) for field in kind})
    if pa.types.is_integer(kind):
        limits = np.iinfo(str(kind))
        return _integer_flags(int(limits.min), int(limits.max))
    if pa.types.is_floating(kind):
        return FLOAT
    if is_string(kind):
        return STRING
    return {pa.null(): 0, pa.bool_(): BOOL}.get(kind, MIXED | NO_ARROW_TYPE)


def merge(first: InferredType, second: InferredType) -> InferredType:
    if first == 0 or second == 0:
        return second if first == 0 else first
    if isinstance(first, int) and isinstance(second, int):
        return first | second
    if isinstance(first, list) and isinstance(second, list):
        return _collapse([merge(first[0], second[0])])
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        return _collapse({key: merge(child, second[key]) for key, child in first.items()})
    return MIXED | flags(first) | flags(second)


def flags(inferred: InferredType) -> int:
    return functools.reduce(operator.or_, _leaves(inferred), 0)


def arrow_type(inferred: InferredType) -> pa.DataType | None:
    """The Arrow type that holds every value exactly, or None if there is none."""
    if isinstance(inferred, list):
        return None if (item := arrow_type(inferred[0])) is None else pa.list_(item)
    if isinstance(inferred, dict):
        kinds = {key: arrow_type(child) for key, child in inferred.items()}
        return None if any(kind is None for kind in kinds.values()) else pa.struct(kinds)
    holds = {
        pa.null(): 0,
        pa.bool_(): BOOL,
        pa.string(): STRING,
        pa.int64(): INTEGER | NEGATIVE | LONG,
        pa.uint64(): INTEGER | LONG | UNSIGNED,
        pa.float64(): FLOAT | INTEGER | NEGATIVE,
    }
    return next((kind for kind, held in holds.items() if not inferred & ~held), None)


def _leaves(inferred: InferredType) -> list[int]:
    if isinstance(inferred, int):
        return [inferred]
    children = inferred if isinstance(inferred, list) else inferred.values()
    return [leaf for child in children for leaf in _leaves(child)]


def _collapse(inferred: InferredType) -> InferredType:
    """A nested type is MIXED as a whole if any part of it is, or if it has too many parts."""
    leaves = _leaves(inferred)
    if len(leaves) > _MAX_LEAVES or any(leaf & MIXED for leaf in leaves):
        return MIXED | flags(inferred)
    return inferred


def _string_flags(strings: Iterable[str]) -> int:
    try:
        for string in itertools.filterfalse(str.isascii, strings):
            string.encode("utf-16-le")  # Like UTF-8, it refuses a lone surrogate, and it is quicker.
    except UnicodeEncodeError:
        return STRING | NO_ARROW_TYPE
    return STRING


def _integer_flags(low: int, high: int) -> int:
    applies = {
        NEGATIVE: low < 0,
        LONG: max(-low, high) > 2**53,
        UNSIGNED: high >= 2**63,
        NO_ARROW_TYPE: low < -(2**63) or high >= 2**64,
    }
    return INTEGER | sum(flag for flag in applies if applies[flag])


def _scalar_flags(values: list[Any], kinds: set[type]) -> int:
    found = 0
    for kind in kinds:
        alike: list[Any] = [value for value in values if type(value) is kind]
        if kind is str:
            found |= _string_flags(alike)
        elif kind is int:
            found |= _integer_flags(min(alike), max(alike))
        elif kind is bool:
            found |= BOOL
        elif kind is float:
            found |= FLOAT
        else:
            found |= NO_ARROW_TYPE
    return found


def _flags_within(values: list[Any]) -> int:
    """The flags of all scalars at any depth in these values."""
    found = 0
    while values:
        found |= _scalar_flags(values, set(map(type, values)) - {list, dict, type(None)})
        objects = [value for value in values if type(value) is dict]
        found |= _string_flags(itertools.chain.from_iterable(objects)) & NO_ARROW_TYPE
        lists = (value for value in values if type(value) is list)
        values = list(itertools.chain(*lists, *map(dict.values, objects)))
    return found
