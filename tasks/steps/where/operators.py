"""The operators and functions that simpleeval is given. As those of SQL, they can answer "unknown"."""

import ast
import contextlib
import decimal
import operator
import re
import struct
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any

from ...records.fields import value_at

# A result is unknown in one of two ways: None stands for a null, and this for incomparable values.
MISMATCH = object()
BOOLEANS = {"true": True, "false": False, "": None}
_DATE = re.compile(r"\d{4}-\d\d")
# A fixed precision bounds the cost of arithmetic. The widest decimals of Parquet have 76 digits.
_MATH = decimal.Context(prec=80)


class Quoted(str):
    """Text that the condition itself gives, which is thus known to be meant as text."""


@dataclass(slots=True)
class Collection:
    """Hides a list or a mapping from simpleeval, which would search all of it for modules at each use."""

    items: Any


class _CurrentRecord(threading.local):
    """The record that this thread is testing. simpleeval looks up the names of a condition in it."""

    record: dict[str, Any]
    mismatched: bool

    def __getitem__(self, path: str) -> Any:
        return plain(value_at(self.record, path))


def plain(value: Any) -> Any:
    """A value of a record as the operators take it, with every number as a Decimal."""
    if value is None or isinstance(value, (str, bool)):
        return value
    if isinstance(value, (int, float, Decimal)):
        number = Decimal(_shortest_digits(value) if isinstance(value, float) else value)
        return None if number.is_nan() else number
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    return Collection(value) if isinstance(value, (list, tuple, dict)) else value


def _shortest_digits(number: float) -> str:
    """A float32 of 0.7 arrives as 0.699999988079071. It counts as the short number that it stands for."""
    if len(digits := repr(number)) > 15 and abs(number) < 2**24:
        for short in (f"{number:.{count}g}" for count in range(6, 10)):
            if struct.unpack("f", struct.pack("f", float(short))) == (number,):
                return short
    return digits


def _number(value: Any) -> Any:
    """The value as a Decimal, None for a null or an empty cell, or else MISMATCH."""
    if value is None or isinstance(value, Decimal):
        return value
    if value == "" and not isinstance(value, Quoted):
        return None
    if isinstance(value, str) and len(value) <= 1000 and value.isascii() and "_" not in value:
        with contextlib.suppress(decimal.InvalidOperation):
            return plain(Decimal(value))
    return MISMATCH


def _boolean(value: Any) -> Any:
    """The value as a bool, None for a null or an empty cell, or else MISMATCH."""
    if isinstance(value, str):
        return BOOLEANS.get(value.lower(), MISMATCH) if len(value) <= len("false") else MISMATCH
    return value if value is None or isinstance(value, bool) else MISMATCH


def _sortable(left: str, right: str) -> tuple[Any, Any]:
    """Two texts in the form in which they are ordered: as times, as numbers, or else as words."""
    if not left or not right:
        return None, None
    dates = [text for text in (left, right) if _DATE.match(text)]
    if len(dates) == 2:
        with contextlib.suppress(ValueError):
            first, second = map(datetime.fromisoformat, dates)
            return first.replace(tzinfo=first.tzinfo or UTC), second.replace(tzinfo=second.tzinfo or UTC)
    if dates:  # A year or a month alone, such as '2024', sorts correctly as text.
        fits = all(text in dates or (len(text) == 4 and text.isdecimal()) for text in (left, right))
        return (left, right) if fits else (MISMATCH, MISMATCH)
    numbers = _number(left), _number(right)
    return (left, right) if numbers == (MISMATCH, MISMATCH) else numbers


def _apply(function: Callable[..., Any], *values: Any) -> Any:
    """Calls the function, unless a value is unknown. Values that it cannot take are a mismatch."""
    unknown = [value for value in values if value is None or value is MISMATCH]
    if unknown:
        return MISMATCH if MISMATCH in unknown else None
    try:
        return function(*values)
    except (TypeError, ArithmeticError):
        return MISMATCH


def _compare(test: Callable[[Any, Any], bool], left: Any, right: Any) -> Any:
    """Compares as booleans if either value is one, as texts if both are, and otherwise as numbers."""
    if left is None or right is None:
        return _apply(test, left, right)
    if isinstance(left, bool) or isinstance(right, bool):
        return _apply(test, _boolean(left), _boolean(right))
    if not (isinstance(left, str) and isinstance(right, str)):
        return _apply(test, _number(left), _number(right))
    if test not in (operator.eq, operator.ne):
        return _apply(test, *_sortable(left, right))
    if left != right and not isinstance(left, Quoted) and not isinstance(right, Quoted):
        number = _number(left)
        if isinstance(number, Decimal) and number == _number(right):
            return MISMATCH  # Two cells "007" and "7" are equal as amounts, but differ as codes.
    return test(left, right)


def _contains(item: Any, holder: Any) -> Any:
    if not isinstance(holder, Collection):
        return str.__contains__(holder, item)
    if isinstance(holder.items, dict):  # Parquet gives each row every key, so a null counts as absent.
        return plain(holder.items.get(item)) is not None if isinstance(item, str) else MISMATCH
    if isinstance(holder.items, frozenset) and isinstance(item, str):
        return item in holder.items
    return combine((_compare(operator.eq, item, plain(each)) for each in holder.items), decisive=True)


def combine(answers: Iterable[Any], decisive: bool) -> Any:
    """SQL's `or` if True is the decisive answer, and its `and` if False is. Stops at that answer."""
    result = not decisive
    for answer in answers:
        if answer is decisive:
            return answer
        if not isinstance(answer, bool) and result is not MISMATCH:
            result = answer
    return result


def truth(value: Any) -> Any:
    """The answer of one test. A mismatch is noted here, because a later `or` may hide it."""
    if (answer := _boolean(value)) is MISMATCH:
        CURRENT.mismatched = True
    return answer


def _floor_divide(left: Decimal, right: Decimal) -> tuple[Decimal, Decimal]:
    """Rounds the quotient down as Python's integers do, where Decimal would round it towards zero."""
    quotient, rest = _MATH.divmod(left, right)
    if rest and (rest < 0) != (right < 0):
        return _MATH.subtract(quotient, 1), _MATH.add(rest, right)
    return quotient, rest


def _on_numbers(function: Callable[..., Decimal]) -> Callable[..., Any]:
    return lambda *values: _apply(function, *map(_number, values))


def _call(function: Callable[..., Any], *values: Any) -> Any:
    """Calls one of Python's own functions, which needs the real list and may return an int."""
    return plain(_apply(function, *(v.items if isinstance(v, Collection) else v for v in values)))


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Eq: partial(_compare, operator.eq),
    ast.NotEq: partial(_compare, operator.ne),
    ast.Lt: partial(_compare, operator.lt),
    ast.LtE: partial(_compare, operator.le),
    ast.Gt: partial(_compare, operator.gt),
    ast.GtE: partial(_compare, operator.ge),
    ast.In: partial(_apply, _contains),
    ast.Is: lambda value, _: value if value is MISMATCH else value is None,
    ast.Not: lambda value: _apply(operator.not_, truth(value)),
    ast.Add: _on_numbers(_MATH.add),
    ast.Sub: _on_numbers(_MATH.subtract),
    ast.Mult: _on_numbers(_MATH.multiply),
    ast.Div: _on_numbers(_MATH.divide),
    ast.FloorDiv: _on_numbers(lambda left, right: _floor_divide(left, right)[0]),
    ast.Mod: _on_numbers(lambda left, right: _floor_divide(left, right)[1]),
    ast.USub: _on_numbers(_MATH.minus),
    ast.UAdd: _on_numbers(_MATH.plus),
}
METHODS = ("lower", "upper", "strip", "startswith", "endswith")
FUNCTIONS = {
    "abs": _on_numbers(_MATH.abs),
    "len": partial(_call, lambda value: MISMATCH if isinstance(value, bytes) else len(value)),
    **{name: partial(_call, getattr(str, name)) for name in METHODS},
}
CURRENT = _CurrentRecord()
