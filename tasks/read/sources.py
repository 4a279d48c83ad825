"""Sources as workers see them, and the `unpack` stage for those that are not seekable."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

from ...infra import storage
from ...infra.errors import DamagedSource, ShardwiseError
from ...infra.formats import ranges, staging
from ...infra.formats.detect import Format
from ...infra.formats.doubts import Doubts
from ...infra.formats.options import ReadOptions
from ...infra.shards import Extent, Job, Span, SpanResult, Stage, T, cache_key
from ..records.texts import TextFields, find_fields

# Raise this when any stage would compute or store something else for the same input, to void users' caches.
ALGORITHM = 3


@dataclass(frozen=True)
class Source:
    file: storage.FileInfo
    format: Format
    options: ReadOptions
    wanted_fields: tuple[str, ...] = ()  # The user's choice of text fields.
    # The survey finds the rest.
    length: int = 0  # In bytes or rows.
    size: int = 0  # In bytes, unpacked.
    record_size: float = 0
    fields: TextFields | None = None  # None if its first records were too large or broken to show the text.

    @property
    def uri(self) -> str:
        return self.file.uri

    @cached_property
    def key(self) -> str:
        options = self.options.model_dump(mode="json", exclude={"max_rejected", "skip_damaged"})
        return cache_key(ALGORITHM, self.uri, self.file.fingerprint, astuple(self.format), options)

    def text_fields(self, record: dict[str, Any]) -> TextFields:
        return self.fields or find_fields("no text", [record], self.wanted_fields)

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Fail if the source changes during the block. That takes the place of any error that it caused."""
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

    def __init__(self, copies: Sequence[SpanResult[Any]]) -> None:
        self._copies = {copy.span.extent.key: copy for copy in copies}

    def locate(self, source: Source) -> str:
        if source.format.direct:
            return source.uri
        if (copy := self._copies[source.key]).damage:
            raise DamagedSource(source.uri, copy.damage)
        return copy.uri(source.key)

    def doubts(self, source: Source) -> Doubts:
        """Those that came up while the source was copied."""
        return {} if source.format.direct else dict(self._copies[source.key].value or {})

    def open(self, source: Source, largest_record: int | None = None) -> ranges.Reader:
        options = source.options
        if largest_record and largest_record < options.max_record_size:
            options = options.model_copy(update={"max_record_size": largest_record})
        return ranges.reader(self.locate(source), source.format.tabular, options)


def for_each_source(job: Job, work: Callable[[Source, Span], T]) -> list[T | DamagedSource]:
    """Work on the spans of a job, whose sources may change meanwhile or turn out to be damaged."""
    values: list[T | DamagedSource] = []
    for span in job.spans:
        source: Source = span.extent.payload
        try:
            with source.unchanged():
                value = work(source, span)
            values.append(value)
        except DamagedSource as error:
            values.append(damage := DamagedSource(source.uri, error.cause))  # It may have named a copy.
            if not source.options.skip_damaged:
                raise damage from None
    return values


def unpack_stage(sources: Iterable[Source]) -> Stage[Any]:
    """Copy the sources that are not seekable to plain JSON Lines or Arrow. The copies go after publishing."""
    packed = {source.key: source for source in sources if not source.format.direct}
    extents = [Extent(key, s.uri, 1, s.file.size, s) for key, s in packed.items()]
    return Stage("unpack", extents, _unpack, dict)


def unpack_spans(spans: Sequence[Span]) -> Stage[Any]:
    """The `needs` of a stage whose extents have sources as their payloads."""
    return unpack_stage(span.extent.payload for span in spans)


def _unpack(job: Job) -> list[Doubts | DamagedSource]:
    def unpack(source: Source, span: Span) -> Doubts:
        with job.create(source.key) as sink:
            return staging.stage(source.uri, source.format, source.options, sink, job.progress)  # type: ignore[arg-type]

    return for_each_source(job, unpack)
