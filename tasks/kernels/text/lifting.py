"""Extracts ("lifts") one string field from JSON lines as UTF-8, without making a Python string of it.

The rest of each line, with `""` in the string's place, is valid JSON only if the line was, so a real parser
still validates it. On anything unusual the kernel gives up, and that parser reads the whole line.
"""

from typing import NamedTuple

import numpy as np

from .. import simd
from ..numba_internals import borrowing, kernel
from .words import Bytes, Offsets, is_in

_QUOTE, _BACKSLASH, _COLON, _SPACE, _U = b'"\\: u'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"

_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGITS = np.full(256, -1, np.int64)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


class Lifted(NamedTuple):
    data: Bytes  # the strings, back to back
    offsets: Offsets
    characters: Offsets  # the length of each
    rests: Bytes  # the lines without them
    rest_offsets: Offsets


def lift(field: bytes, lines: bytes, starts: Offsets, stops: Offsets) -> Lifted | None:
    """Returns None unless every line has the string `field` at its top level. Memory: twice `lines`.

    The lines must lie within `lines` and must not overlap, since the kernel does not check bounds.
    """
    data, size, count = np.frombuffer(lines, np.uint8), len(lines) + simd.WIDTH, len(starts)
    found = Lifted(
        np.empty(size, np.uint8),
        np.zeros(count + 1, np.int64),
        np.zeros(count, np.int64),
        np.empty(size, np.uint8),
        np.zeros(count + 1, np.int64),
    )
    key = np.frombuffer(field, np.uint8)
    return found if _lift(data, starts, stops, key, found) else None


def warm() -> None:
    """Compiles the kernel, or loads it from Numba's cache."""
    lift(b"a", b'{"a": ""}', np.array([0]), np.array([9]))


@kernel
def _lift(data: Bytes, starts: Offsets, stops: Offsets, key: Bytes, into: Lifted) -> bool:
    out, offsets, characters, rests, rest_offsets = into
    for line in range(len(starts)):
        start, stop = starts[line], stops[line]
        begin = _next_value(data, start, stop, key, 0)
        if not 0 <= begin < stop or data[begin] != _QUOTE:
            return False
        end, written = _unescape(data, begin + 1, stop, out, offsets[line])
        if end < 0 or not _is_valid_utf8(data, begin + 1, end + 1):
            return False
        # Give up if the key comes again, because parsers would take the later value.
        if _next_value(data, end + 1, stop, key, 1) >= 0:
            return False
        offsets[line + 1], characters[line] = written, _count_characters(out, offsets[line], written)
        place = rest_offsets[line]
        for first, beyond in (start, begin + 1), (end, stop):
            for at in range(first, beyond):
                rests[place] = data[at]
                place += 1
        rest_offsets[line + 1] = place
    return True


@borrowing
def _next_value(data: Bytes, at: int, stop: int, key: Bytes, depth: int) -> int:
    """Where the value of `key` begins. Returns -1 if it is absent, and `stop` at a key with escapes."""
    while at < stop:
        byte = data[at]
        at += 1
        depth += (
            (byte == _OPEN_OBJECT) + (byte == _OPEN_ARRAY) - (byte == _CLOSE_OBJECT) - (byte == _CLOSE_ARRAY)
        )
        if byte != _QUOTE:
            continue
        first, escaped = at, False
        while at < stop and data[at] != _QUOTE:
            escaped |= data[at] == _BACKSLASH
            at += 2 if data[at] == _BACKSLASH else 1
        length, at = at - first, _after_spaces(data, at + 1, stop)
        if depth == 1 and at < stop and data[at] == _COLON:
            if escaped:
                return stop
            same = 0
            while same < length == len(key) and data[first + same] == key[same]:
                same += 1
            if same == length == len(key):
                return _after_spaces(data, at + 1, stop)
    return -1


@borrowing
def _after_spaces(data: Bytes, at: int, stop: int) -> int:
    while at < stop and data[at] <= _SPACE:
        at += 1
    return at


@borrowing
def _unescape(data: Bytes, at: int, stop: int, out: Bytes, place: int) -> tuple[int, int]:
    """Copies a JSON string to `out`. Returns where its closing quote is (or -1), and its end in `out`."""
    while at < stop:
        if at + simd.WIDTH <= len(data):
            # All the bytes are copied, but only those before the first quote or backslash count.
            simd.copy(data, at, out, place)
            marks = simd.between(data, at, _QUOTE, _QUOTE) | simd.between(data, at, _BACKSLASH, _BACKSLASH)
            copied = min(simd.lowest_bit(marks), stop - at - 1, simd.WIDTH - 1)
            at, place = at + copied, place + copied
        byte = data[np.uint64(at)]
        if byte == _QUOTE:
            return at, place
        if byte != _BACKSLASH:
            out[np.uint64(place)] = byte
            at, place = at + 1, place + 1
        elif at + 1 < stop and _ESCAPES[data[np.uint64(at + 1)]]:
            out[np.uint64(place)] = _ESCAPES[data[np.uint64(at + 1)]]
            at, place = at + 2, place + 1
        else:
            code, at = _code_point(data, at, stop)
            if code < 0 or 0xD800 <= code < 0xE000:  # a broken escape, or a lone surrogate
                break
            place += _encode(code, out, place)
    return -1, place


@borrowing
def _is_valid_utf8(data: Bytes, start: int, stop: int) -> bool:
    """Whether this is strict UTF-8 without control characters. Branch-free: it looks three bytes back."""
    wrong = False
    for at in range(start, stop):
        byte, last = data[np.uint64(at)], data[np.uint64(at - 1)]
        inside = (last >= 0xC0) | (data[np.uint64(at - 2)] >= 0xE0) | (data[np.uint64(at - 3)] >= 0xF0)
        is_never_valid = (byte < _SPACE) | is_in(byte, 0xC0, 0xC1) | (byte > 0xF4)
        is_overlong = is_in(last, 0xE0, 0xE0) & (byte < 0xA0) | is_in(last, 0xF0, 0xF0) & (byte < 0x90)
        is_surrogate = is_in(last, 0xED, 0xED) & (byte >= 0xA0)
        is_too_high = is_in(last, 0xF4, 0xF4) & (byte >= 0x90)
        is_misplaced = inside != is_in(byte, 0x80, 0xBF)
        wrong |= is_misplaced | is_never_valid | is_overlong | is_surrogate | is_too_high
    return not wrong


@borrowing
def _count_characters(data: Bytes, start: int, stop: int) -> int:
    count = np.uint32(0)
    for at in range(start, stop):
        count = np.uint32(count + (not is_in(data[np.uint64(at)], 0x80, 0xBF)))
    return int(count)


@borrowing
def _code_point(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Decodes a `\\u` escape or a surrogate pair of them. Returns the code point and the next position."""
    code, low = _utf16_unit(data, at, stop), _utf16_unit(data, at + 6, stop)
    if 0xD800 <= code < 0xDC00 and 0xDC00 <= low < 0xE000:
        return 0x10000 + (code - 0xD800 << 10) + low - 0xDC00, at + 12
    return code, at + 6


@borrowing
def _utf16_unit(data: Bytes, at: int, stop: int) -> int:
    """The value of the `\\uXXXX` escape at `at`, or a negative number if there is none."""
    if at + 6 > stop or data[at] != _BACKSLASH or data[at + 1] != _U:
        return -1
    code = 0
    for step in range(2, 6):
        code = code << 4 | _HEX_DIGITS[data[at + step]]
    return code


@borrowing
def _encode(code: int, out: Bytes, place: int) -> int:
    """Writes a code point as UTF-8, and returns the number of bytes."""
    size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    for step in range(size - 1, 0, -1):
        out[place + step] = 0x80 | code & 0x3F
        code >>= 6
    out[place] = code if size == 1 else 0xF00 >> size & 0xFF | code
    return size
