"""The `split-assign` stage: one pass in input order, which gives each record its split.

A record follows the most similar earlier prompt, or else the first record of its group. If it has neither,
its hash decides. So a split depends only on earlier records, and no later night can change it. For the same
reason, a record whose prompt and group are in different splits cannot bring them together, and is removed.
"""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....infra.output.manifest import SPLITS
from ....infra.shards import Job, Json, SpanResult
from ....infra.storage.arrays import Column, groups
from ...match.keep_first import sequential_stage, share_of
from ...scan.corpus import Corpus
from ...scan.decisions import Decided, Decisions, hash_rows
from ...scan.layers import StoredLayers, chain, results_of
from ...step import RunContext
from . import keys

_STAGE = "split-assign"
_TRAIN, _VALIDATION, _TEST = map(SPLITS.index, ("train", "validation", "test"))
_REMOVED = 0x80  # In the scratch file, this bit is set beside the split of a record that the step removed.
_BYTES_PER_RECORD = 200
_BATCH_BYTES = 16 << 20
_PAGE_BYTES = 1 << 16


@dataclass(frozen=True)
class Assigned(Decided):
    records: tuple[int, int]  # The start and the stop of the whole pass, by which later runs find it.
    ungrouped: int  # The kept records that lack the field that they were to be grouped by.


def assign(assigner: "Assigner", settings: Json, context: RunContext) -> list[SpanResult[Assigned]]:
    """The results for all records, in order. Only the records that no earlier run has seen are worked on."""
    corpus = assigner.corpus
    stored = StoredLayers({_STAGE: Assigned}, settings, corpus, context)
    layers = chain(stored.find(_STAGE))
    results = results_of(layers)
    if new := range(layers[-1].records.stop if layers else 0, len(corpus)):
        work, size = functools.partial(assigner.work, new, list(results)), len(new) * _BYTES_PER_RECORD
        stage = sequential_stage(_STAGE, stored.key(new), new, size, work, Assigned, _BATCH_BYTES)
        results += context.run(stage)
    context.discard([_STAGE], keep=results)
    return results


@dataclass(frozen=True)
class Assigner:
    corpus: Corpus
    prompts: Sequence[Decisions]  # Their twins are the most similar earlier prompts, each by one measure.
    groups: Decisions | None  # Its twins are the first records of the groups.
    validation: float
    test: float
    seed: int

    def work(self, new: range, settled: Sequence[SpanResult[Assigned]], job: Job) -> list[Assigned]:
        records, ungrouped = share_of(job, new), 0
        at_once = max(1, job.batch_bytes // _BYTES_PER_RECORD)
        with self.corpus.decision_writer(job) as writer, job.scratch_file() as file:
            earlier = _EarlierSplits(file.fileno())
            earlier.restore(Decisions("", "", [*settled, *job.earlier]), at_once, job)
            for start in records[::at_once]:
                stop = min(start + at_once, records.stop)
                draws, has_group = self._draws(start, stop)
                splits, removals = self._follow(start, self._by_chance(draws), earlier)
                writer.assign(start, splits)
                writer.remove_all(removals)
                earlier.append(start, splits, removals)
                if self.groups:
                    ungrouped += int(np.sum(~has_group[self.corpus.kept(start, stop) - start]))
                job.progress((stop - start) * _BYTES_PER_RECORD)
            return [Assigned(**vars(writer.finish()), records=(new.start, new.stop), ungrouped=ungrouped)]

    def _draws(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The hash of each record's group, or else of its prompt, and whether it has a group."""
        draws = self.corpus.column(keys.DRAWS).read(start, stop)
        if not self.groups:
            return draws, np.zeros(len(draws), bool)
        of_groups = self.corpus.column(keys.GROUPS).read(start, stop).view(np.uint64)[:, 0]
        return np.where(of_groups != 0, of_groups, draws), of_groups != 0

    def _by_chance(self, draws: np.ndarray) -> np.ndarray:
        """The split that each hash draws.

        Validation and test take opposite ends of the range, so changing one share leaves the other set alone.
        """
        chance = (hash_rows(draws, np.full(len(draws), self.seed)) >> np.uint64(11)) / (1 << 53)
        is_held_out = [chance < self.validation, chance >= 1 - self.test]
        return np.select(is_held_out, [_VALIDATION, _TEST], _TRAIN).astype(np.uint8)

    def _similar_prompts(self, start: int, stop: int) -> np.ndarray:
        """A row for each record that resembles an earlier one, from the measure that scores it highest."""
        found = np.concatenate([measure.removals(start, stop) for measure in self.prompts])
        found = found[np.argsort(-found["score"], kind="stable")]
        return found[np.unique(found["record"], return_index=True)[1]]

    def _follow(
        self, start: int, own: np.ndarray, earlier: "_EarlierSplits"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The splits of the records from `start` on, whose hashes give `own`, and the records to remove.

        A removed record has its prompt's split, so that a record which follows it stays with that prompt.
        """
        prompts = self._similar_prompts(start, start + len(own))
        in_groups = self.groups.removals(start, start + len(own)) if self.groups else prompts[:0]
        # An archived record stays in the split in which it was published, whatever it resembles.
        if self.corpus.must_stay(np.arange(start, start + len(own))).any():
            published = self.corpus.rows.read(start, start + len(own))["split"]
            own = np.where(published, published - 1, own)
            prompts, in_groups = (
                links[published[links["record"] - start] == 0] for links in (prompts, in_groups)
            )
        # The arrays below list the earlier records that are followed, and then the batch.
        twins = np.union1d(prompts["twin"], in_groups["twin"])
        before = twins[twins < start]
        records = np.concatenate([before, np.arange(start, start + len(own))])
        stored = earlier.take(before)

        # Each record points to the one that it follows, and a prompt overrides a group. Pointer jumping then
        # leads to the start of each chain, whose split the whole chain gets.
        leaders = np.arange(len(records))
        for links in in_groups, prompts:
            leaders[np.searchsorted(records, links["record"])] = np.searchsorted(records, links["twin"])
        while not np.array_equal(leaders, further := leaders[leaders]):
            leaders = further
        splits = np.concatenate([stored % _REMOVED, own])[leaders]

        members, firsts = (np.searchsorted(records, in_groups[side]) for side in ("record", "twin"))
        has_conflict = (splits[members] != splits[firsts]) & ~self.corpus.must_stay(in_groups["record"])
        is_removed = np.concatenate([stored >= _REMOVED, np.zeros(len(own), bool)])
        is_removed[members[has_conflict]] = True
        # The audit names the similar prompt. If that was removed too, it names the group's first record.
        removals: np.ndarray = prompts[np.isin(prompts["record"], in_groups["record"][has_conflict])]
        is_gone = is_removed[np.searchsorted(records, removals["twin"])]
        removals["twin"][is_gone], removals["score"][is_gone] = (
            in_groups["twin"][has_conflict][is_gone],
            np.nan,
        )
        return splits[len(before) :], removals


class _EarlierSplits:
    """A byte for each record so far. They are in a local file, since a record may follow any earlier one."""

    def __init__(self, file: int) -> None:
        self._file = file

    def restore(self, decided: Decisions, at_once: int, job: Job) -> None:
        splits = decided.splits or Column(np.dtype(np.uint8), [])
        for start in range(0, len(splits), 8 * at_once):
            some = splits.read(start, start + 8 * at_once)
            self.append(start, some, decided.removals(start, start + len(some)))
            job.progress(0)

    def append(self, start: int, splits: np.ndarray, removals: np.ndarray) -> None:
        marked = splits.copy()
        marked[removals["record"] - start] |= _REMOVED
        with open(self._file, "ab", closefd=False) as file:
            file.write(marked.data)

    def take(self, records: np.ndarray) -> np.ndarray:
        """The bytes of these ascending records."""
        taken = np.empty(len(records), np.uint8)
        for page, part in groups(records // _PAGE_BYTES):
            data = np.frombuffer(os.pread(self._file, _PAGE_BYTES, page * _PAGE_BYTES), np.uint8)
            taken[part] = data[records[part] % _PAGE_BYTES]
        return taken
