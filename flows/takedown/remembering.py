"""Gathering what later runs need to recognise the records of a takedown."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from ...infra import storage
from ...infra.errors import InputError
from ...infra.output.folder import Output
from ...infra.output.takedowns import TakenDown
from ...tasks.card.census import language_of
from ...tasks.match import signatures
from ...tasks.match.step import MatchStep
from ...tasks.records.encoded import Encoded
from ...tasks.records.texts import Text, TextFields
from ...tasks.scan import signature_list
from ...tasks.takedown import forms
from ..audit import Audit, Query, RecordPlace, Row, audit_name, place_of_row
from .reading import PublishedTexts, read_from_sources

_THRESHOLD = 0.8  # For a recipe that does not say how similar a near duplicate is.


class RememberedRecords:
    """Collects the hashes by which later runs recognise each record. It reads each once, and holds no text.

    Only the `central` records, which are the named ones and the first of their duplicates, get a MinHash and
    a vector. Giving those to near duplicates too would widen a takedown to texts that are unlike the one that
    was named.
    """

    def __init__(
        self,
        audit: Audit,
        published: PublishedTexts,
        central: Collection[RecordPlace],
        warn: Callable[[str], None],
        threshold: float | None,
    ) -> None:
        self._audit, self._published, self._central, self._warn = audit, published, central, warn
        matching = [step for step in audit.steps if isinstance(step, MatchStep)]
        self.columns = [(step.name, step.signature_data()) for step in matching]
        self.threshold = threshold or next(
            (step.threshold for step in matching if hasattr(step, "threshold")), _THRESHOLD
        )
        self._only_identical = threshold == 1  # Texts with a long template can have equal MinHashes.
        self.records: dict[RecordPlace, TakenDown] = {}
        self.languages: dict[RecordPlace, str] = {}  # Of the published records, for the manifest's totals.
        self._without_categories: set[str] = set()  # The data files that passed `_refuse_categories`.

    def add(self, rows: Iterable[Row]) -> None:
        new = {place: row for row in rows if (place := place_of_row(row)) not in self.records}
        for place, row in new.items():
            self.records[place] = TakenDown(row["id"], *place)
            if row.get("excerpt"):
                self._add_hash(place, Encoded.of([forms.plain(row["excerpt"])]))
        has_text = set()
        for place, record, fields in read_from_sources(self._audit, new, self._warn):
            self.records[place].url = self._audit.url_of(record)
            if text := forms.as_read(record, fields):
                has_text.add(place)
                # Pages of one site have similar HTML, whatever they say.
                self._add_text(place, text, only_hash=bool(fields.raw))
                self._add_text(place, forms.as_masked(record, fields, self._audit.steps))
        for place, record, fields in self._published.read(r for r in new.values() if r["fate"] == "kept"):
            self._refuse_categories(new[place]["path"], fields)
            has_text.add(place)
            self._add_text(place, forms.as_read(record, fields))
            self.records[place].url = self._audit.url_of(record) or self.records[place].url
            self.languages[place] = language_of(record)
        recorded = {source for source, _ in has_text}
        names = {
            name: s.text for s in self._audit.manifest.sources if (name := audit_name(s.name)) in recorded
        }
        for place in has_text:
            self.records[place].fields = str(names[place[0]])

    def add_vectors(self, output: Output, rows: Iterable[Row]) -> None:
        """Take the vectors of the central records from the work folder, if they are still there."""
        by_file: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            if row["fate"] == "kept" and place_of_row(row) in self._central:
                by_file[storage.name_of(row["path"])].append(row)
        others = {signature_list.rows_key(*column) for column in self.columns}
        wanted = {name: [row["index"] for row in found] for name, found in by_file.items()}
        for name, key, vectors in signature_list.published_rows(output, wanted, others):
            for row, vector in zip(by_file[name], vectors, strict=True):
                self.records[place_of_row(row)].vectors[signature_list.lasting_key(key)] = vector

    def note_shared_ids(self) -> None:
        """Mark each record whose id also belongs to a record of its source that stays."""
        shared = {
            (row["source"], row["id"])
            for row in self._audit.find(Query({record.id for record in self.records.values()}))
            if place_of_row(row) not in self.records
        }
        for record in self.records.values():
            record.shares_id = (record.source, record.id) in shared

    def _add_text(self, place: RecordPlace, text: Text | None, only_hash: bool = False) -> None:
        if text is None or not self._add_hash(place, encoded := Encoded.of([text])) or only_hash:
            return
        record = self.records[place]
        if (opening := forms.opening(text.body)) is not None and opening not in record.openings:
            record.openings.append(opening)
        has_near_copies = place in self._central and not self._only_identical
        if has_near_copies and (minhash := signatures.minhashes(encoded)).any():
            record.minhashes = sorted({*record.minhashes, minhash.tobytes()})
            record.threshold = self.threshold

    def _add_hash(self, place: RecordPlace, text: Encoded) -> bool:
        """Add the text's hash to the record, and return whether it is new."""
        hashes, digest = self.records[place].hashes, signatures.hashes(text).tobytes()
        if is_new := digest not in hashes:
            hashes.append(digest)
        return is_new

    def _refuse_categories(self, path: str, fields: TextFields) -> None:
        if self._audit.manifest.output_format != "parquet" or path in self._without_categories:
            return
        with storage.open_read(storage.join(self._audit.uri, path)) as file:
            schema = pq.ParquetFile(file, pre_buffer=False).schema_arrow
        for column in schema:
            if column.name in fields.columns and pa.types.is_dictionary(column.type) and column.type.ordered:
                raise InputError(
                    f"The column {column.name!r} is an ordered categorical, so every data file may hold all "
                    "of its texts. Run again with --output-format jsonl, and then repeat this command."
                )
        self._without_categories.add(path)
