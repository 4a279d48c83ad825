"""Running the scan, and deciding which sources it reads in place and which through a copy.

A source is read in place unless one shard would have to decode too much of it. A stream that was taken for
smaller than it is, or whose worker dies, is postponed. It is then staged, which means unpacked to a copy
that can be read by range, and the scan runs again.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..infra.formats.tables.files import SMALL_GROUP
from ..infra.packed import Packed
from ..infra.shards import Json, Span, SpanResult, Stage
from ..infra.sizes import MB
from ..tasks.read.sources import LARGEST_STREAM, UNKNOWN_LENGTH, Source, unpack_stage
from ..tasks.scan.results import Scanned
from ..tasks.scan.stage import Scan, scan_stage
from ..tasks.takedown.scanning import discard_outdated
from .engine.loop import ShardLoop

# Row groups up to this size, such as those of the Hugging Face Hub, are read in place at any shard size.
_ORDINARY_GROUP = 256 * MB
_SMALLEST_STAGED = 16 * MB
_OVERRUN = 2  # How many times longer than its limit a stream may prove before the scan gives it up.
_DEEP_IN_A_GROUP = 16  # A span this many times smaller than its row group is not halved in place.

Results = Sequence[SpanResult[Scanned]]


def scan_sources(
    loop: ShardLoop, sources: Sequence[Source], scan: Scan, record_steps_data: Json, effort: int
) -> tuple[Sequence[Source], Results, dict[str, str]]:
    """Scan the sources. `effort` is how many times longer than a bare scan the steps take.

    Returns the undamaged sources with their true sizes, their results, and the cause for each damaged one.
    """
    return _Scanning(loop, sources, scan, record_steps_data).run(effort)


def is_too_large(source: Source, limit: int) -> bool:
    """Whether the source must be staged, if one shard may decode `limit` bytes."""
    return source.stretch > (max(limit, _ORDINARY_GROUP) if source.format.tabular else limit)


class _Scanning:
    def __init__(self, loop: ShardLoop, sources: Sequence[Source], scan: Scan, steps_data: Json) -> None:
        self._loop, self._sources, self._steps_data = loop, sources, steps_data
        self._limit = loop.budget.shard_size or LARGEST_STREAM
        self._scan = replace(
            scan, longest_stream=_OVERRUN * self._limit, is_limit_chosen=bool(loop.budget.shard_size)
        )
        self._sizes: dict[str, int] = {}  # The unpacked size of each source that was staged.
        self._postponed: set[str] = set()
        self._damaged: dict[str, str] = {}
        self._counted: set[str] = set()  # The folders of the results whose bytes are accounted for.

    def run(self, effort: int) -> tuple[Sequence[Source], Results, dict[str, str]]:
        if self._scan.takedowns and not self._scan.of_references:
            discard_outdated(self._stage(), self._scan.columns, self._scan.takedowns, self._loop)
        self._postponed = self._to_stage_first(effort)
        while True:
            self._stage_postponed()
            results = self._loop.run(self._stage())
            self._review(results)
            if not self._postponed:
                break
        if self._damaged:
            results = Packed(r for r in results if r.span.extent.label not in self._damaged)
        return Packed(self._measured(results)), results, self._damaged

    def _stage(self) -> Stage[Scanned]:
        sources = Packed(self._current()) if self._sizes or self._damaged else self._sources
        return scan_stage(sources, self._scan, self._steps_data, self._postpone)

    def _current(self) -> Iterator[Source]:
        for source in self._sources:
            if source.uri not in self._damaged:
                size = self._sizes.get(source.uri)
                yield source if size is None else replace(source, staged=True, size=size)

    def _to_stage_first(self, effort: int) -> set[str]:
        """The sources to stage before the scan: large ones, and streams that were begun in pieces."""
        least = min(self._limit, max(self._limit // effort, _SMALLEST_STAGED))

        def may_need_staging(source: Source) -> bool:
            return source.length == UNKNOWN_LENGTH or is_too_large(source, least)

        if not any(map(may_need_staging, self._sources)):
            return set()
        done, left = Counter[str](), sum(source.size for source in self._sources)
        for result in self._loop.cached(self._stage()):
            span, left = result.span, left - result.span.size
            self._counted.add(result.folder)
            if may_need_staging(span.extent.payload):
                done[span.extent.label] += span.stop - span.start
        # With slow steps, a stream far above a worker's share would leave the other workers idle for long.
        share = max(least, 2 * left // self._loop.budget.workers)

        def limit(source: Source) -> int:
            return min(share, self._loop.budget.shard_size or source.stream_limit(LARGEST_STREAM))

        return {
            source.uri
            for source in self._sources
            if done[source.uri] < source.length
            and (
                is_too_large(source, limit(source)) or (source.length == UNKNOWN_LENGTH and done[source.uri])
            )
        }

    def _stage_postponed(self) -> None:
        if not self._postponed:
            return
        chosen = (replace(source, staged=True) for source in self._sources if source.uri in self._postponed)
        for copy in self._loop.run(unpack_stage(chosen)):
            if copy.damage:
                self._damaged[copy.span.extent.label] = copy.damage
            else:
                self._sizes[copy.span.extent.label] = copy.value.size
        self._postponed = set()

    def _postpone(self, span: Span) -> bool:
        """Postpone a span that would have to be halved, if its source must be staged for that.

        A stream cannot be halved. A row group can, but reaching a row means decoding all the rows before it,
        so one that kills the decoder would make every later row fail too.
        """
        source: Source = span.extent.payload
        is_deep = source.stretch > max(SMALL_GROUP, _DEEP_IN_A_GROUP * span.size)
        if source.is_streamed or (is_deep and not source.is_copied):
            self._postponed.add(source.uri)
            return True
        return False

    def _review(self, results: Results) -> None:
        """Note what was damaged or postponed, and count the bytes that were read instead of the estimates."""
        folders = set()
        for result in results:
            span, uri = result.span, result.span.extent.label
            if result.damage:
                self._damaged[uri] = result.damage
            elif result.value is None:
                self._postponed.add(uri)
            if span.extent.length == UNKNOWN_LENGTH and result.folder not in self._counted:
                true_size = result.value.size if result.value else 0
                self._loop.bytes_done[self._scan.name] += true_size - span.size
                folders.add(result.folder)
        self._counted |= folders
        self._postponed -= self._damaged.keys()

    def _measured(self, results: Results) -> Iterator[Source]:
        """The sources with their true sizes, which later stages need even if the scan was cached."""
        estimated = (result for result in results if result.span.extent.length == UNKNOWN_LENGTH)
        of_each = itertools.groupby(estimated, lambda result: result.span.extent.label)
        for source in self._current():
            size = source.size
            if source.length == UNKNOWN_LENGTH:
                size = sum(result.value.size for result in next(of_each)[1])
            found = replace(source, size=size, stretch=size if source.format.is_stream else source.stretch)
            if source.holds_pages:
                yield replace(found, stored=True)
            else:
                yield replace(found, staged=True) if is_too_large(found, self._limit) else found
