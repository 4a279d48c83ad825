"""The `survey` stage: how long each source is, and which of its fields hold the text."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...infra.errors import DamagedSource, InputError
from ...infra.formats.batch import Batch
from ...infra.formats.ranges import Reader
from ...infra.formats.tables.files import open_table
from ...infra.shards import Extent, Job, Json, Span, SpanResult, Stage, T, cache_key
from ...infra.sizes import MB
from ..records.text_names import NoText, field_kinds
from ..records.texts import TextFields, find_fields
from .sources import Readers, Source, for_each_source, unpack_spans

_SAMPLE_RECORDS = 1000
_SAMPLE_BYTES = 4 * MB
# A larger record is left out of the sample, since only the scan can reject one that kills its worker.
_LARGEST_SAMPLED = 4 * MB
# This is fixed, so that the choice of fields cannot depend on the budget.
_BATCH_BYTES = 1 << 18
_MOST_SAMPLES = 50
# Fields beside the text are also looked for at this many later places, since files are often joined.
_LATER_PLACES = 4
_LATER_BYTES = 1 << 16
_LARGEST_TABLE_SEARCHED = 32 * MB  # A table is decoded from the start of a row group, however far that is.

Records = list[dict[str, Any]]


@dataclass(frozen=True)
class Survey:
    length: int
    size: int
    record_size: float
    fields: TextFields | None


def survey_stage(sources: Sequence[Source]) -> Stage[Survey]:
    extents = [
        Extent(
            cache_key(source.key, source.wanted_fields, _is_read_through(source)),
            source.uri,
            1,
            source.file.size if _is_read_through(source) else min(source.file.size, _SAMPLE_BYTES),
            source,
        )
        for source in sources
    ]
    return Stage("survey", extents, _survey, Survey, needs=unpack_spans, keep_after_publish=True)


def surveyed(result: SpanResult[Survey]) -> Source:
    return replace(result.span.extent.payload, **vars(result.value))


def sampling_stage(
    name: str,
    sources: Sequence[Source],
    settings: Json,
    work: Callable[[Job], Sequence[Any]],
    value_type: type[T],
) -> Stage[T]:
    """Another stage that looks at the `first_samples` of each source."""
    extents = [Extent(cache_key(s.key, settings), s.uri, 1, min(s.file.size, MB), s) for s in sources]
    return Stage(name, extents, work, value_type, needs=unpack_spans, keep_after_publish=True)


def field_names(sources: Sequence[Source], run: Callable[[Stage[Any]], list[SpanResult[Any]]]) -> list[str]:
    """The dotted paths in the first records of the first sources, for an error message."""
    results = run(sampling_stage("field-names", sources[:20], None, _field_names, list))
    return list(dict.fromkeys(name for result in results for name in result.value or ()))


def _field_names(job: Job) -> list[list[str] | DamagedSource]:
    def names(source: Source, span: Span) -> list[str]:
        return [name[:80] for name in field_kinds(next(first_samples(source, job)))][:1000]

    return for_each_source(job, names)


def first_samples(source: Source, job: Job) -> Iterator[Records]:
    batches = Readers(job.inputs).open(source, _LARGEST_SAMPLED).read(0, source.length, _BATCH_BYTES)
    return (sample for sample, _ in itertools.islice(_samples(batches, job), _MOST_SAMPLES))


def _is_read_through(source: Source) -> bool:
    """The scan reads only some columns. Damage in the others would show in `write`, too late to skip it."""
    return source.options.skip_damaged and source.format.tabular and source.format.direct


def _survey(job: Job) -> list[Survey | DamagedSource]:
    readers = Readers(job.inputs)

    def survey(source: Source, span: Span) -> Survey:
        if _is_read_through(source):
            with open_table(source.uri) as table:
                filled = [group for group, rows in enumerate(table.group_rows) if rows]
                for group in filled:
                    for _ in table.batches(group, None, job.batch_bytes):
                        job.progress(0)
        reader = readers.open(source, _LARGEST_SAMPLED)
        length, size = reader.extent()
        samples = _samples(reader.read(0, length, _BATCH_BYTES), job)
        sample, record_size = next(samples)
        fields = _find_fields(source, sample, (later for later, _ in samples)) if sample else None
        if fields and (len(sample) >= _SAMPLE_RECORDS or size > _SAMPLE_BYTES):
            if not (source.format.tabular and size > _LARGEST_TABLE_SEARCHED):
                sample += _later_records(reader, length, size)
            fields = fields.with_other_fields(sample).with_sampled_fields(sample)
        job.progress(span.size)
        return Survey(length, size, record_size, fields)

    return for_each_source(job, survey)


def _later_records(reader: Reader, length: int, size: int) -> Iterator[dict[str, Any]]:
    """Some records from evenly spaced places, of which the last is the end."""
    reach = max(1, min(length // _LATER_PLACES, length * _LATER_BYTES // max(size, 1)))
    for place in range(1, _LATER_PLACES + 1):
        stop = length * place // _LATER_PLACES
        batches = reader.read(max(0, stop - reach), stop, _BATCH_BYTES)
        yield from (record for batch in batches for record in batch.records if isinstance(record, dict))


def _samples(batches: Iterable[Batch], job: Job) -> Iterator[tuple[Records, float]]:
    """Successive samples, at least one, each with the mean size of its records."""
    sample: Records = []
    records = read = 0
    for batch in batches:
        sample += [record for record in batch.records if isinstance(record, dict)]
        records, read = records + len(batch.records), read + batch.size
        job.progress(0)
        if len(sample) >= _SAMPLE_RECORDS or read >= _SAMPLE_BYTES:
            yield sample, read / max(records, 1)
            sample, records, read = [], 0, 0
    yield sample, read / max(records, 1)


def _find_fields(source: Source, first: Records, further: Iterator[Records]) -> TextFields:
    try:
        return find_fields(source.uri, first[:_SAMPLE_RECORDS], source.wanted_fields)
    except InputError as error:
        # A sorted export can begin with all its empty rows.
        if isinstance(error.__context__, NoText):
            for sample in filter(None, itertools.islice(itertools.chain([first], further), _MOST_SAMPLES)):
                with contextlib.suppress(InputError):
                    return find_fields(source.uri, sample, source.wanted_fields)
        raise
