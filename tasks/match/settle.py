"""The `settle` stage: one pass over the links in input order, which decides on each record."""

import contextlib
import functools
import os
import tempfile
from dataclasses import dataclass

from ...infra import storage
from ...infra.shards import Job, Stage
from ..kernels.dedup.matching import CROWDED
from ..scan.decisions import Decided
from ..sort.runs import SortedRows
from .bucket import SlotNumbers
from .keep_first import KeepFirst as _Rule, sequential_stage, share_of
from .match import Match
from .slots import Slots

_LOG = "slots"


@dataclass(frozen=True)
class Settled(Decided):
    records: tuple[int, int]  # The start and the stop of the whole pass, by which later runs find it.


def settle_stage(match: Match, links: SortedRows, numbers: SlotNumbers) -> Stage[Settled]:
    work = functools.partial(_settle, match, links, numbers)
    name = f"{match.name}-settle"
    return sequential_stage(name, match.key, match.records, links.size, work, Settled, match.batch_bytes)


def _settle(match: Match, links: SortedRows, numbers: SlotNumbers, job: Job) -> list[Settled]:
    records, rule = share_of(job, match.records), _Rule(match.records, job.earlier)
    with contextlib.ExitStack() as stack:
        writer = stack.enter_context(match.corpus.decision_writer(job))
        # The system's temporary folder is often in memory, so the task's own is preferred.
        file = stack.enter_context(
            tempfile.TemporaryFile(dir=job.folder if storage.is_local(job.folder) else None)
        )
        log = stack.enter_context(job.create(_LOG)) if records.stop < match.records.stop else None
        slots = Slots(match, rule, file.fileno(), log, 2 * job.batch_bytes)
        for earlier in job.earlier:
            slots.restore(earlier.uri(_LOG), earlier.files[_LOG].size, job.progress)
        # The first shard also walks the settled members of crowded buckets, so that they take their slots.
        for batch in links.batches(records.start if job.earlier else 0, records.stop, job.batch_bytes):
            crowded = batch["kind"] == CROWDED
            batch["other"][crowded] = numbers.of(batch["other"][crowded])
            for duplicates in slots.settle(batch):
                if (duplicates["record"] < records.start).any():
                    raise AssertionError("a record that an earlier run kept was found to be a duplicate")
                writer.remove_all(duplicates)
                job.progress(0)
            job.progress(batch.nbytes)
        rule.save(job)
        writer.capped_buckets = slots.capped
        return [Settled(**vars(writer.finish()), records=(match.records.start, match.records.stop))]


from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...infra.storage.arrays import Column, groups, merge
from ..kernels.dedup.matching import CROWDED, NO_SLOTS, keep_first
from ..scan.decisions import REMOVAL, Decisions, DecisionWriter, column

def in_input_order(
    columns: Sequence[Column], batch_bytes: int, shifts: Sequence[int] = ()
) -> Iterator[np.ndarray]:
    """Merge sorted columns of links, never splitting a record's links. Each shift is added to `other`."""
    for parts in merge(columns, "record", batch_bytes):
        if sum(sizes := [len(part) for part in parts]):
            links = np.concatenate(parts)
            if shifts:
                links["other"] += np.repeat(shifts, sizes)
            yield links[np.argsort(links["record"], kind="stable")]


def store(batches: Iterable[np.ndarray], records: int, job: Job, writer: DecisionWriter) -> None:
    """Write the duplicates. Progress is the position of the latest one among all `records`."""
    passed = 0
    for duplicates in batches:
        writer.remove_all(duplicates)
        reached = max(passed, job.spans[0].size * int(duplicates["record"].max(initial=0)) // records)
        job.progress(reached - passed)
        passed = reached


class KeepFirst:  # TEMPORARY
    """The keep-first rule: a record is removed if it is similar to an earlier record that was kept.

    It remembers its removals as one bit for each record, so links must come in input order.
    """

    def __init__(self, records: int) -> None:
        self._bits = np.zeros(records // 8 + 1, np.uint8)

    @staticmethod
    def arrays(links: np.ndarray) -> list[np.ndarray]:
        """The fields of the links as contiguous arrays, which is how `keep_first` takes them."""
        return [links[name].copy() for name in ("record", "other", "score", "kind", "slots")]

    def apply(self, arrays: Sequence[np.ndarray], slots: tuple = NO_SLOTS) -> tuple[np.ndarray, int]:
        """The duplicates, and how many links were used. The arguments are those of `keep_first`."""
        records, twins, scores, used = keep_first(tuple(arrays), slots, self._bits)
        duplicates = np.empty(len(records), REMOVAL)
        duplicates["record"], duplicates["twin"], duplicates["score"] = records, twins, scores
        return duplicates, used

    def was_removed(self, records: np.ndarray) -> np.ndarray:
        return self._bits[records >> 3] >> (records & 7) & 1 == 1


