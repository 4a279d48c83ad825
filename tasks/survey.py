"""The `survey` stage: how long each source is, and which of its fields hold the text."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from ..infra.shards import Extent, Facts, Job, Piece, Span, Stage, cache_key
from ..infra.sizes import MB
from .sources import Readers, Source, guarded, unpack_stage
from .texts import TextFields, find_fields

_SAMPLE_RECORDS = 1000
_SAMPLE_BYTES = 4 * MB
# A larger record is left out of the sample, since only the scan can give up on one that kills its worker.
_LARGEST_SAMPLED = 4 * MB


def survey_stage(sources: Sequence[Source], wanted: Sequence[str]) -> Stage:
    extents = [
        Extent(cache_key(source.key, wanted), source.uri, 1, min(source.file.size, _SAMPLE_BYTES), source)
        for source in sources
    ]
    return Stage("survey", extents, functools.partial(_survey, wanted), needs=unpack_stage, lasting=True)


def surveyed(piece: Piece) -> Source:
    facts = dict(piece.facts)
    if fields := facts["fields"]:
        facts["fields"] = TextFields(**{name: tuple(value) for name, value in fields.items()})
    return replace(piece.span.extent.subject, **facts)


def _survey(wanted: Sequence[str], job: Job) -> list[Facts]:
    readers = Readers(job.given)

    def survey(span: Span) -> Facts:
        source: Source = span.extent.subject
        reader = readers.open(source, largest_record=_LARGEST_SAMPLED)
        length, size = reader.extent()
        sample: list[dict[str, Any]] = []
        records = read = 0
        # The batch size is fixed, so that the choice of fields cannot depend on the budget.
        for batch in reader.read(0, length, 1 << 18):
            sample += [record for record in batch.records if isinstance(record, dict)]
            records, read = records + len(batch.records), read + batch.size
            job.progress(0)
            if len(sample) >= _SAMPLE_RECORDS or read >= _SAMPLE_BYTES:
                break
        job.progress(span.size)
        fields = asdict(find_fields(source.uri, sample[:_SAMPLE_RECORDS], wanted)) if sample else None
        return {"length": length, "size": size, "record_size": read / max(records, 1), "fields": fields}

    return [guarded(span, survey) for span in job.spans]
