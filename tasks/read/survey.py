"""The `survey` stage: how long each source is, and which of its fields hold the text."""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...infra.budget import Budget
from ...infra.errors import DamagedSource, InputError
from ...infra.formats.json.line_stream import Stream, StreamReader
from ...infra.formats.ranges import Reader
from ...infra.formats.tables.reader import TableReader
from ...infra.packed import Mapped, Packed, shared
from ...infra.shards import Extent, Job, Json, Span, SpanResult, Stage, T, cache_key
from ...infra.sizes import MB
from ..records.text_names import NoText, field_kinds
from ..records.texts import TextFields, find_fields
from . import parquet
from .head import read_head, spaced_lines
from .published import found_again
from .sources import UNKNOWN_LENGTH, Archived, Readers, Source, for_each_source, unpack_spans

_SAMPLE_RECORDS = 1000
_SAMPLE_BYTES = 4 * MB
# A larger record is left out of the sample, since only the scan can reject one that kills its worker.
_LARGEST_SAMPLED = 4 * MB
_SMALLEST_SAMPLE = 1 << 18
_BATCH_BYTES = 1 << 18
_MOST_SAMPLES = 50
# Fields beside the text are also looked for at this many later places, since files are often joined.
# In a stream, those places lie within its head, unless it is read through.
_LATER_PLACES = 4
_LATER_BYTES = 1 << 16
_LARGEST_TABLE_SEARCHED = 32 * MB  # A table is decoded from the start of a row group, however far that is.

Records = list[dict[str, Any]]


@dataclass(frozen=True)
class Survey:
    """What the stage finds out about one source. `Source` explains the fields, which `surveyed` sets."""

    length: int
    size: int
    record_size: float
    fields: TextFields | None
    stretch: int


def survey_stage(sources: Sequence[Source], budget: Budget, edits_text: bool) -> Stage[Survey]:
    """If a step `edits_text`, streams are read through, since a copy of the text must be edited with it."""

    def reads_all(source: Source) -> bool:
        if source.format.is_stream:
            return edits_text and not (source.holds_pages or source.archived)
        return _is_read_through(source)

    def extent(key: str, source: Source) -> Extent:
        size = source.file.size if reads_all(source) else min(source.file.size, _SAMPLE_BYTES)
        return Extent(key, source.uri, 1, size, source)

    def key(source: Source) -> str:
        extras: list[Json] = []
        if source.raw:
            extras.append(source.raw.field)
        if source.reference:
            extras.append({"reference": True})
            if source.reference.is_mixed:
                extras.append({"mixed": True})
        return cache_key(source.key, source.wanted_fields, reads_all(source), source.wants_examples, *extras)

    keys = Packed(map(key, sources))
    extents = Mapped(extent, keys, sources)
    work = functools.partial(_survey, budget, edits_text)
    return Stage("survey", extents, work, Survey, _BATCH_BYTES, needs=unpack_spans, keep_after_publish=True)


def surveyed(result: SpanResult[Survey]) -> Source:
    return replace(result.span.extent.payload, **vars(result.value) | {"fields": shared(result.value.fields)})


def sampling_stage(
    name: str,
    sources: Sequence[Source],
    settings: Json,
    work: Callable[[Job], Sequence[Any]],
    value_type: type[T],
) -> Stage[T]:
    """Another stage that looks at the `first_samples` of each source."""
    extents = Packed(Extent(cache_key(s.key, settings), s.uri, 1, min(s.file.size, MB), s) for s in sources)
    return Stage(name, extents, work, value_type, _BATCH_BYTES, needs=unpack_spans, keep_after_publish=True)


def field_names(
    sources: Sequence[Source], run: Callable[[Stage[Any]], Sequence[SpanResult[Any]]]
) -> list[str]:
    """The dotted paths in the first records of the first sources, for an error message."""
    results = run(sampling_stage("field-names", sources[:20], None, _field_names, list))
    return list(dict.fromkeys(name for result in results for name in result.value or ()))


def _field_names(job: Job) -> list[list[str] | DamagedSource]:
    def names(source: Source, span: Span) -> list[str]:
        return [name[:80] for name in field_kinds(next(first_samples(source, job)))][:1000]

    return for_each_source(job, names)


def first_samples(source: Source, job: Job) -> Iterator[Records]:
    samples = _samples(source, Readers.of(job).open(source, _LARGEST_SAMPLED), source.length, job)
    return (sample for sample, _ in itertools.islice(samples, _MOST_SAMPLES))


def _is_read_through(source: Source) -> bool:
    """Whether the survey decodes all of a Parquet file, so that it can be skipped if it is damaged.

    The scan reads only some columns. Damage in the others would first show in `write`, which is too late.
    """
    return source.options.skip_damaged and source.format.tabular and source.format.direct


def _survey(budget: Budget, edits_text: bool, job: Job) -> list[Survey | DamagedSource]:
    def survey(source: Source, span: Span) -> Survey:
        if source.archived:
            found = _survey_archived(source, source.archived, job)
        elif source.holds_pages:
            found = _survey_pages(source, job)
        elif source.format.is_stream:
            found = _survey_stream(source, edits_text, job)
        else:
            found = _survey_file(source, budget, job)
        job.progress(span.size)
        return found

    return for_each_source(job, survey)


def _survey_file(source: Source, budget: Budget, job: Job) -> Survey:
    is_parquet = source.format.tabular and source.format.direct
    reader, stretch = Readers.of(job).open(source, _LARGEST_SAMPLED), 0
    if is_parquet and isinstance(reader, TableReader):
        stretch = parquet.examine(reader, budget)
        if _is_read_through(source):
            parquet.read_through(reader, job)
    length, size = reader.extent() if source.format.tabular else (source.file.size, source.file.size)
    is_searched = not (source.format.tabular and size > _LARGEST_TABLE_SEARCHED)
    later = _later_records(reader, length, size) if is_searched else iter(())
    return Survey(length, size, *_sample(source, reader, length, size, later, job), stretch)


def _survey_archived(source: Source, archived: Archived, job: Job) -> Survey:
    sample, record_size = next(_samples(source, Readers.of(job).open(source), UNKNOWN_LENGTH, job))
    fields = archived.fields
    if fields and sample and not archived.is_converted:
        find = functools.partial(find_fields, source.uri, sample)
        fields = replace(found_again(fields, source.wanted_fields, find), unread=())
    size = max(1, round(record_size * archived.kept))
    # A length of 1 keeps the scan from cutting it, since its audit can be read only from the start.
    return Survey(min(archived.read, 1), size, record_size, fields, size if source.format.is_stream else 0)


def _survey_pages(source: Source, job: Job) -> Survey:
    """The fields of web pages are known, so only the source's size is measured."""
    head = read_head(source, job.progress)
    length = head.size if head.is_whole else UNKNOWN_LENGTH
    record_size = len(head.lines) / max(1, head.lines.count(b"\n"))
    return Survey(length, head.size, record_size, source.find_fields([]), head.size)


def _survey_stream(source: Source, read_through: bool, job: Job) -> Survey:
    """Only its start is read, unless that holds no text or it is to be `read_through`."""
    head = read_head(source, job.progress)
    held, options = len(head.lines), source.options_up_to(_LARGEST_SAMPLED)
    reader = StreamReader(source.uri, options, stream=Stream(lambda: head.all_lines(job.progress)))
    if read_through and not head.is_whole:
        later = _records_all_over(source, job)
    else:
        later = _later_records(_reader_of(head.lines, source), held, held)
    length = held if head.is_whole else UNKNOWN_LENGTH
    try:
        return Survey(length, head.size, *_sample(source, reader, length, head.size, later, job), head.size)
    except InputError:
        if source.options.skip_damaged:
            # A damaged stream may look like one without text. Reading on to its checksum raises the damage.
            deque(source.lines(lambda size: job.progress(0)), maxlen=0)
        raise


def _sample(
    source: Source, reader: Reader, length: int, size: int, later: Iterator[dict[str, Any]], job: Job
) -> tuple[float, TextFields | None]:
    """The mean size of the first records, and the fields that hold their text."""
    samples = _samples(source, reader, length, job)
    sample, record_size = next(samples)
    if source.reference and source.reference.is_mixed:
        return record_size, None  # The text of each record is then detected on its own.
    if not (sample or source.raw):
        return record_size, None
    fields = _find_fields(source, sample, (further for further, _ in samples))
    may_have_more = len(sample) >= _SAMPLE_RECORDS or size > _SAMPLE_BYTES
    if sample and may_have_more:
        sample += later
        fields = fields.with_other_fields(sample).with_sampled_fields(sample)
    return record_size, fields


def _later_records(reader: Reader, length: int, size: int) -> Iterator[dict[str, Any]]:
    """Some records from evenly spaced places, of which the last is the end."""
    reach = max(1, min(length // _LATER_PLACES, length * _LATER_BYTES // max(size, 1)))
    for place in range(1, _LATER_PLACES + 1):
        stop = length * place // _LATER_PLACES
        yield from _readable_records(reader, max(0, stop - reach), stop)


def _records_all_over(stream: Source, job: Job) -> Iterator[dict[str, Any]]:
    """Like `_later_records`, for a stream of unknown length. This decodes all of it."""
    for lines in spaced_lines(stream, _LATER_BYTES, _LARGEST_SAMPLED, job.progress):
        yield from _readable_records(_reader_of(lines, stream), 0, len(lines))


def _readable_records(reader: Reader, start: int, stop: int) -> Iterator[dict[str, Any]]:
    for batch in reader.read(start, stop, _BATCH_BYTES):
        yield from (record for record in batch.records if isinstance(record, dict))


def _reader_of(lines: bytes, source: Source) -> StreamReader:
    options = source.options_up_to(_LARGEST_SAMPLED)
    return StreamReader(source.uri, options, stream=Stream(lambda: iter([lines])))


def _samples(source: Source, reader: Reader, length: int, job: Job) -> Iterator[tuple[Records, float]]:
    """Successive samples, at least one, each with the mean size of its records.

    They are measured record by record, so that the choice of fields cannot depend on the size of batches.
    """
    sample: Records = []
    records = read = 0
    for batch in reader.read(0, length, min(job.batch_bytes, _BATCH_BYTES)):
        job.progress(0)
        sizes = (
            map(_size_of, batch.records)
            if source.format.tabular
            else (batch.stops - batch.starts + 1).tolist()
        )
        for record, size in zip(batch.records, sizes, strict=True):
            if isinstance(record, dict):
                sample.append(record)
            records, read = records + 1, read + size
            if read >= (_SMALLEST_SAMPLE if len(sample) >= _SAMPLE_RECORDS else _SAMPLE_BYTES):
                yield sample, read / records
                sample, records, read = [], 0, 0
    yield sample, read / max(records, 1)


def _size_of(value: Any) -> int:
    """About how many bytes a value of a table takes."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        if value and isinstance(value[0], int | float):
            return 4 + 8 * len(value)
        return 4 + sum(map(_size_of, value))
    return 4 + len(value) if isinstance(value, str | bytes) else 8


def _find_fields(source: Source, first: Records, further: Iterator[Records]) -> TextFields:
    try:
        return source.find_fields(first[:_SAMPLE_RECORDS])
    except InputError as error:
        # A sorted export can begin with all its empty rows, so later samples are tried if these had no text.
        if isinstance(error.__cause__ or error.__context__, NoText):
            for sample in filter(None, itertools.islice(itertools.chain([first], further), _MOST_SAMPLES)):
                with contextlib.suppress(InputError):
                    return source.find_fields(sample)
        raise
