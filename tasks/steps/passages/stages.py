"""The order of the stages of `passages`: keys, bucket, index and cut.

A passage is cut if any earlier record had it before the cuts, so no pass needs to run in order. The index
has the first holders of each key, and a night looks its new keys up in it.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ....infra.packed import Mapped
from ....infra.shards import Extent, Job, Span, Stage, cache_key
from ....infra.sizes import MB
from ...match.index import Indexed, index_stage, keys_of_index, lookup_bytes, with_fewer_layers
from ...match.links import ENTRY
from ...match.match import KEY_RANGES, Pass
from ...read.sources import unpack_spans
from ...scan.corpus import Corpus
from ...scan.cuts import Cuts
from ...scan.decisions import Decisions
from ...scan.layers import Layer, StoredLayers, chain, results_of
from ...scan.prefixes import running_keys
from ...sort.runs import SortedRows
from ...step import RunContext
from .cutting import REASONS, Cut, Cutter
from .repeats import REPEAT, Bucketed, Keyed, find_repeats, write_keys
from .rule import Rule
from .texts import LEFT_ALONE

Value = TypeVar("Value")
Work = Callable[[Job], list[Any]]

_VERSION = 1  # Raise this when the same texts would give other keys or cuts.
_BATCH_BYTES = MB  # Of text. If its lines are very short, their arrays take fifty times that.


def cut_passages(name: str, rule: Rule, corpus: Corpus, context: RunContext) -> Decisions:
    return _Stages(name, rule, corpus, context).run()


class _Stages:
    """Runs `cut`. The other stages run as its preparation, so only if some of its results are not cached."""

    def __init__(self, name: str, rule: Rule, corpus: Corpus, context: RunContext) -> None:
        self._name, self._rule, self._corpus, self._context = name, rule, corpus, context
        settings = name, _VERSION, rule
        sources = corpus.record_extents(running_keys(corpus, cache_key(settings)))
        self._sources = Mapped(lambda e: replace(e, in_one_piece=e.payload.is_streamed), sources)
        self._stored = StoredLayers({f"{name}-index": Indexed}, settings, corpus, context)
        self._index = chain(self._stored.find(f"{name}-index", lambda records: KEY_RANGES))

    def run(self) -> Decisions:
        name, context = self._name, self._context
        stage = self._over_sources("cut", self._sources, lambda job: [], Cut)
        stage = replace(stage, prepare=self._prepare_cutting, keep_after_publish=True)
        results = [result for result in context.run(stage) if result.value]
        intermediate = [f"{name}-{stage}" for stage in ("keys", "merge", "bucket", "index")]
        context.discard(intermediate, keep=results_of(self._index))
        tally = sum((Counter(result.value.tally) for result in results), Counter[str]())
        return Decisions(name, "only repeated lines", results, cuts=Cuts(REASONS, results), tally=tally)

    def _prepare_cutting(self, gaps: Sequence[Span]) -> Work:
        """Find the repeats of all records from the end of the last layer before the first gap."""
        corpus, context, rule = self._corpus, self._context, self._rule
        first_gap = corpus.records_of(gaps).start
        earlier = [layer for layer in self._index if layer.records.stop <= first_gap]
        new = range(earlier[-1].records.stop if earlier else 0, len(corpus))
        current = Pass(self._name, corpus, new, self._stored.key(new), context.budget)
        earlier = with_fewer_layers(earlier, current, self._stored, _keep_all, context)

        (keys, left_alone), index = self._sorted_keys(current), keys_of_index(earlier)
        size = keys.size + lookup_bytes(index, len(keys))
        extents = [Extent(current.key, "keys", KEY_RANGES, size)] if len(keys) else []
        work = functools.partial(find_repeats, rule, new.start, keys, index)
        bucketed = context.run(current.stage("bucket", extents, work, Bucketed))

        firsts = SortedRows.of(ENTRY, bucketed, lambda value: value.firsts)
        self._index = [*earlier, Layer(new, context.run(index_stage(current, firsts, _keep_all)))]
        repeats = SortedRows.of(REPEAT, bucketed, lambda value: value.repeats)
        repeats = current.merged(repeats, sum(gap.size for gap in gaps), context)
        return functools.partial(
            _do_shard, corpus, Cutter(corpus, rule, repeats, left_alone, current.batch_bytes)
        )

    def _sorted_keys(self, current: Pass) -> tuple[SortedRows, SortedRows]:
        """The keys of the new records, and the records that have none because they are left alone."""
        corpus = self._corpus
        first = int(corpus.source_of(np.array(current.records.start)))
        sources = Mapped(self._sources.__getitem__, range(first, len(self._sources)))
        work = functools.partial(write_keys, corpus, self._rule, 4 * current.batch_bytes)
        keyed = self._context.run(
            self._over_sources("keys", sources, functools.partial(_do_shard, corpus, work), Keyed)
        )
        keys = SortedRows.of(ENTRY, keyed, lambda value: value.keys if value else [])
        left_alone = SortedRows.of(LEFT_ALONE, keyed, lambda value: value.left_alone if value else [])
        return current.merged(keys, keys.size, self._context), left_alone

    def _over_sources(self, name: str, sources: Sequence[Extent], work: Work, value_type: Any) -> Stage[Any]:
        """A stage whose shards are ranges of records. The first span of a shard has its whole value."""
        return Stage(
            f"{self._name}-{name}",
            sources,
            work,
            value_type | None,
            _BATCH_BYTES,
            needs=unpack_spans,
            reuse_whole_shard_only=True,
        )


def _do_shard(corpus: Corpus, work: Callable[[range, Job], Value], job: Job) -> list[Value | None]:
    return [work(corpus.records_of(job.spans), job), *[None] * (len(job.spans) - 1)]


def _keep_all(entries: np.ndarray) -> np.ndarray:
    """The index needs every entry that it is given, since `bucket` has chosen them."""
    return entries
