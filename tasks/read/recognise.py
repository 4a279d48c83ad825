"""The `recognise` stage: the format of each input file, so that the driver need not open any."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from ...infra.errors import DamagedSource
from ...infra.formats.detect import Format, NotData, detect
from ...infra.formats.options import ReadOptions
from ...infra.packed import Packed
from ...infra.shards import Extent, Job, Stage, cache_key
from ...infra.sizes import KB
from ...infra.storage import FileInfo
from .sources import ALGORITHM, Source

_USUALLY_READ = 64 * KB


@dataclass(frozen=True)
class Recognised:
    format: Format | None = None
    not_data: str | None = None  # What it is instead.


def recognise_stage(
    files: Iterable[FileInfo], options: ReadOptions, text_fields: tuple[str, ...]
) -> Stage[Recognised]:
    settings = cache_key(
        ALGORITHM, options.model_dump(mode="json", exclude={"max_rejected", "skip_damaged"}), text_fields
    )
    extents = Packed(
        Extent(
            cache_key(settings, file.uri, file.fingerprint), file.uri, 1, min(file.size, _USUALLY_READ), file
        )
        for file in files
    )
    work = functools.partial(_recognise, options, text_fields)
    return Stage("recognise", extents, work, Recognised, keep_after_publish=True)


def _recognise(
    options: ReadOptions, text_fields: tuple[str, ...], job: Job
) -> list[Recognised | DamagedSource]:
    values: list[Recognised | DamagedSource] = []
    for span in job.spans:
        file: FileInfo = span.extent.payload
        try:
            values.append(Recognised(detect(file, options, text_fields)))
        except Exception as error:
            # Only a failure is worth this request. A source that was recognised is checked by the survey.
            with Source(file, Format("jsonl"), options).unchanged():
                pass
            if isinstance(error, NotData):
                values.append(Recognised(not_data=error.reason))
            elif isinstance(error, DamagedSource) and options.skip_damaged:
                values.append(error)
            else:
                raise
        job.progress(span.size)
    return values
