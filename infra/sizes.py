"""Sizes in bytes and counts of things, as people write them."""

import math
import re
from collections.abc import Callable
from typing import Annotated

from pydantic import BeforeValidator, Field

KB, MB, GB, TB = 10**3, 10**6, 10**9, 10**12

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def parse_size(value: object) -> object:
    """Parse `700KB`, `1.5G` or `4GiB`. Pydantic validates other types, but would take a bool for a number."""
    if not isinstance(value, str | bool):
        return value
    if not (match := _SIZE.fullmatch(str(value).strip())):
        raise ValueError("expected a size such as 128MB or 4GiB")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return round(float(number) * (1024 if binary else 1000) ** power)


def format_size(size: float) -> str:
    return _format(size, round)


def format_at_least(size: int) -> str:
    """Rounded up, for an amount that the user is told to give."""
    return _format(size, math.ceil)


def format_at_most(size: int) -> str:
    """Rounded down, for a limit that the user may give, or an amount that is said to be too small."""
    return _format(size, math.floor)


def _format(size: float, rounded: Callable[[float], int]) -> str:
    for name, unit in (("TB", TB), ("GB", GB), ("MB", MB), ("KB", KB)):
        if size >= 10 * unit:
            return f"{rounded(size / unit)}{name}"
        if size >= unit:
            return f"{rounded(100 * size / unit) / 100:.2f}".removesuffix(".00") + name
    return f"{rounded(size)}B"


Size = Annotated[int, Field(gt=0), BeforeValidator(parse_size, json_schema_input_type=int | str)]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
