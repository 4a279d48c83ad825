"""Bin packing: which records share a row. The result depends only on the sizes and their order."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

_GOOD_FILL = 0.99
_CANDIDATES = 32  # records among which the search looks for the best end of a row
_LEFT_TO_SEARCH = 3  # The search begins when a row has room for about this many more records.


def pack(sizes: np.ndarray, length: int) -> list[list[int]]:
    """For each row, the positions in `sizes` of its records. Every size is from 1 to `length`.

    Taking the longest record that fits is quick, and good enough if there are short records for the gaps.
    Otherwise a search is tried too. It usually needs fewer rows, but not always.
    """
    rows = _fill_rows(sizes, length, search=False)
    if sizes.sum() < _GOOD_FILL * length * len(rows):
        return min(rows, _fill_rows(sizes, length, search=True), key=len)
    return rows


def _fill_rows(sizes: np.ndarray, length: int, search: bool) -> list[list[int]]:
    """Each row starts with the longest record that is left, and ends when no other fits."""
    order = np.argsort(sizes, kind="stable")
    records, ascending, rows = order.tolist(), sizes[order].tolist(), []
    while records:
        row, room = [records.pop()], length - ascending.pop()
        while fitting := bisect_right(ascending, room):
            # Even if they were all as long as the longest that fits, there would be room for this many.
            count = room // ascending[fitting - 1] - (_LEFT_TO_SEARCH if search else 0)
            if count > 0:
                longest = slice(max(0, fitting - count), fitting)
                room -= sum(ascending[longest])
                row += records[longest]
                del records[longest], ascending[longest]
            else:
                candidates = range(fitting - 1, -1, -(fitting // _CANDIDATES + 1))
                for place in _fullest_subset(ascending, candidates, room):
                    room -= ascending.pop(place)
                    row.append(records.pop(place))
        rows.append(row)
    return rows


def _fullest_subset(sizes: list[int], candidates: Sequence[int], room: int) -> list[int]:
    """The candidates, in their order, whose sizes leave the least of `room`. Earlier ones are preferred."""
    # Bit n of `possible` is set if some subset of the candidates so far leaves a gap of n.
    possible, tried = 1 << room, []
    for place in candidates:
        tried.append((place, possible))
        possible |= possible >> sizes[place]
        if possible & 1:
            break
    gap, chosen = (possible & -possible).bit_length() - 1, []
    for place, possible_without in reversed(tried):
        if not possible_without >> gap & 1:
            chosen.append(place)
            gap += sizes[place]
    return chosen[::-1]
