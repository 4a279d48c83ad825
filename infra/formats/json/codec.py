"""JSON text to values and back, including the non-standard values that real files hold."""

import base64
import decimal
import gc
import json
from typing import Any

import msgspec

_decode_strictly = msgspec.json.Decoder().decode


def _integer(digits: str) -> int | decimal.Decimal:
    try:
        return int(digits)
    except ValueError:
        # Python refuses thousands of digits, because converting them takes quadratic time.
        return decimal.Decimal(digits)


def decode(data: bytes | memoryview | str) -> Any:
    """Parse one value. Escaped lone surrogates, NaN, Infinity and integers of any length are accepted.

    Raises UnicodeDecodeError, json.JSONDecodeError or RecursionError.
    """
    try:
        return _decode_strictly(data)
    except (msgspec.DecodeError, ValueError):
        return json.loads(data if isinstance(data, str) else str(data, "utf-8"), parse_int=_integer)


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return f"{value:f}" if isinstance(value, decimal.Decimal) else str(value)


_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_text, check_circular=False)


def encode(value: Any) -> str:
    """One line of JSON that UTF-8 can hold. Bytes become base64, and decimals a string of their digits."""
    return escape_surrogates(_encoder.encode(value))


def encode_text(value: Any) -> bytes:
    """What `encode` gives, in UTF-8 and several times faster. The value may hold no floats and no bytes."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return encode(value).encode()


def escape_surrogates(text: str) -> str:
    """Spell each lone surrogate as JSON does, since UTF-8 cannot hold one."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def nested_deeper(values: list[Any], depth: int) -> bool:
    """Whether any of these parsed values holds more than `depth` levels of objects and arrays."""
    for _ in range(depth):
        # This steps one level into every container at once, in C, for a few nanoseconds a value.
        if not (values := gc.get_referents(*values)):
            return False
    return any(isinstance(value, dict | list) for value in values)


def kind_of(value: Any) -> str:
    """What to call a value in a message."""
    if value is None:
        return "null"
    kinds = {bool: "a boolean", str: "text", bytes: "binary", list: "a list", dict: "an object"}
    return kinds.get(type(value), "a number")
