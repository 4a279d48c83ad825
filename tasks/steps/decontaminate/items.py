"""The items of the benchmarks that `decontaminate` protects."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....infra.errors import DamagedSource, InputError
from ....infra.formats.detect import NotData, detect
from ....infra.formats.json import codec as json_codec
from ....infra.formats.options import ReadOptions
from ....infra.formats.rejection import Rejection
from ....infra.storage.listing import list_inputs
from ...read.sample import peek
from ...read.sources import Source
from ...records.fields import locate
from ...records.texts import TextFields, find_fields, record_id

_SAMPLE = 1000


class Item(NamedTuple):
    name: str
    strings: list[str]


def list_benchmarks(locations: Sequence[str]) -> list[Source]:
    sources: list[Source] = []
    options = ReadOptions.model_validate({})
    for location in locations:
        before = len(sources)
        try:
            for listed in list_inputs([location], exclude=[]).files:
                try:
                    sources.append(Source(listed.info, detect(listed.info, options), options))
                except NotData:
                    if listed.named:
                        raise
        except (InputError, DamagedSource) as error:
            raise _as_input_error(error) from None
        if len(sources) == before:
            raise InputError(f"decontaminate.against: {location} holds no data files.")
    return sources


def read_items(source: Source, wanted: Sequence[str]) -> Iterator[Item]:
    """A file needs only one of the `wanted` fields, since each benchmark names its fields differently."""
    try:
        records = _records(source)
        head = list(itertools.islice(records, _SAMPLE))
        sample = [record for _, record in head]
        present = [name for name in wanted if any(locate(record, name) for record in sample)]
        # An item's system prompt and tools are no part of what is to be protected.
        fields = TextFields(find_fields(source.uri, sample, present or wanted).names)
        for number, record in itertools.chain(head, records):
            id = record_id(record, "id")
            name = f"{json_codec.escape_surrogates(source.uri)}:{number}" + (f" ({id[:100]})" if id else "")
            yield Item(name, fields.strings(record))
    except (InputError, DamagedSource) as error:
        raise _as_input_error(error) from None


def _records(source: Source) -> Iterator[tuple[int, dict]]:
    with peek(source) as opened:
        for batch in opened.reader.read(0, opened.reader.extent()[0], 1 << 20):
            for number, record in zip(batch.numbers.tolist(), batch.records, strict=True):
                if isinstance(record, Rejection):
                    raise InputError(f"{source.uri}:{number + 1} cannot be read ({record.reason}). Mend it.")
                yield number + 1, record


def _as_input_error(error: Exception) -> InputError:
    if isinstance(error, DamagedSource):
        return InputError(f"decontaminate.against: {error.uri} is damaged: {error.cause}. Replace the file.")
    return InputError("decontaminate.against: " + str(error).replace("--text-field", "decontaminate.field"))
