"""The `survey` stage: how long each source is, and which of its fields hold the text."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from ...infra.errors import InputError
from ...infra.formats.batch import Batch
from ...infra.formats.tables.files import open_table
from ...infra.shards import Extent, Facts, Job, Span, SpanResult, Stage, cache_key
from ...infra.sizes import MB
from ..records.text_names import NoText
from ..records.texts import TextFields, find_fields
from .sources import Readers, Source, guarded, unpack_stage

_SAMPLE_RECORDS = 1000
_SAMPLE_BYTES = 4 * MB
# A larger record is left out of the sample, since only the scan can give up on one that kills its worker.
_LARGEST_SAMPLED = 4 * MB
# Fixed, so that the choice of fields cannot depend on the budget.
_BATCH_BYTES = 1 << 18
_FURTHER_SAMPLES = 50

Sample = list[dict[str, Any]]


def survey_stage(sources: Sequence[Source], wanted: Sequence[str]) -> Stage:
    extents = [
        Extent(
            cache_key(source.key, wanted, _is_read_through(source)),
            source.uri,
            1,
            source.file.size if _is_read_through(source) else min(source.file.size, _SAMPLE_BYTES),
            source,
        )
        for source in sources
    ]
    return Stage(
        "survey", extents, functools.partial(_survey, wanted), needs=unpack_stage, keep_after_publish=True
    )


def surveyed(piece: SpanResult) -> Source:
    facts = dict(piece.facts)
    if fields := facts["fields"]:
        facts["fields"] = TextFields(**{name: tuple(value) for name, value in fields.items()})
    return replace(piece.span.extent.payload, **facts)


def _is_read_through(source: Source) -> bool:
    """The scan reads only some columns. Damage in the others would show in `write`, too late to skip it."""
    return source.options.skip_damaged and source.format.tabular and source.format.direct


def _read_through(uri: str, job: Job) -> None:
    with open_table(uri) as table:
        for group, rows in enumerate(table.group_rows):
            for _ in table.batches(group, None, job.batch_bytes) if rows else ():
                job.progress(0)


def _survey(wanted: Sequence[str], job: Job) -> list[Facts]:
    readers = Readers(job.given)

    def survey(span: Span) -> Facts:
        source: Source = span.extent.payload
        if _is_read_through(source):
            _read_through(source.uri, job)
        reader = readers.open(source, largest_record=_LARGEST_SAMPLED)
        length, size = reader.extent()
        samples = _samples(reader.read(0, length, _BATCH_BYTES), job)
        sample, record_size = next(samples)
        fields = _fields(source.uri, sample, (later for later, _ in samples), wanted) if sample else None
        job.progress(span.size)
        return {"length": length, "size": size, "record_size": record_size, "fields": fields}

    return [guarded(span, survey) for span in job.spans]


def first_samples(source: Source, readers: Readers, job: Job) -> Iterator[Sample]:
    """The samples that a survey may look at."""
    batches = readers.open(source, largest_record=_LARGEST_SAMPLED).read(0, source.length, _BATCH_BYTES)
    return (sample for sample, _ in itertools.islice(_samples(batches, job), _FURTHER_SAMPLES))


def _samples(batches: Iterable[Batch], job: Job) -> Iterator[tuple[Sample, float]]:
    """Successive samples, at least one, each with the mean size of its records."""
    sample: Sample = []
    records = read = 0
    for batch in batches:
        sample += [record for record in batch.records if isinstance(record, dict)]
        records, read = records + len(batch.records), read + batch.size
        job.progress(0)
        if len(sample) >= _SAMPLE_RECORDS or read >= _SAMPLE_BYTES:
            yield sample, read / max(records, 1)
            sample, records, read = [], 0, 0
    yield sample, read / max(records, 1)


def _fields(uri: str, first: Sample, further: Iterator[Sample], wanted: Sequence[str]) -> Facts:
    try:
        return asdict(find_fields(uri, first[:_SAMPLE_RECORDS], wanted))
    except InputError as error:
        # A sorted export can begin with all its empty rows.
        if isinstance(error.__context__, NoText):
            for sample in filter(None, itertools.islice(itertools.chain([first], further), _FURTHER_SAMPLES)):
                with contextlib.suppress(InputError):
                    return asdict(find_fields(uri, sample, wanted))
        raise
