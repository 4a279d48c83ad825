"""The `decontaminate` step: remove records that hold items of a benchmark."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field, PrivateAttr

from ....infra import storage
from ....infra.errors import InputError
from ....infra.formats.options import ReadOptions
from ....infra.options import ONE_OR_MANY, Location
from ....infra.shards import Json, cache_key
from ....infra.sizes import MB, format_size
from ....infra.storage.sampling import movable
from ...records.record import Record, Removal
from ...step import BatchContext, Needs, RecordStep, RunContext
from .searched_text import searched_text

if TYPE_CHECKING:
    from ...read.sources import Source
    from .benchmarks import Benchmarks
    from .files import Listing

UNCHECKED = "items too short or too generic to check"

_VERSION = 3  # Raise this when the same benchmarks would remove other records, or give other warnings.
# Every worker holds the index. Building it takes this many times the text, or this much for each word.
_MEMORY_PER_BYTE = 18
_BYTES_PER_WORD = 105
_LARGEST_TOTAL_SIZE = 512 * MB
_COMPRESSION_RATIO = 3  # A compressed file or a table is assumed to hold this many times its size.
_QUICK_TO_OPEN = 32 * MB


class BenchmarkReadOptions(ReadOptions):
    # An item that cannot be read protects nothing, so none is tolerated unless the user says so.
    max_rejected: float = Field(
        0, ge=0, le=1, description="The share of a file's items that may be unreadable."
    )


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
    read: BenchmarkReadOptions = Field(
        BenchmarkReadOptions(), description="How the benchmark files are read."
    )
    boilerplate_items: int = Field(5, ge=2, description="Words that this many items share are no evidence.")

    # What `prepare` found out.
    _reading_warnings: Sequence[str] = PrivateAttr(())
    _unchecked_list: str = PrivateAttr("")

    def needs(self) -> Needs:
        from .sizing import estimate_words

        words = sum(estimate_words(source, _LARGEST_TOTAL_SIZE) for source in self._sources)
        return Needs(memory=max(_MEMORY_PER_BYTE * self._unpacked_size(), _BYTES_PER_WORD * words))

    def cache_data(self) -> Json:
        from .items import read_items

        if (size := self._unpacked_size()) > _LARGEST_TOTAL_SIZE:
            raise InputError(
                f"decontaminate.against holds about {format_size(size)}, over the limit of "
                f"{format_size(_LARGEST_TOTAL_SIZE)}. Give only the test sets, without the fields that "
                "are not needed."
            )
        for source in self._sources:
            # A wrong field is refused now where that is quick. For other files `prepare` refuses it.
            if source.format.direct or (source.file.size < _QUICK_TO_OPEN and not source.format.json):
                next(read_items(source, self.field, warn=lambda text: None), None)
        return self._index_data([replace(source, file=movable(source.file)) for source in self._sources])

    def prepare(self, context: RunContext) -> None:
        from .examining import examining_stage

        key = cache_key(self._index_data(self._sources), self.read.max_rejected, self.read.skip_damaged)
        (result,) = context.run(examining_stage(key, self._sources, self._benchmarks))
        self._reading_warnings = [*self._listing.warnings, *result.value.warnings]
        self._unchecked_list = result.value.sentence_of_unchecked(result.folder)

    def load(self) -> dict[str, int]:
        benchmarks = self._benchmarks()
        return {"items": benchmarks.items, UNCHECKED: len(benchmarks.unchecked)}

    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        items = self._benchmarks().index.search([searched_text(record) for record in records])
        for record, item in zip(records, items, strict=True):
            if item:
                record.remove(Removal("contains benchmark item", detail=item))

    def warnings(self, tally: Mapping[str, int]) -> list[str]:
        from .files import with_own_options

        warnings = [f"decontaminate.against: {with_own_options(text)}" for text in self._reading_warnings]
        if count := tally.get(UNCHECKED):
            warnings.append(
                f"decontaminate left out {count:,} of {tally['items']:,} {UNCHECKED}. "
                f"A record that holds only such an item's question is kept. {self._unchecked_list}".strip()
            )
        return warnings

    @functools.cached_property
    def _listing(self) -> "Listing":
        from .files import list_benchmarks

        return list_benchmarks(self.against, self.read, self.field)

    @property
    def _sources(self) -> tuple["Source", ...]:
        return self._listing.sources

    def _benchmarks(self) -> "Benchmarks":
        from .benchmarks import load

        return load(self._sources, self.field, self.boilerplate_items)

    def _index_data(self, sources: Sequence["Source"]) -> Json:
        return [self.field, self.boilerplate_items, [source.key for source in sources], _VERSION]

    def _unpacked_size(self) -> int:
        return sum(
            source.file.size
            * (_COMPRESSION_RATIO if source.format.compression or source.format.tabular else 1)
            for source in self._sources
        )
