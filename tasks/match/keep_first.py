"""The keep-first rule, and the sequential pass that applies it.

Whether a record is kept depends on every record before it, so the pass cannot run in parallel. It is made of
shards that follow each other, so that a kill loses only one of them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...infra import storage
from ...infra.shards import Extent, Job, SpanResult, Stage, T
from ..kernels.dedup.matching import NO_SLOTS, find_nearest, keep_first
from ..scan.decisions import REMOVAL

# Each shard loads what those before it have saved, so their number must not grow with the corpus.
_MOST_SHARDS = 16
_BITS = "removed-bits"


def sequential_stage(
    name: str,
    key: str,
    records: range,
    size: int,
    work: Callable[[Job], list[T]],
    value_type: type[T],
    batch_bytes: int,
) -> Stage[T]:
    """A pass over `records` that is `size` bytes of work. `share_of` gives the records of one job."""
    return Stage(
        name,
        [Extent(key, "records", len(records), max(1, size))],
        work,
        value_type,
        batch_bytes,
        smallest_shard=-(-size // _MOST_SHARDS),
        keep_after_publish=True,
        in_order=True,
    )


def share_of(job: Job, records: range) -> range:
    (span,) = job.spans
    return records[span.start : span.stop]


class KeepFirst:
    """The keep-first rule: a record is removed if it is similar to an earlier record that was kept.

    It remembers its removals as one bit for each record, so links must come in input order.
    Records before the pass count as kept.
    """

    _kernel = staticmethod(keep_first)

    def __init__(self, records: range, saved: Sequence[SpanResult[Any]] = ()) -> None:
        """`saved` are the shards of the pass over `records` so far, each of which has called `save`."""
        self._first_byte = records.start // 8
        self._bits = np.zeros(records.stop // 8 + 1, np.uint8)
        if saved:
            place = self._first_byte
            for block in storage.read_blocks(saved[-1].uri(_BITS), size=8 << 20):
                self._bits[place : place + len(block)] = np.frombuffer(block, np.uint8)
                place += len(block)

    def save(self, job: Job) -> None:
        with job.create(_BITS) as sink:
            sink.write(self._bits[self._first_byte :])

    @staticmethod
    def arrays(links: np.ndarray) -> list[np.ndarray]:
        """The fields of the links as contiguous arrays, which is how `keep_first` takes them."""
        return [links[name].copy() for name in ("record", "other", "score", "kind", "slots")]

    def apply(self, arrays: Sequence[np.ndarray], slots: tuple = NO_SLOTS) -> tuple[np.ndarray, int]:
        """The duplicates, and how many links were used. The arguments are those of `keep_first`."""
        records, twins, scores, used = self._kernel(tuple(arrays), slots, self._bits)
        duplicates = np.empty(len(records), REMOVAL)
        duplicates["record"], duplicates["twin"], duplicates["score"] = records, twins, scores
        return duplicates, used

    def was_removed(self, records: np.ndarray) -> np.ndarray:
        return self._bits[records >> 3] >> (records & 7).astype(np.uint8) & 1 == 1


class Nearest(KeepFirst):
    """A rule that groups records rather than removing them: each follows the most similar earlier one."""

    _kernel = staticmethod(find_nearest)
