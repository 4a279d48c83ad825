"""Band keys, signature comparison and the rules that choose twins.

Memory: each kernel allocates only the largest result that it could give, which has at most 20 bytes for each
row, pair or link, or 8 bytes for each key.
"""

import numpy as np

from ..numba_internals import helper, kernel
from . import parts

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_STRIDE = 16  # `rows_with_keys` skips this many rows at a time.
# A link ties a record to a possible twin. `keep_first` explains the three kinds.
SIMILAR, CROWDED, UNSEARCHED = range(3)
_NONE, _NO_SIGNATURES = np.zeros(0, np.int64), np.zeros((0, 8), np.uint16)
# The `slot_table` of `keep_first` where no link is CROWDED.
NO_SLOTS = (_NONE, _NO_SIGNATURES, _NONE, _NO_SIGNATURES, 1, np.zeros(0, np.bool_))


@kernel
def band_keys(signatures: np.ndarray, wanted: np.ndarray, bands: int, rows: int) -> np.ndarray:
    """A 64-bit key for each band of each wanted signature: `rows` adjacent lanes, and the band's number."""
    keys = np.empty((len(wanted), bands), np.uint64)
    values = np.empty(bands * rows, np.uint16)
    for n in range(len(wanted)):
        signature = signatures[wanted[n]]
        if parts.is_example(signature):
            _hash_bands(values, parts.band_values(signature, values), rows, keys[n])
        else:
            _hash_bands(signature, np.uint64(0), rows, keys[n])
    return keys


@helper
def _hash_bands(values: np.ndarray, seed: np.uint64, rows: int, keys: np.ndarray) -> None:
    for band in range(len(keys)):
        key = np.uint64(band + 1) * _MULTIPLIER + seed
        for lane in range(band * rows, (band + 1) * rows):
            key = (key ^ np.uint64(values[lane])) * _MULTIPLIER
            key ^= key >> np.uint64(29)
        keys[band] = key * _MULTIPLIER


def rows_with_keys(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Which rows have one of `keys` in their first column. Both ascend, and there is at least one row."""
    # This search is not in the kernel, because loading Numba's `searchsorted` would import SciPy.
    first, last = keys.searchsorted(rows[0, 0]), keys.searchsorted(rows[-1, 0], "right")
    return _rows_with_keys(rows, keys[first:last])


@kernel
def _rows_with_keys(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    found, count, row = np.empty(len(rows), np.int64), 0, 0
    for key in keys:
        while row + _STRIDE < len(rows) and rows[row + _STRIDE, 0] < key:
            row += _STRIDE
        while row < len(rows) and rows[row, 0] <= key:
            found[count] = row
            count += rows[row, 0] == key
            row += 1
    return found[:count]


@helper
def _agreeing(a: np.ndarray, b: np.ndarray) -> int:
    if parts.is_example(a) or parts.is_example(b):
        return parts.agreeing(a, b)
    count = np.uint16(0)
    for lane in range(len(a)):
        count = np.uint16(count + np.uint16(a[lane] == b[lane]))
    return int(count)


@kernel
def agreeing(signatures: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """In how many lanes each pair of rows agrees."""
    counts = np.empty(len(left), np.int32)
    for n in range(len(left)):
        counts[n] = _agreeing(signatures[left[n]], signatures[right[n]])
    return counts


@kernel
def keep_first(
    links: tuple[np.ndarray, ...], slot_table: tuple, removed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Walk links sorted by record. Returns the records removed, their twins and scores, and the links walked.

    Removed records get their bit set in `removed`. What `others` means depends on a link's kind:

    - SIMILAR: an earlier record that is known to be similar, by `scores`.
    - CROWDED: the first of the `slots` of a crowded bucket. Each slot holds a kept member, to be compared
      with `signatures[own]`. `occupants` has that member's index plus one, or zero if the slot is free.
      A record that is kept takes a free slot. One whose links `must_stay` is kept even if it has a twin.
    - UNSEARCHED: the record at which a search for twins was cut short. The walk stops before a record
      whose earliest twin may lie beyond that point.
    """
    records, others, scores, kinds, slots = links
    own, signatures, occupants, occupant_signatures, least, must_stay = slot_table
    found = np.empty((len(records), 2), np.int64)
    found_scores = np.empty(len(records), np.float32)
    count = first = 0
    while first < len(records):
        record, twin, score = records[first], records[first], np.float32(0)
        last, searched = first, record
        while last < len(records) and records[last] == record:
            other = others[last]
            if kinds[last] == SIMILAR and other < twin and not removed[other >> 3] & (1 << (other & 7)):
                twin, score = other, scores[last]
            if kinds[last] == UNSEARCHED:
                searched = min(searched, other + 1)
            for slot in range(other, other + slots[last]):
                if not 0 < occupants[slot] <= twin:
                    break
                lanes = _agreeing(signatures[own[last]], occupant_signatures[slot])
                if lanes >= least:
                    twin, score = occupants[slot] - 1, np.float32(lanes / signatures.shape[1])
            last += 1
        if searched < twin:
            break
        if twin < record and not (len(must_stay) and must_stay[first]):
            removed[record >> 3] |= 1 << (record & 7)
            found[count, 0], found[count, 1], found_scores[count] = record, twin, score
            count += 1
        else:
            _take_slots(links, slot_table, first, last)
        first = last
    return found[:count, 0], found[:count, 1], found_scores[:count], first


@kernel
def find_nearest(
    links: tuple[np.ndarray, ...], slot_table: tuple, repeats: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """As `keep_first`, but a twin is the most similar earlier record, even one that has a twin itself.

    Of equally similar ones it is the earliest. A record that agrees with its twin in every lane is nobody's
    twin, so it takes no slot, and gets its bit set in `repeats`. No link may be UNSEARCHED.
    """
    records, others, scores, kinds, slots = links
    own, signatures, occupants, occupant_signatures, least, _ = slot_table
    found = np.empty((len(records), 2), np.int64)
    found_scores = np.empty(len(records), np.float32)
    count = first = 0
    while first < len(records):
        record, twin, score = records[first], records[first], np.float32(0)
        last = first
        while last < len(records) and records[last] == record:
            other = others[last]
            is_link = kinds[last] == SIMILAR and not repeats[other >> 3] & (1 << (other & 7))
            if is_link and (scores[last], -other) > (score, -twin):
                twin, score = other, scores[last]
            for slot in range(other, other + slots[last]):
                if not 0 < occupants[slot] <= record:
                    break
                lanes = _agreeing(signatures[own[last]], occupant_signatures[slot])
                similarity = np.float32(lanes / signatures.shape[1])
                if lanes >= least and (similarity, 1 - occupants[slot]) > (score, -twin):
                    twin, score = occupants[slot] - 1, similarity
            last += 1
        if twin < record:
            found[count, 0], found[count, 1], found_scores[count] = record, twin, score
            count += 1
        if score == 1:
            repeats[record >> 3] |= 1 << (record & 7)
        else:
            _take_slots(links, slot_table, first, last)
        first = last
    return found[:count, 0], found[:count, 1], found_scores[:count], first


@helper
def _take_slots(links: tuple[np.ndarray, ...], slot_table: tuple, first: int, last: int) -> None:
    """The record of these links takes a free slot in each of its crowded buckets that has one."""
    records, others, _, _, slots = links
    own, signatures, occupants, occupant_signatures, _, _ = slot_table
    for link in range(first, last):
        for slot in range(others[link], others[link] + slots[link]):
            if not occupants[slot]:
                occupants[slot] = records[link] + 1
                for lane in range(signatures.shape[1]):
                    occupant_signatures[slot, lane] = signatures[own[link], lane]
                break


def warm() -> None:
    """Compile these kernels for the arrays that matching passes, or load them from Numba's cache."""
    band_keys(np.frombuffer(b"", np.uint16).reshape(0, 8), _NONE, 1, 1)
    rows_with_keys(np.frombuffer(bytes(16), np.uint64).reshape(1, 2), np.zeros(0, np.uint64))
    agreeing(_NO_SIGNATURES, _NONE, _NONE)
    scores, small = np.zeros(0, np.float32), np.zeros(0, np.uint8)
    keep_first((_NONE, _NONE, scores, small, small), NO_SLOTS, small)
