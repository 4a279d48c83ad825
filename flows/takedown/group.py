"""The records that go together in a takedown: those that were named, and all their duplicates."""

from collections.abc import Iterable

from ...tasks.steps import Steps
from ..audit import Audit, Query, RecordPlace, Row, audit_name, place_of_row


class DuplicateGroup:
    """The audit's rows of some records and of all that are linked to them as duplicates or twins.

    It never follows a link to a reference, whose other duplicates need not be copies of these records. Nor
    does it follow the twin of a step that finds no duplicates, such as the first record that had a passage.
    """

    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        self._linking = {step.name for step in Steps.classes() if step.finds_duplicates}
        self._references = {audit_name(entry.name) for entry in audit.manifest.references}
        self.rows: dict[RecordPlace, Row] = {}

    def add_with_twins(self, rows: Iterable[Row]) -> None:
        """Add these records, their twins, and the twins of those in turn."""
        while twins := {twin for row in self._add(rows) if (twin := self._twin_of(row))} - self.rows.keys():
            query = Query(places=twins)
            rows = [*self._audit.kept(query), *self._audit.removed(query)]

    def add_duplicates(self, twins: Iterable[RecordPlace]) -> None:
        """Add the duplicates of these records, and the duplicates of those in turn."""
        seen, new = set[RecordPlace](), set(twins)
        while new:
            seen |= new
            found = list(filter(self._twin_of, self._audit.removed(Query(places=new, prefix="twin_"))))
            self._add(found)
            new = set(map(place_of_row, found)) - seen

    def root_of(self, place: RecordPlace) -> RecordPlace:
        """Follow a record's twins back to the first record, which has no twin."""
        while (twin := self._twin_of(self.rows[place])) and twin in self.rows:
            place = twin
        return place

    def _add(self, rows: Iterable[Row]) -> list[Row]:
        """Add the rows, and return those that are new."""
        new = {place: row for row in rows if (place := place_of_row(row)) not in self.rows}
        self.rows |= new
        return list(new.values())

    def _twin_of(self, row: Row) -> RecordPlace | None:
        is_linked = row.get("step") in self._linking and row["twin_source"] not in self._references
        return place_of_row(row, "twin_") if is_linked else None
