"""Reading records outside a run, from their sources or from the data, with their text fields."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...infra.errors import InputError, ShardwiseError
from ...infra.formats.detect import detect
from ...infra.formats.lookup import records_at
from ...infra.formats.options import ReadOptions
from ...infra.output.audit import PLACES_SUFFIX
from ...infra.output.manifest import SourceEntry
from ...infra.output.moves import unchanged_source
from ...infra.sizes import MB
from ...tasks.read.published import found_again, published_fields
from ...tasks.read.sources import Source
from ...tasks.records.texts import TextFields, find_fields
from ...tasks.step import page_formats, wants_examples
from ...tasks.steps import Steps
from ...tasks.takedown import forms
from ...tasks.takedown.matching import Takedowns
from ..audit import Audit, RecordPlace, Row, audit_name, place_of_row
from ..surveying import as_steps_read

Fields = dict[str, Any]
Found = tuple[RecordPlace, Fields, TextFields]

# The text fields are found from as much of a source as the survey takes.
_SAMPLE_RECORDS, _SAMPLE_BYTES = 1000, 4 * MB


def read_from_sources(
    audit: Audit, places: Iterable[RecordPlace], warn: Callable[[str], None]
) -> Iterator[Found]:
    """Each source is read once. One that has changed, has gone or cannot be read is passed over."""
    numbers = defaultdict(set)
    for source, number in places:
        numbers[source].add(number)
    for entry in audit.manifest.sources:
        if wanted := numbers.get(audit_name(entry.name)):
            try:
                yield from _read_source(audit, entry, wanted)
            except (OSError, ShardwiseError) as error:
                warn(f"{entry.uri} cannot be read, so only its published texts are remembered: {error}")


def _read_source(audit: Audit, entry: SourceEntry, wanted: Collection[int]) -> Iterator[Found]:
    if not (file := unchanged_source(entry, audit.move)):
        return
    options, names = ReadOptions.model_validate(audit.manifest.recipe["read"]), _wanted_fields(audit)
    format = detect(file, options, names, page_formats(audit.steps))
    (source,) = as_steps_read([Source(file, format, options, names)], audit.steps, {})
    first = () if source.holds_pages else range(1, _SAMPLE_RECORDS + 1)
    records = records_at(file, format, options, sorted({*first, *wanted}))
    head, size = [], 0
    for number, record in records:
        head.append((number, record))
        if len(head) == _SAMPLE_RECORDS or (size := size + len(repr(record))) > _SAMPLE_BYTES:
            break
    sample = [record for _, record in head]

    def find(given: tuple[str, ...]) -> TextFields:
        return replace(source, wanted_fields=given).find_fields(sample)

    known = published_fields(entry.text, [])
    surveyed = replace(source, fields=known and found_again(known, source.wanted_fields, find))
    for number, record in itertools.chain(head, records):
        with contextlib.suppress(InputError):  # The record has no text.
            if number in wanted:
                yield (audit_name(entry.name), number), record, surveyed.text_fields(record)


def _wanted_fields(audit: Audit) -> tuple[str, ...]:
    return tuple(audit.manifest.recipe["text_field"])


class _Origin(NamedTuple):
    """What a `SourceEntry` says of where the text of its published records is."""

    text: str | None
    archived: int | None


class PublishedTexts:
    """Reads the records of the output's data files, each with the fields that hold its text."""

    def __init__(self, audit: Audit) -> None:
        self._audit, self._fields = audit, dict[_Origin, TextFields | None]()
        self._recorded = {audit_name(e.name): _Origin(e.text, e.archived) for e in audit.manifest.sources}

    def read(self, rows: Iterable[Row]) -> Iterator[Found]:
        """Read the kept records of these rows. Each data file is read once, up to the last of them."""
        by_file: dict[str, dict[int, Row]] = defaultdict(dict)
        for row in rows:
            by_file[row["path"]][row["index"]] = row
        for n, entry in enumerate(self._audit.manifest.data):
            if wanted := by_file.get(entry.path):
                for index, (record, fields) in zip(range(max(wanted) + 1), self._records(n), strict=False):
                    if index in wanted:
                        yield place_of_row(wanted[index]), record, fields

    def search(self, takedowns: Takedowns) -> Iterator[Row]:
        """The rows of all published records that match. It reads all of the data."""
        for n in range(len(self._audit.manifest.data)):
            found, first = list[int](), 0
            for batch in self._batches(n):
                texts = {first + k: text for k, pair in enumerate(batch) if (text := forms.as_read(*pair))}
                found += np.array(list(texts), np.int64)[takedowns.matches(list(texts.values()))].tolist()
                first += len(batch)
            yield from self._audit.kept_at(n, found)

    def _records(self, n: int) -> Iterator[tuple[Fields, TextFields]]:
        return itertools.chain.from_iterable(self._batches(n))

    def _batches(self, n: int) -> Iterator[list[tuple[Fields, TextFields]]]:
        tables = self._audit.tables(self._audit.manifest.beside_data(PLACES_SUFFIX)[n], ["source"])
        recorded = (self._recorded[name] for table in tables for name in table["source"].to_pylist())
        for records in self._audit.batches(n):
            batch = []
            for origin, pairs in itertools.groupby(
                zip(records, recorded, strict=False), lambda pair: pair[1]
            ):
                alike = [record for record, _ in pairs]
                if origin not in self._fields:
                    self._fields[origin] = self._find_fields(origin, alike[:_SAMPLE_RECORDS])
                batch += [(record, self._fields[origin] or self._fields_of(record)) for record in alike]
            yield batch

    def _find_fields(self, origin: _Origin, sample: Sequence[Fields]) -> TextFields | None:
        manifest = self._audit.manifest
        recipe = manifest.recipe if origin.archived is None else manifest.archived[origin.archived].recipe
        steps = Steps.model_validate(recipe["steps"]).chosen()
        if not (known := published_fields(origin.text, steps)) or wants_examples(steps):
            return known
        return found_again(known, tuple(recipe["text_field"]), functools.partial(find_fields, "", sample))

    def _fields_of(self, record: Fields) -> TextFields:
        """Find one record's text, in a source whose first records did not show where it is."""
        return find_fields(self._audit.uri, [record], _wanted_fields(self._audit))
