"""The `recognise` stage: the format of each input file, so that the driver need not open any."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from ...infra.errors import DamagedSource
from ...infra.formats.detect import Format, NotData, detect
from ...infra.formats.options import ReadOptions
from ...infra.packed import Mapped, Packed
from ...infra.shards import Extent, Job, Stage, cache_key
from ...infra.sizes import KB
from ...infra.storage import FileInfo
from ...infra.storage.sampling import sample_hash
from .sources import ALGORITHM, options_key, require_unchanged

_VERSION = 2  # Raise this when `Recognised` gains a field.
_USUALLY_READ = 64 * KB


@dataclass(frozen=True)
class Recognised:
    format: Format | None = None
    not_data: str | None = None  # For a file that is not data, what it is instead.
    sample: str | None = None  # A hash of a sample of its bytes.


def recognise_stage(
    files: Sequence[FileInfo],
    options: ReadOptions,
    text_fields: tuple[str, ...],
    page_formats: tuple[str, ...] = (),
) -> Stage[Recognised]:
    """Unlike later stages, it goes by a file's present address. So a file that has moved is sampled again."""
    settings = cache_key(ALGORITHM, _VERSION, options_key(options), text_fields, *page_formats)
    keys = Packed(cache_key(settings, file.uri, file.fingerprint) for file in files)
    extents = Mapped(
        lambda key, file: Extent(key, file.uri, 1, min(file.size, _USUALLY_READ), file), keys, files
    )
    work = functools.partial(_recognise, options, text_fields, page_formats)
    return Stage("recognise", extents, work, Recognised, keep_after_publish=True)


def _recognise(
    options: ReadOptions, text_fields: tuple[str, ...], page_formats: tuple[str, ...], job: Job
) -> list[Recognised | DamagedSource]:
    values: list[Recognised | DamagedSource] = []
    for span in job.spans:
        file: FileInfo = span.extent.payload
        try:
            format = detect(file, options, text_fields, page_formats)
            values.append(Recognised(format, sample=sample_hash(file)))
        except NotData as error:
            values.append(Recognised(not_data=error.reason))
        except DamagedSource as error:
            if not options.skip_damaged:
                raise
            values.append(error)
        finally:
            require_unchanged(file)
        job.progress(span.size)
    return values
