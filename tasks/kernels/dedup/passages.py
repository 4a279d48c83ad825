"""Keys for the lines and passages of texts, and cutting out those that earlier texts have.

A line's **content** is what it holds without the spaces, tabs and carriage returns at its ends. Lines without
content are passed over. A **passage** starts at each line, and takes in the following ones until their
contents have `min_characters`.

A key has 64 bits, of which the lowest says whether it stands for a passage or a single line. A **check** of
23 more bits tells apart those whose keys are equal by chance.

Memory: about 100 bytes for each line, and one copy of the texts.
"""

from typing import NamedTuple

import numpy as np

from ..numba_internals import helper, kernel
from ..text.words import Bytes, Hashes, Offsets

PASSAGE, LINE = 0, 1  # The kinds of key.
NOT_CUT = -1
# A **holder** is the number of a record that has a key, with the key's check in the bits above these.
RECORD_BITS = 40

_CHECK_SHIFT = np.uint64(RECORD_BITS + 1)
_NEWLINE, _SPACE, _TAB, _RETURN = b"\n \t\r"
_BASE = np.uint64(0x9E3779B97F4A7C15)
_INVERSE = np.uint64(pow(int(_BASE), -1, 1 << 64))
_ONE = np.uint64(1)
_LOW_BITS, _HIGH_BITS, _NEWLINES = (np.uint64(0x0101010101010101 * byte) for byte in b"\x01\x80\n")


class Lines(NamedTuple):
    """The lines with content of a batch of texts. All but `bounds` have a row for each line."""

    bounds: Offsets  # Each text's first line, and then the end.
    starts: Offsets  # The place of the whole line in the data, without its newline.
    stops: Offsets
    numbers: Offsets  # Counted from 1 in its text, blank lines included.
    characters: Offsets  # Of its content.
    hashes: Hashes  # Two for each line.


class Keys(NamedTuple):
    keys: Hashes
    checks: Offsets
    # The key covers the lines from `firsts` up to `beyonds`.
    firsts: Offsets
    beyonds: Offsets


def split_lines(data: Bytes, offsets: Offsets) -> Lines:
    """Finds, measures and hashes the lines of a batch of texts."""
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    wide = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))  # Item i is the 8 bytes from position i.
    most = np.count_nonzero(data == _NEWLINE) + len(offsets)
    starts, stops, numbers, characters = np.empty((4, most), np.int64)
    hashes, bounds = np.empty((most, 2), np.uint64), np.zeros(len(offsets), np.int64)
    columns = starts, stops, numbers, characters, hashes
    _split(padded, wide, offsets, Lines(bounds, *columns))
    return Lines._make([bounds, *(column[: bounds[-1]] for column in columns)])


def keys_of_lines(lines: Lines, min_characters: int, with_single_lines: bool) -> Keys:
    """The keys of all passages in order, and then, if asked for, those of all lines."""
    most = len(lines.starts) * (2 if with_single_lines else 1)
    found = Keys(np.empty(most, np.uint64), *np.empty((3, most), np.int64))
    count = _find_keys(lines, min_characters, with_single_lines, found)
    return Keys._make(column[:count] for column in found)


@kernel
def _split(data: Bytes, wide: Hashes, offsets: Offsets, lines: Lines) -> None:
    bounds, starts, stops, numbers, characters, hashes = lines
    count = 0
    for text in range(len(offsets) - 1):
        start, end, number = offsets[text], offsets[text + 1], 1
        while start < end:
            stop = _end_of_line(wide, start, end)
            first, beyond = start, stop
            while first < beyond and _is_blank(data[np.uint64(first)]):
                first += 1
            while first < beyond and _is_blank(data[np.uint64(beyond - 1)]):
                beyond -= 1
            if first < beyond:
                starts[count], stops[count], numbers[count] = start, stop, number
                hashes[count, 0], hashes[count, 1], characters[count] = _measure(wide, first, beyond)
                count += 1
            start, number = stop + 1, number + 1
        bounds[text + 1] = count


@helper
def _is_blank(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | (byte == _RETURN)


@helper
def _end_of_line(wide: Hashes, at: int, end: int) -> int:
    while at < end:
        others = wide[np.uint64(at)] ^ _NEWLINES
        # `marks` gets the high bit of the first newline, and perhaps of later bytes.
        marks = (others - _LOW_BITS) & ~others & _HIGH_BITS
        if marks:
            return min(end, at + _count_bytes((marks ^ marks - _ONE) >> np.uint64(1) & _HIGH_BITS))
        at += 8
    return end


@helper
def _count_bytes(marks: np.uint64) -> int:
    """Counts the bytes of `marks` whose high bit is set. No other bit may be set."""
    return int(np.int64((marks >> np.uint64(7)) * _LOW_BITS >> np.uint64(56)))


@helper
def _measure(wide: Hashes, start: int, stop: int) -> tuple[np.uint64, np.uint64, int]:
    """Two hashes of some UTF-8, and its number of characters."""
    a = b = _mix(np.uint64(stop - start))
    characters = stop - start
    for at in range(start, stop, 8):
        eight = wide[np.uint64(at)] << np.uint64(8 * max(0, at + 8 - stop))  # It drops bytes beyond the end.
        characters -= _count_bytes(eight & ~(eight << _ONE) & _HIGH_BITS)  # These continue a character.
        a = _mix(a ^ eight)
        b = b * _BASE + a  # It depends on every earlier `a`, so it still differs if two `a` collide.
    return a, _mix(b), characters


@helper
def _mix(value: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    value = (value ^ value >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return value ^ value >> np.uint64(31)


@kernel
def _find_keys(lines: Lines, min_characters: int, with_single_lines: bool, found: Keys) -> int:
    """A passage's hash is a polynomial of those of its lines, so that it can slide from line to line."""
    bounds, _, _, _, characters, hashes = lines
    keys, checks, firsts, beyonds = found
    count = 0
    for text in range(len(bounds) - 1):
        beyond, end, size = bounds[text], bounds[text + 1], 0
        a, b, power = np.uint64(0), np.uint64(0), _ONE
        for first in range(bounds[text], end):
            while size < min_characters and beyond < end:
                a, b, power = a + hashes[beyond, 0] * power, b + hashes[beyond, 1] * power, power * _BASE
                size += characters[beyond]
                beyond += 1
            if size < min_characters:
                break
            keys[count], checks[count] = _mix(a) & ~_ONE, _mix(b) >> _CHECK_SHIFT
            firsts[count], beyonds[count] = first, beyond
            count += 1
            a, b, power = (
                (a - hashes[first, 0]) * _INVERSE,
                (b - hashes[first, 1]) * _INVERSE,
                power * _INVERSE,
            )
            size -= characters[first]
    if with_single_lines:
        for line in range(len(characters)):
            keys[count], checks[count] = hashes[line, 0] | _ONE, hashes[line, 1] >> _CHECK_SHIFT
            firsts[count], beyonds[count] = line, line + 1
            count += 1
    return count


@kernel
def rank_holders(entries: Hashes, max_line_repeats: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort the holders of each key in place. `entries` has rows of a key and a holder, in the order of keys.

    Returns the rows that are among the first holders, and so keep their text: one for a passage, and
    `max_line_repeats` for a line. Then the other rows, each with the first holder's record as a third column.
    Equal rows count once.
    """
    firsts, repeats = np.empty_like(entries), np.empty((len(entries), 3), np.uint64)
    first_count = repeat_count = start = 0
    check_shift, record_mask = np.uint64(RECORD_BITS), np.uint64((1 << RECORD_BITS) - 1)
    while start < len(entries):
        key, stop = entries[start, 0], start + 1
        while stop < len(entries) and entries[stop, 0] == key:
            stop += 1
        _sort_holders(entries, start, stop)
        allowed, first, rank = max_line_repeats if key & _ONE else 1, entries[start, 1], 0
        for row in range(start, stop):
            holder = entries[row, 1]
            if row > start and holder == entries[row - 1, 1]:
                continue
            if holder >> check_shift != first >> check_shift:
                first, rank = holder, 0
            if rank < allowed:
                firsts[first_count, 0], firsts[first_count, 1] = key, holder
                first_count += 1
            else:
                repeats[repeat_count, 0], repeats[repeat_count, 1] = holder & record_mask, key
                repeats[repeat_count, 2] = first & record_mask
                repeat_count += 1
            rank += 1
        start = stop
    return firsts[:first_count], repeats[:repeat_count]


@helper
def _sort_holders(entries: Hashes, start: int, stop: int) -> None:
    """Shell sort. Numba's own sort allocates, which costs more than sorting the usual two or three."""
    gap = 1
    while 9 * gap < stop - start:
        gap = 3 * gap + 1
    while gap:
        for row in range(start + gap, stop):
            holder, place = entries[row, 1], row
            while place - gap >= start and entries[place - gap, 1] > holder:
                entries[place, 1] = entries[place - gap, 1]
                place -= gap
            entries[place, 1] = holder
        gap //= 3


@kernel
def find_cut_lines(found: Keys, texts: Offsets, repeated: Hashes, bounds: Offsets) -> Offsets:
    """For each line, the row of `repeated` that cuts it, or NOT_CUT. The first key that covers it decides.

    `texts` has the text of each line. The keys that earlier texts have too are `repeated`, where those of a
    text lie between two of the `bounds`. A small hash table finds them.
    """
    keys, _, firsts, beyonds = found
    mask = 1
    while mask < 2 * len(repeated):
        mask = 2 * mask + 1
    table, causes = np.full(mask + 1, NOT_CUT), np.full(len(texts), NOT_CUT)
    for text in range(len(bounds) - 1):
        for row in range(bounds[text], bounds[text + 1]):
            slot = _slot(repeated[row], text, mask)
            while table[slot] != NOT_CUT:
                slot = slot + 1 & mask
            table[slot] = row
    for n in range(len(keys)):
        text = texts[firsts[n]]
        slot = _slot(keys[n], text, mask)
        while table[slot] != NOT_CUT:
            row = table[slot]
            if repeated[row] == keys[n] and bounds[text] <= row < bounds[text + 1]:
                # Passages come in order, so those of its lines that are cut already are the first ones.
                line = beyonds[n] - 1
                while line >= firsts[n] and causes[line] == NOT_CUT:
                    causes[line] = row
                    line -= 1
                break
            slot = slot + 1 & mask
    return causes


@helper
def _slot(key: np.uint64, text: int, mask: int) -> int:
    return int(np.int64(_mix(key + np.uint64(text)) >> _ONE)) & mask


@kernel
def without_lines(data: Bytes, offsets: Offsets, lines: Lines, is_cut: np.ndarray) -> tuple[Bytes, Offsets]:
    """The texts without the lines that are cut. Blank lines stay, and so does the spelling of all others."""
    bounds, starts, stops, _, _, _ = lines
    left, left_offsets, size = np.empty(len(data), np.uint8), np.zeros(len(offsets), np.int64), 0
    for text in range(len(offsets) - 1):
        at, end = offsets[text], offsets[text + 1]
        for line in range(bounds[text], bounds[text + 1]):
            if is_cut[line]:
                size, at = _copy(data, at, starts[line], left, size), stops[line] + 1
        if at <= end:
            size = _copy(data, at, end, left, size)
        elif size > left_offsets[text]:
            size -= 1  # The last line was cut, and the newline before it goes too.
        left_offsets[text + 1] = size
    return left[:size], left_offsets


@helper
def _copy(data: Bytes, start: int, stop: int, into: Bytes, size: int) -> int:
    for n in range(stop - start):
        into[np.uint64(size + n)] = data[np.uint64(start + n)]
    return size + stop - start
