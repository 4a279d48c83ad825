"""The `decontaminate` step: remove records that hold items of a benchmark."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from ....infra import storage
from ....infra.errors import InputError
from ....infra.options import ONE_OR_MANY, Location
from ....infra.shards import Json
from ....infra.sizes import MB, format_size
from ...records.record import Record, Removal
from ...step import BatchContext, Needs, RecordStep

if TYPE_CHECKING:
    from ...read.sources import Source
    from .ngram_index import NgramIndex

UNCHECKED = "items too short or too generic to check"

_VERSION = 1  # Raise this when the same benchmarks would remove other records.
# Every worker holds the index, and building it takes this many times the text.
_GROWTH = 16
_LARGEST = 512 * MB
_INFLATION = 3  # A compressed file or a table is assumed to hold this many times its size.
_QUICK_TO_OPEN = 32 * MB


class Decontaminate(RecordStep):
    """Remove records that share 13 words in a row with a benchmark item, or hold a shorter item whole."""

    name = "decontaminate"
    caller_options = ("field",)

    against: Annotated[tuple[Annotated[Location, AfterValidator(storage.absolute)], ...], ONE_OR_MANY] = (
        Field(min_length=1, description="Benchmark files, folders or globs.")
    )
    field: Annotated[tuple[str, ...], ONE_OR_MANY] = Field(
        (), description="The fields that hold an item. Default: detected."
    )
    boilerplate_items: int = Field(5, ge=2, description="Words that this many items share are no evidence.")

    def needs(self) -> Needs:
        return Needs(memory=_GROWTH * self._unpacked_size())

    def cache_data(self) -> Json:
        from .items import read_items

        if (size := self._unpacked_size()) > _LARGEST:
            raise InputError(
                f"decontaminate.against holds about {format_size(size)}, over the limit of "
                f"{format_size(_LARGEST)}. Give only the test sets, without the fields that are not needed."
            )
        for source in self._sources:
            # A wrong field is refused now where that is quick. For other files the scan refuses it.
            if source.format.direct or (source.file.size < _QUICK_TO_OPEN and not source.format.json):
                next(read_items(source, self.field), None)
        return [self.field, self.boilerplate_items, [source.key for source in self._sources], _VERSION]

    def load(self) -> dict[str, int]:
        index = _index(self._sources, self.field, self.boilerplate_items)
        index.search([""])  # This loads the kernel.
        return {"items": index.items, UNCHECKED: index.unchecked}

    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        # System prompts and tool lists are searched too.
        texts = [
            r.text if r.content.is_plain else "\n".join(r.text_fields.strings(r.fields)) for r in records
        ]
        items = _index(self._sources, self.field, self.boilerplate_items).search(texts)
        for record, item in zip(records, items, strict=True):
            if item:
                record.remove(Removal("contains benchmark item", detail=item))

    def warnings(self, tally: Mapping[str, int]) -> list[str]:
        count = tally.get(UNCHECKED)
        return [f"decontaminate left out {count:,} of {tally['items']:,} {UNCHECKED}"] if count else []

    @functools.cached_property
    def _sources(self) -> tuple["Source", ...]:
        from .items import list_benchmarks

        return tuple(list_benchmarks(self.against))

    def _unpacked_size(self) -> int:
        return sum(
            source.file.size * (_INFLATION if source.format.compression or source.format.tabular else 1)
            for source in self._sources
        )


@functools.lru_cache(maxsize=1)
def _index(sources: tuple["Source", ...], fields: tuple[str, ...], boilerplate_items: int) -> "NgramIndex":
    from .items import read_items
    from .ngram_index import NgramIndex

    index = NgramIndex((item for source in sources for item in read_items(source, fields)), boilerplate_items)
    if index.unchecked == len(index.names):
        raise InputError(
            f"decontaminate.against: none of the {index.items:,} items has 8 words of its own, "
            "so nothing could be found. Name the field that holds the questions with decontaminate.field."
        )
    return index
