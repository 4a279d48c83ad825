"""Sources as workers see them, and the `unpack` stage for those that cannot be read in place."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from ...infra import storage
from ...infra.errors import DamagedSource, InputError, ShardwiseError
from ...infra.formats import ranges, staging
from ...infra.formats.detect import Format
from ...infra.formats.doubts import Doubts
from ...infra.formats.frames import write_frames
from ...infra.formats.json.line_stream import Stream, StreamReader
from ...infra.formats.json.lines import LineReader
from ...infra.formats.options import ReadOptions
from ...infra.formats.pages.reader import WarcReader
from ...infra.formats.registry import FORMATS, PAGE_FIELD
from ...infra.formats.staging import Copy
from ...infra.formats.streams import read_blocks
from ...infra.formats.tables.files import size_of
from ...infra.output.archive import Archive
from ...infra.output.writers import open_writer
from ...infra.packed import Packed
from ...infra.shards import Extent, Job, Span, SpanResult, Stage, T, cache_key
from ...infra.sizes import MB
from ...infra.storage import Progress, no_progress
from ..records.texts import RawInput, TextFields, find_fields, find_raw_fields

# Raise this when any stage would compute or store something else for the same input, to void users' caches.
ALGORITHM = 5

# The length of a stream that the survey did not read to its end. A position in it is a share of the stream.
UNKNOWN_LENGTH = 1 << 50
# Unless the user sets a shard size, this is how many unpacked bytes are read as a stream by one shard.
LARGEST_STREAM = 512 * MB
# A stream of web pages may be this many times larger. Only the scan reads it, so a copy helps little.
_PAGES_FACTOR = 16

_BATCH_BYTES = 2 << 20
_FEW_SHARDS = 4
_QUICK_TO_DECODE = 8 * MB


@dataclass(frozen=True)
class Reference:
    """Marks a source whose records can be twins, but are never removed, published or counted."""

    signatures_in: str | None = None  # The output whose data file it is, if that has its signatures stored.
    is_mixed: bool = False  # It holds the records of sources whose texts are in different fields.


@dataclass(frozen=True)
class Archived:
    """Marks a source whose file is gone. Its published records can be twins, and no step changes them."""

    archive: Archive
    settings: int  # The manifest's `SourceEntry.archived`.
    read: int  # How many records the source had.
    kept: int  # How many of them are published.
    fields: TextFields | None  # Where the published text is. It has only the names, unless `is_converted`.
    is_converted: bool  # Whether a step converted the records to examples.
    is_padded: bool  # See `Source.is_padded`.
    has_splits: bool  # The scan stores them, so it runs again once the records have got or lost theirs.


@dataclass(frozen=True)
class Source:
    """One input file, and all that a worker needs to know to read its records and find their text."""

    file: storage.FileInfo
    format: Format
    options: ReadOptions
    wanted_fields: tuple[str, ...] = ()  # The user's choice of text fields.
    wants_examples: bool = False  # See `RecordStep.converts`.
    raw: RawInput | None = None  # What a step reads of it in place of text.
    reference: Reference | None = None
    archived: Archived | None = None  # Its `format` is then that in which the output has its records.
    # The survey finds the rest.
    length: int = 0  # In bytes or rows, or UNKNOWN_LENGTH.
    size: int = 0  # In bytes, unpacked. With an unknown length, it is an estimate until the scan.
    record_size: float = 0
    fields: TextFields | None = None  # None if its first records were too large or broken to show the text.
    stretch: int = 0  # The most bytes that are decoded to reach a record: a whole stream, or a row group.
    staged: bool = False  # This run reads it through a copy, though it could be read in place.
    converted: TextFields | None = None  # Where the text is after the scan, if a step moves it.
    stored: bool = False  # The scan has stored its kept records whole, so later stages need not open it.

    @property
    def uri(self) -> str:
        return self.file.uri

    @cached_property
    def key(self) -> str:
        file = self.file
        published = [self.archived.kept, self.archived.has_splits] if self.archived else []
        reading = _reading_key(self.format, self.options)
        return cache_key(reading, file.name, file.fingerprint, file.sample, *published)

    @property
    def kept_fields(self) -> TextFields | None:
        """The fields that hold the text of the records that the scan kept, once their edits are applied."""
        return self.converted or self.fields

    @property
    def is_padded(self) -> bool:
        """Whether the objects in `kept_fields` may have nulls that a table added."""
        if self.archived:
            return self.archived.is_padded
        return self.format.tabular and (not self.converted or self.converted == self.fields)

    @property
    def is_copied(self) -> bool:
        """Whether `unpack` makes a copy of it, as it always does of an Arrow file or a compressed table."""
        return (self.staged and not self.stored) or (self.format.tabular and not self.format.direct)

    @property
    def is_streamed(self) -> bool:
        return self.format.is_stream and not (self.staged or self.stored)

    @property
    def holds_pages(self) -> bool:
        return FORMATS[self.format.name].holds_pages

    def stream_limit(self, usual: int) -> int:
        """How many bytes of it one shard may decode, if the user sets no shard size."""
        return usual * _PAGES_FACTOR if self.holds_pages else usual

    def with_raw_input(self, raw: RawInput, format_name: str) -> "Source":
        """The source as it is read under a step that takes raw input, such as HTML.

        Formats that name their own fields, such as plain text and WARC, ignore the user's choice of fields.
        `format_name` is a parameter because a trial's sample is read by the rules of the file it came from.
        """
        if FORMATS[format_name].holds_text:
            return replace(self, wanted_fields=())
        if FORMATS[format_name].holds_pages:
            return replace(self, wanted_fields=(), raw=replace(raw, field=PAGE_FIELD))
        return replace(self, raw=raw)

    def find_fields(self, sample: Sequence[dict[str, Any]]) -> TextFields:
        """A reference may lack the fields that the run names for its inputs. Its text is then detected."""
        if self.reference and (self.raw or self.wanted_fields):
            with contextlib.suppress(InputError):
                return replace(self, reference=None).find_fields(sample)
            return find_fields(self.uri, sample, (), self.wants_examples)
        if self.raw and self.holds_pages:
            return TextFields((PAGE_FIELD,), raw=PAGE_FIELD)
        if self.raw:
            return find_raw_fields(self.uri, sample, self.wanted_fields, self.raw)
        return find_fields(self.uri, sample, self.wanted_fields, self.wants_examples)

    def lines(self, progress: Progress, doubts: Doubts | None = None) -> Iterator[bytes]:
        if self.archived:
            return _archived_chunks(self.archived.archive, progress)
        return staging.staged_lines(self.uri, self.format, self.options, progress, doubts)

    def options_up_to(self, largest_record: int) -> ReadOptions:
        """Its options, changed to reject any record that is larger than this."""
        size = min(largest_record, self.options.max_record_size)
        return self.options.model_copy(update={"max_record_size": size})

    def text_fields(self, record: dict[str, Any]) -> TextFields:
        """The fields that hold the text of a record as the source has it."""
        if not self.fields:
            return find_fields("no text", [record], self.wanted_fields, self.wants_examples)
        if self.wants_examples and not self.wanted_fields and self.fields.may_miss_example(record):
            with contextlib.suppress(InputError):
                return find_fields("no text", [record], (), wants_examples=True)
        return self.fields

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Fail if the source changes during the block. That takes the place of any error that it caused."""
        try:
            yield
        finally:
            require_unchanged(self.file)


def _archived_chunks(archive: Archive, progress: Progress) -> Iterator[Any]:
    for chunk in archive.kept():
        progress(0)
        yield chunk


def require_unchanged(file: storage.FileInfo) -> None:
    if file.is_archived:
        return
    now = storage.info(file.uri)
    if now is None or now.fingerprint != file.fingerprint:
        raise ShardwiseError(
            f"{file.uri} was {'changed' if now else 'removed'} during the run. "
            "Run again once nothing is writing to it."
        )


def options_key(options: ReadOptions) -> str:
    """The cache key of the options that decide what is read."""
    return cache_key(options.model_dump(mode="json", exclude={"max_rejected", "skip_damaged"}))


@lru_cache(maxsize=256)  # Most sources of a run are read alike.
def _reading_key(format: Format, options: ReadOptions) -> str:
    return cache_key(ALGORITHM, astuple(format), options_key(options))


class Readers:
    """Opens a source: through its copy if `unpack` made one, and else as it is, by range or as a stream.

    It keeps the last reader, so a stream or a row group that is read in many calls is decoded only once.
    """

    def __init__(self, copies: Sequence[SpanResult[Copy]], progress: Progress = no_progress) -> None:
        self._copies, self._progress = copies, progress
        self._last: tuple[str, ranges.Reader] | None = None
        self._streamed_doubts: Doubts = {}

    @classmethod
    def of(cls, job: Job) -> "Readers":
        if "readers" not in job.memo:
            job.memo["readers"] = cls(job.inputs, job.progress)
        return job.memo["readers"]

    def is_seekable(self, source: Source) -> bool:
        return source.format.direct or self._copy(source) is not None

    def can_read(self, source: Source) -> bool:
        return source.format.is_stream or self.is_seekable(source)

    def locate(self, source: Source) -> str:
        """The file that holds its records."""
        if (copy := self._copy(source)) is None:
            return source.uri
        if copy.damage:
            raise DamagedSource(source.uri, copy.damage)
        return copy.uri(source.key)

    def doubts(self, source: Source) -> Doubts:
        """The doubts that came up while the source was copied, or else in its stream, which must be open."""
        if copy := self._copy(source):
            return dict(copy.value.doubts)
        return dict(self._streamed_doubts) if source.format.is_stream else {}

    def open(self, source: Source, largest_record: int | None = None) -> ranges.Reader:
        if self._last is None or self._last[0] != source.uri:
            self._last = None  # Its memory is freed first.
            self._last = source.uri, self._new_reader(source)
        reader = self._last[1]
        if isinstance(reader, LineReader) and largest_record:
            return replace(reader, options=source.options_up_to(largest_record))
        return reader

    def _new_reader(self, source: Source) -> ranges.Reader:
        if self.is_seekable(source):
            uri = self.locate(source)
            return ranges.reader(uri, source.format.tabular, source.options, uri != source.uri)
        if source.format.tabular:
            raise AssertionError(f"{source.uri} can only be read through a copy")
        self._streamed_doubts, progress = {}, self._progress

        def alive(size: int) -> None:
            """The callers count unpacked bytes. This only shows that a task which seeks far is not hung."""
            progress(0)

        uri, doubts = source.uri, self._streamed_doubts
        stream = Stream(partial(source.lines, alive, doubts))
        if source.format.name == "warc":
            blocks = partial(read_blocks, uri, source.format.compression, alive)
            return WarcReader(uri, source.options, stream=stream, blocks=blocks, doubts=doubts)
        return StreamReader(uri, source.options, stream=stream)

    def _copy(self, source: Source) -> SpanResult[Copy] | None:
        if not self._copies or (source.format.direct and not source.staged):
            return None
        index = self._places.get(source.key)
        return None if index is None else self._copies[index]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {copy.span.extent.key: n for n, copy in enumerate(self._copies)}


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


def copy_size(source: Source, unpacked: int) -> int:
    """About how much disk a copy takes. It is compressed about as well as a compressed source is."""
    return source.file.size if source.format.compression else min(source.file.size, unpacked // 2)


def unpack_stage(sources: Iterable[Source]) -> Stage[Copy]:
    """Copy the sources that must be copied to compressed pieces. The copies go after publishing."""
    extents = Packed(Extent(s.key, s.uri, 1, s.file.size, s) for s in sources if s.is_copied)
    return Stage("unpack", extents, _unpack, Copy, _BATCH_BYTES)


def unpack_spans(spans: Sequence[Span], largest_shard: int | None = None) -> Stage[Copy]:
    """The `needs` of a stage whose extents have sources as their payloads.

    A stage that cuts streams gives its `largest_shard`. Each shard decodes a stream from its start, so one
    that would be cut into more than a few is copied.
    """
    sources: Iterable[Source] = (
        next(same).extent.payload for _, same in itertools.groupby(spans, lambda span: span.extent.key)
    )
    if largest_shard:
        most = max(_FEW_SHARDS * largest_shard, _QUICK_TO_DECODE)
        sources = (replace(s, staged=True) if s.format.is_stream and s.size > most else s for s in sources)
    return unpack_stage(sources)


def _unpack(job: Job) -> list[Copy | DamagedSource]:
    def unpack(source: Source, span: Span) -> Copy:
        shrink = max(1, _BATCH_BYTES // job.batch_bytes)
        with job.create(source.key) as sink:
            if source.archived:
                return Copy(_copy_archived(source, source.archived.archive, sink, job.progress), {})
            return staging.stage(source.uri, source.format, source.options, sink, job.progress, shrink)  # type: ignore[arg-type]

    return for_each_source(job, unpack)


def _copy_archived(source: Source, archive: Archive, sink: Any, progress: Progress) -> int:
    """Returns the size of its published records."""
    if not source.format.tabular:
        return write_frames(source.lines(progress), sink)
    size = 0
    with open_writer("parquet", sink, archive.schema()) as writer:
        for rows in _archived_chunks(archive, progress):
            writer.write(rows)
            size += size_of(rows)
    return size
