"""The `decontaminate` step: remove records that hold items of a benchmark."""

import functools
import os
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from ....infra.errors import InputError
from ....infra.sizes import MB, format_size
from ...step import FilterStep, Judge, Removal, Tally, Verdict

if TYPE_CHECKING:
    from ...read.sources import Source
    from .ngram_index import NgramIndex

UNCHECKED = "items too short or too generic to check"

_VERSION = 1
# Every worker holds the index, and building it takes this many times the text.
_GROWTH = 16
_LARGEST = 512 * MB
_INFLATION = 3
_QUICK_TO_OPEN = 32 * MB


class Decontaminate(FilterStep):
    """Remove records that share 13 words in a row with a benchmark item, or hold a shorter item whole."""

    name = "decontaminate"
    reads_setup = True

    against: tuple[str, ...] = Field(min_length=1, description="Benchmark files, folders or globs.")
    field: tuple[str, ...] = Field((), description="The fields that hold an item. Default: detected.")
    boilerplate_items: int = Field(5, ge=2, description="Words that this many items share are no evidence.")

    @field_validator("against", "field", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        given = [] if given is None else given if isinstance(given, list | tuple) else [given]
        return [os.fspath(value) if isinstance(value, os.PathLike) else value for value in given]

    @field_validator("against")
    @classmethod
    def _as_workers_see_them(cls, locations: tuple[str, ...]) -> tuple[str, ...]:
        from ....infra import storage

        if not all(locations):
            raise ValueError("expected the path of a benchmark file")
        return tuple(map(storage.absolute, locations))

    def resident(self) -> int:
        return _GROWTH * _size(self._sources())

    def identity(self) -> object:
        from .items import read_items

        if (size := _size(sources := self._sources())) > _LARGEST:
            raise InputError(
                f"decontaminate.against holds about {format_size(size)}, over the limit of "
                f"{format_size(_LARGEST)}. Give only the test sets, without the fields that are not needed."
            )
        for source in sources:
            # A wrong field is best refused now. The other files would be slow here: the scan refuses them.
            if source.format.direct or (source.file.size < _QUICK_TO_OPEN and not source.format.json):
                next(read_items(source, self.field), None)
        return self.field, self.boilerplate_items, [source.key for source in sources], _VERSION

    def summary(self) -> dict[str, int]:
        evidence = _evidence(self, self._sources())
        return {"items": evidence.items, UNCHECKED: evidence.unchecked}

    def judge(self) -> Judge:
        evidence = _evidence(self, self._sources())
        evidence.search([""])  # loads the kernel, which would otherwise count as the first batch's time

        def judge(texts: list[str], tally: Tally) -> list[Verdict]:
            return [
                name and Removal("contains benchmark item", detail=name) for name in evidence.search(texts)
            ]

        return judge

    def _sources(self) -> tuple["Source", ...]:
        from .items import list_benchmarks

        return tuple(list_benchmarks(self.against))


def _size(sources: tuple["Source", ...]) -> int:
    return sum(
        source.file.size * (_INFLATION if source.format.compression or source.format.tabular else 1)
        for source in sources
    )


@functools.lru_cache(maxsize=1)
def _evidence(step: Decontaminate, sources: tuple["Source", ...]) -> "NgramIndex":
    from .items import read_items
    from .ngram_index import NgramIndex

    items = (item for source in sources for item in read_items(source, step.field))
    evidence = NgramIndex(items, step.boilerplate_items)
    if evidence.unchecked == len(evidence.names):
        raise InputError(
            f"decontaminate.against: none of the {evidence.items:,} items has 8 words of its own, "
            "so nothing could be found. Name the field that holds the questions with decontaminate.field."
        )
    return evidence
