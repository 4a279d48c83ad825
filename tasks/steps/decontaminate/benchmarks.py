"""All the benchmarks of a run as a worker holds them: their index, and the items that it cannot find."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ....infra.errors import InputError
from ...read.sources import Source
from .items import Item, read_items
from .ngram_index import NgramIndex

_TEXTS_AT_ONCE = 1000


@dataclass(frozen=True)
class Benchmarks:
    index: NgramIndex
    items: int
    unchecked: list[tuple[str, str]]  # The file and the name of each item whose bare question is not found.
    warnings: list[str]  # About the fields, items and files that could not be read.


@functools.lru_cache(maxsize=1)
def load(sources: tuple[Source, ...], fields: tuple[str, ...], boilerplate_items: int) -> Benchmarks:
    warnings: list[str] = []
    items = [item for source in sources for item in read_items(source, fields, warnings.append)]
    index = _build_index(items, boilerplate_items)
    if index.is_empty:
        raise InputError(
            f"decontaminate.against: none of the {len(items):,} items has 8 words of its own, "
            "so nothing could be found. Name the field that holds the questions with decontaminate.field."
        )
    # Searching for each question, rather than reasoning about it, makes the count true whatever the cause.
    missed = set(_not_found(index, (text for item in items for text in item.questions)))
    unchecked = [(item.file, item.name) for item in items if missed.issuperset(item.questions)]
    return Benchmarks(index, len(items), unchecked, warnings)


def _build_index(items: Sequence[Item], boilerplate_items: int) -> NgramIndex:
    """Index the items as they stand, and add the unlabelled forms that this index would miss.

    It finds most long items without their labels anyway, so adding every form would waste memory.
    """
    index = NgramIndex((item._replace(unlabelled=()) for item in items), boilerplate_items)
    missed = set(_not_found(index, (form for item in items for form in item.unlabelled)))
    if not missed:
        return index
    del index
    needed = (
        item._replace(unlabelled=[form for form in item.unlabelled if form in missed]) for item in items
    )
    return NgramIndex(needed, boilerplate_items)


def _not_found(index: NgramIndex, texts: Iterable[str]) -> Iterator[str]:
    texts = iter(texts)
    while batch := list(itertools.islice(texts, _TEXTS_AT_ONCE)):
        yield from (text for text, name in zip(batch, index.search(batch), strict=True) if name is None)
