"""Finding and reading the benchmark files. Errors name this step's options, and not those for inputs."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ....infra.errors import DamagedSource, InputError
from ....infra.formats.detect import NotData, detect
from ....infra.formats.options import ReadOptions
from ....infra.formats.rejection import Rejection
from ....infra.storage.listing import list_inputs
from ...read.sample import peek
from ...read.sources import Source

Warn = Callable[[str], None]

# A skipped file with such a name may hold items, unlike the scripts and pictures that come with benchmarks.
_MAY_HOLD_ITEMS = re.compile(
    r"\.(xlsx?|ods|zip|7z|rar|tar|tgz|lz4|xml|pkl|pickle|db|sqlite3?)(\.\w+)?\Z", re.I
)
# The listing warns that the splits in a folder are merged, which holds only for inputs. It is reworded.
_MERGED = re.compile(r"which are merged into one output\..*")
_SEARCHED = "and the items of all are searched for. To protect only one, give only its files or its folder."
_READ_OPTION = re.compile(rf"(?<![\w./-])read\.(?:{'|'.join(ReadOptions.model_fields)})\b")


class Listing(NamedTuple):
    sources: tuple[Source, ...]
    warnings: list[str]  # About the files that are left out, and the folders that hold the others.


def list_benchmarks(locations: Sequence[str], options: ReadOptions, fields: Sequence[str] = ()) -> Listing:
    sources: list[Source] = []
    warnings: list[str] = []
    not_data: list[NotData] = []
    for location in locations:
        before = len(sources)
        try:
            listing = list_inputs([location], exclude=[])
            warnings += (_MERGED.sub(_SEARCHED, text) for text in listing.warnings)
            for listed in listing.files:
                try:
                    sources.append(Source(listed.info, detect(listed.info, options, fields), options))
                except NotData as error:
                    if listed.named:
                        raise
                    if _MAY_HOLD_ITEMS.search(error.uri):
                        not_data.append(error)
                except DamagedSource as error:
                    _skip_damaged(listed.info.uri, error, options, warnings.append)
        except InputError as error:
            raise benchmark_error(error) from None
        if len(sources) == before:
            raise InputError(f"decontaminate.against: {location} holds no data files.")
    if not_data:
        others = f" and {len(not_data) - 1:,} more" if len(not_data) > 1 else ""
        warnings.append(f"skipped {not_data[0].uri}{others}: it is {not_data[0].reason}.")
    return Listing(tuple(sources), warnings)


def numbered_records(source: Source, warn: Warn) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each record, with its number from 1. Those that cannot be read count against `max_rejected`."""
    read, rejected, first_rejected = 0, 0, ""
    for number, record in _read(source, warn):
        read += 1
        if not isinstance(record, Rejection):
            yield number, record
            continue
        rejected += 1
        first_rejected = first_rejected or f"{source.uri}:{number} cannot be read ({record.reason})"
        if not source.options.max_rejected:
            break
    if rejected > source.options.max_rejected * read:
        raise InputError(
            f"{first_rejected}. Mend it, or allow more such items with --set read.max_rejected=1."
        )
    if rejected:
        warn(f"{rejected:,} of {read:,} items of a file are not searched for. The first: {first_rejected}.")


def benchmark_error(error: InputError) -> InputError:
    return InputError(f"decontaminate.against: {with_own_options(str(error))}")


def with_own_options(message: str) -> str:
    """Replace the options for inputs in a message about reading with those for benchmarks."""
    return _READ_OPTION.sub(r"decontaminate.\g<0>", message).replace("--text-field", "decontaminate.field")


def _read(source: Source, warn: Warn) -> Iterator[tuple[int, dict[str, Any] | Rejection]]:
    try:
        with peek(source) as opened:
            for batch in opened.reader.read(0, opened.reader.extent()[0], 1 << 20):
                yield from zip((batch.numbers + 1).tolist(), batch.records, strict=True)
    except DamagedSource as error:
        _skip_damaged(source.uri, error, source.options, warn)


def _skip_damaged(uri: str, error: DamagedSource, options: ReadOptions, warn: Warn) -> None:
    if not options.skip_damaged:
        raise InputError(str(DamagedSource(uri, error.cause))) from None  # The error may have named a copy.
    warn(f"left out {uri}, which is damaged: {error.cause}.")
