"""Finding the records that have the most copies, in a table of fixed size that later runs can add to."""

from collections.abc import Callable, Iterable

import msgspec
import numpy as np

_MOST_TWINS = 1 << 14
# A twin has at least `copies` removed copies, and at most `uncounted` more.
_ROW = np.dtype([("twin", "<i8"), ("copies", "<i8"), ("uncounted", "<i8")])

# The number of a batch's first record, and the twins of those of its records that were removed.
Batch = tuple[int, np.ndarray]


class CopyCounts(msgspec.Struct, frozen=True):
    """A Space-Saving summary. It holds every twin that has more than one in `_MOST_TWINS` of all copies.

    A count is exact, unless an earlier run left the twin out and later records copied it again.
    """

    packed: bytes = b""  # The bytes of an array of `_ROW`, sorted by twin.
    floor: int = 0  # No twin that is left out has more copies.

    def plus(self, first_new: int, batches: Callable[[], Iterable[Batch]]) -> "CopyCounts":
        """Add the records from `first_new` on. If their twins do not all fit, `batches` is read twice."""
        rows, floor, overflowed = self._rows, self.floor, False
        for first, twins in batches():
            rows = _added(rows, twins, first, floor)
            if len(rows) > _MOST_TWINS:
                most, stays = rows["copies"] + rows["uncounted"], np.zeros(len(rows), bool)
                stays[np.argsort(-most, kind="stable")[:_MOST_TWINS]] = True
                # Where most twins have few copies, newcomers would otherwise push out even the leaders.
                stays[np.argsort(-rows["copies"], kind="stable")[: _MOST_TWINS // 8]] = True
                rows, floor = rows[stays], int(most[~stays].max(initial=floor))
                overflowed = True
        if overflowed:  # A twin may have left the table and come back, so those that are in it are recounted.
            rows = _rows_for(rows["twin"], self._rows, first_new, self.floor)
            for _, twins in batches():
                places, found = _find(rows["twin"], np.sort(twins))
                rows["copies"] += np.bincount(places[found], minlength=len(rows))
        return CopyCounts(rows.tobytes(), floor)

    def commonest(self, count: int) -> list[tuple[int, int, bool]]:
        """Each twin, its copies, and whether that number is exact rather than a lower bound."""
        rows = self._rows[np.argsort(-self._rows["copies"], kind="stable")[:count]]
        return [(twin, copies, not uncounted) for twin, copies, uncounted in rows.tolist()]

    @property
    def _rows(self) -> np.ndarray:
        return np.frombuffer(self.packed, _ROW)


def _added(rows: np.ndarray, twins: np.ndarray, first: int, floor: int) -> np.ndarray:
    twins, copies = np.unique(twins, return_counts=True)
    unknown = twins[~_find(rows["twin"], twins)[1]]
    rows = _rows_for(np.sort(np.concatenate([rows["twin"], unknown])), rows, first, floor)
    rows["copies"][np.searchsorted(rows["twin"], twins)] += copies
    return rows


def _rows_for(twins: np.ndarray, known: np.ndarray, first: int, floor: int) -> np.ndarray:
    """What a table of the records before `first` says of these twins."""
    rows = np.zeros(len(twins), _ROW)
    # A twin comes before its copies, so one that is not before `first` has had none yet.
    rows["twin"], rows["uncounted"] = twins, np.where(twins < first, floor, 0)
    places, found = _find(known["twin"], twins)
    rows[found] = known[places[found]]
    return rows


def _find(ascending: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of each wanted number among the ascending ones, and whether it is really there."""
    places = np.searchsorted(ascending, wanted)
    return places, np.append(ascending, -1)[places] == wanted
