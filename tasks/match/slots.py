"""Stores the first kept members of crowded buckets in a scratch file, to compare later members with them."""

import os
from collections.abc import Iterator

import numpy as np

from ...infra import storage
from ...infra.storage.arrays import Column, groups
from ..kernels.dedup.matching import CROWDED
from .keep_first import KeepFirst
from .match import SLOTS, Match


class Slots:
    """Applies the keep-first rule to batches of links, with the slots of their crowded buckets."""

    def __init__(
        self, match: Match, rule: KeepFirst, file: int, log: storage.Sink | None, batch_bytes: int
    ) -> None:
        """Each slot that is taken is noted in `log`, from which a later shard can `restore` it."""
        self.capped = 0  # It counts the buckets whose last slot a new record has taken.
        self._match, self._rule, self._signatures = match, rule, match.signatures
        self._slot = np.dtype([("occupant", "<i8"), ("signature", self._signatures.dtype)])
        self._logged = np.dtype([("place", "<i8"), ("slot", self._slot)])
        self._file, self._log, self._batch_bytes = file, log, batch_bytes

    def restore(self, log: str, size: int, progress: storage.Progress) -> None:
        """Fill the slots that an earlier shard has noted in its log."""
        logged = Column.of_file(self._logged, log, size)
        at_once = max(1, self._batch_bytes // self._logged.itemsize)
        for first in range(0, len(logged), at_once):
            rows = logged.read(first, first + at_once)
            self._store(rows.take(np.argsort(rows["place"])))
            progress(0)

    def settle(self, links: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the duplicates among these links. They are halved until their buckets' slots fit a batch."""
        crowded = np.flatnonzero(links["kind"] == CROWDED)
        buckets, first, bucket = np.unique(links["other"][crowded], return_index=True, return_inverse=True)
        slots = links["slots"][crowded[first]].astype(np.int64)
        members, member = np.unique(links["record"][crowded], return_inverse=True)
        if len(members) > 1 and (int(slots.sum()) + len(members)) * self._slot.itemsize > self._batch_bytes:
            half = np.searchsorted(links["record"], members[len(members) // 2])
            yield from self.settle(links[:half])
            yield from self.settle(links[half:])
            return

        bounds = np.concatenate([[0], np.cumsum(slots)])
        table = self._load(buckets, bounds)
        arrays, own = KeepFirst.arrays(links), np.zeros(len(links), np.int64)
        others = arrays[1]  # The kernel needs places in `table`, not in the file.
        others[crowded], own[crowded] = bounds[bucket], member
        occupants, signatures = table["occupant"].copy(), table["signature"].copy()
        limits = self._match.banding.least, self._match.corpus.must_stay(arrays[0])
        slot_table = own, self._signatures.take(members), occupants, signatures, *limits
        duplicates, _ = self._rule.apply(arrays, slot_table)

        taken = np.flatnonzero(occupants != table["occupant"])
        in_bucket = np.searchsorted(bounds, taken, "right") - 1
        numbers, rows = taken - bounds[in_bucket], np.empty(len(taken), self._logged)
        rows["place"] = buckets[in_bucket] + numbers
        rows["slot"]["occupant"], rows["slot"]["signature"] = occupants[taken], signatures[taken]
        self._store(rows)
        if self._log:
            self._log.write(rows.view(np.uint8))
        # An occupant is stored as its record's number plus one. The first pass counts the references too.
        start = self._match.records.start
        counted_from = 0 if start == self._match.corpus.first_judged else start
        self.capped += int(np.sum((numbers == SLOTS - 1) & (occupants[taken] > counted_from)))
        yield duplicates

    def _load(self, buckets: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        table = np.zeros(bounds[-1], self._slot)
        width, raw = self._slot.itemsize, table.view(np.uint8).data
        for place, start, stop in zip(buckets.tolist(), bounds.tolist(), bounds[1:].tolist(), strict=False):
            # Slots that were never written read as zeros, which means free.
            os.preadv(self._file, [raw[start * width : stop * width]], place * width)
        return table

    def _store(self, rows: np.ndarray) -> None:
        """Write slots whose places ascend. Those that adjoin share a write."""
        width, raw = self._slot.itemsize, rows["slot"].copy().view(np.uint8).data
        for shift, part in groups(rows["place"] - np.arange(len(rows))):
            data, place = raw[part.start * width : part.stop * width], (shift + part.start) * width
            while data:  # A nearly full disk takes only a part before it reports an error.
                written = os.pwrite(self._file, data, place)
                data, place = data[written:], place + written
