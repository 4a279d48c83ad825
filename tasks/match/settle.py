"""The `settle` stage: one pass over the links in input order, which decides on each record."""

import contextlib
import functools
from dataclasses import dataclass

from ...infra.shards import Job, Stage
from ..kernels.dedup.matching import CROWDED
from ..scan.decisions import Decided
from ..sort.runs import SortedRows
from .bucket import SlotNumbers
from .keep_first import KeepFirst, sequential_stage, share_of
from .match import Match
from .slots import Slots

_LOG = "slots"


@dataclass(frozen=True)
class Settled(Decided):
    records: tuple[int, int]  # The start and the stop of the whole pass, by which later runs find it.


def settle_stage(
    match: Match, links: SortedRows, numbers: SlotNumbers, rule: type[KeepFirst]
) -> Stage[Settled]:
    work = functools.partial(_settle, match, links, numbers, rule)
    name = f"{match.name}-settle"
    return sequential_stage(name, match.key, match.records, links.size, work, Settled, match.batch_bytes)


def _settle(
    match: Match, links: SortedRows, numbers: SlotNumbers, rule_type: type[KeepFirst], job: Job
) -> list[Settled]:
    records, rule = share_of(job, match.records), rule_type(match.records, job.earlier)
    with contextlib.ExitStack() as stack:
        writer = stack.enter_context(match.corpus.decision_writer(job))
        file = stack.enter_context(job.scratch_file())
        log = stack.enter_context(job.create(_LOG)) if records.stop < match.records.stop else None
        slots = Slots(match, rule, file.fileno(), log, 2 * job.batch_bytes)
        for earlier in job.earlier:
            slots.restore(earlier.uri(_LOG), earlier.files[_LOG].size, job.progress)
        # The first shard also walks the settled members of crowded buckets, so that they take their slots.
        for batch in links.batches(records.start if job.earlier else 0, records.stop, job.batch_bytes):
            crowded = batch["kind"] == CROWDED
            batch["other"][crowded] = numbers.of(batch["other"][crowded])
            for duplicates in slots.settle(batch):
                is_settled = duplicates["record"] < records.start
                if rule.was_removed(duplicates["record"][is_settled]).any():
                    raise AssertionError("a record that an earlier run kept was found to be a duplicate")
                writer.remove_all(duplicates.compress(~is_settled))
                job.progress(0)
            job.progress(batch.nbytes)
        rule.save(job)
        writer.capped_buckets = slots.capped
        return [Settled(**vars(writer.finish()), records=(match.records.start, match.records.stop))]
