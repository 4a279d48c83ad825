"""Sources as workers see them, and the `unpack` stage for those that cannot be entered in the middle."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...infra import storage
from ...infra.errors import DamagedSource, ShardwiseError
from ...infra.formats import ranges, staging
from ...infra.formats.detect import Format
from ...infra.formats.options import ReadOptions
from ...infra.shards import UNCACHED, Extent, Facts, Job, Span, SpanResult, Stage, cache_key
from ..records.texts import TextFields

# Raise this when any stage would compute something else from the same input, to void users' caches.
ALGORITHM = 1
DAMAGED = "damaged"


@dataclass(frozen=True)
class Source:
    file: storage.FileInfo
    format: Format
    options: ReadOptions
    # Found by the survey:
    length: int = 0  # in bytes or rows
    size: int = 0  # in bytes, unpacked
    record_size: float = 0
    fields: TextFields | None = None

    @property
    def uri(self) -> str:
        return self.file.uri

    @cached_property
    def key(self) -> str:
        options = self.options.model_dump(exclude={"max_rejected", "skip_damaged"})
        return cache_key(ALGORITHM, self.uri, self.file.fingerprint, self.format, options)

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Void what was read inside the block, and any error that it led to, if the source has changed."""
        try:
            yield
        finally:
            now = storage.info(self.uri)
            if now is None or now.fingerprint != self.file.fingerprint:
                raise ShardwiseError(
                    f"{self.uri} was {'changed' if now else 'removed'} during the run. "
                    "Run again once nothing is writing to it."
                )


class Readers:
    """Opens a source itself, or its copy among the results of `unpack`."""

    def __init__(self, copies: Sequence[SpanResult]) -> None:
        self._copies = {piece.span.extent.key: piece for piece in copies}

    def locate(self, source: Source) -> str:
        if source.format.direct:
            return source.uri
        copy = self._copies[source.key]
        if DAMAGED in copy.facts:
            raise DamagedSource(source.uri, copy.facts[DAMAGED])
        return copy.uri(copy.facts["file"])

    def open(self, source: Source, largest_record: int | None = None) -> ranges.Reader:
        options = source.options
        if largest_record and largest_record < options.max_record_size:
            options = options.model_copy(update={"max_record_size": largest_record})
        return ranges.reader(self.locate(source), source.format.tabular, options)


def guarded(span: Span, work: Callable[[Span], Facts]) -> Facts:
    """Work on a span of a source that may change meanwhile, or turn out to be damaged."""
    source: Source = span.extent.payload
    try:
        with source.unchanged():
            return work(span)
    except DamagedSource as error:
        if not source.options.skip_damaged:
            raise DamagedSource(source.uri, error.cause) from None
        return {DAMAGED: error.cause, UNCACHED: True}


def unpack_stage(spans: Sequence[Span]) -> Stage:
    """Copy the sources of these spans to plain JSON Lines or Arrow. The copies go after publishing."""
    sources: dict[str, Source] = {span.extent.payload.key: span.extent.payload for span in spans}
    extents = [
        Extent(key, source.uri, 1, source.file.size, source)
        for key, source in sources.items()
        if not source.format.direct
    ]
    return Stage("unpack", extents, _unpack)


def _unpack(job: Job) -> list[Facts]:
    def unpack(span: Span) -> Facts:
        source: Source = span.extent.payload
        with job.create(source.key) as sink:
            staging.stage(source.uri, source.format, source.options, sink, job.progress)  # type: ignore[arg-type]
        return {"file": source.key}

    return [guarded(span, unpack) for span in job.spans]
