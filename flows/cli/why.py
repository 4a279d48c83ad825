"""`shardwise why`: what became of a record. The verdict needs only the published files."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...infra import storage
from ...infra.errors import InputError, ShardwiseError
from ...infra.formats.lookup import record_at
from ...infra.formats.options import ReadOptions
from ...infra.output.audit import PLACES, PLACES_SUFFIX
from ...infra.output.folder import is_data_file
from ...infra.output.manifest import FileEntry, published_manifest
from ...infra.output.moves import find_move, unchanged_source
from ...infra.output.writers import read_records
from ...infra.sizes import counted
from ...tasks.records.texts import TextFields
from ...tasks.report.comparing import Runs
from ...tasks.report.edits import Changes, find_changes, has_edits_to_show
from ...tasks.report.shown_text import ShownText, text_to_show
from ...tasks.step import REWRITTEN, converter, page_formats
from ...tasks.steps import Steps
from .terminal import say, show_table

_SHOWN_CHARACTERS = 600
_SHOWN_WITH_TEXT = 20
_SHOWN_CUTS = 10
_AROUND_EDIT = 25
_GONE = "its source has changed or gone since the run"

# A row of the audit, with its "fate" added. A kept record's also has its data file's "path" and its "index".
Row = dict[str, Any]


@dataclass(frozen=True)
class _Query:
    ids: Sequence[str]
    sources: Sequence[str]
    record: int

    def matches(self, batch: pa.Table) -> pa.Array:
        placed = pc.and_(
            pc.is_in(batch["source"], pa.array(self.sources, pa.string())),
            pc.equal(batch["record"], self.record),
        )
        return pc.or_(placed, pc.is_in(batch["id"], pa.array(self.ids, pa.string())))


class _Audit:
    def __init__(self, location: str) -> None:
        self.uri = storage.absolute(location)
        self.manifest = published_manifest(self.uri)
        self._move = find_move(self.manifest, self.uri)
        # Sources still hold what the run masked, so its steps mask it again.
        self._steps = Steps.model_validate(self.manifest.recipe["steps"]).chosen()

    def query(self, text: str) -> _Query:
        # A WARC record's id is in angle brackets, which a shell takes for its own.
        ids = [text, f"<{text}>"] if text.startswith("urn:") else [text]
        name, _, number = text.rpartition(":")
        if not (name and number.isdecimal() and len(number) < 19):
            return _Query(ids, [], 0)
        whole = _spelled(storage.absolute(name)) if storage.is_local(name) else name
        named = self._sources_where(lambda uri: uri == whole)
        return _Query(ids, named or self._sources_where(lambda uri: uri.endswith(f"/{name}")), int(number))

    def _sources_where(self, matches: Callable[[str], bool]) -> list[str]:
        """The audit's names of the sources that match by that name, or by where they have moved."""
        return [
            _spelled(source.name)
            for source in self.manifest.sources
            if matches(_spelled(source.name))
            or matches(_spelled(self._move.place_of(source.uri) if self._move else source.uri))
        ]

    def find(self, query: _Query) -> Iterator[Row]:
        yield from self._kept(query)
        for entry in self.manifest.removed:
            yield from (row | {"fate": "removed"} for row in self._search(entry, query))
        for entry in self.manifest.rejected:
            with storage.open_read(storage.join(self.uri, entry.path)) as file:
                for row in map(json.loads, file):
                    placed = row["source"] in query.sources and row["record"] == query.record
                    if placed or row["id"] in query.ids:
                        yield row | {"fate": "rejected"}

    def cuts(self, row: Row) -> Iterator[Row]:
        """What steps cut out of a record's text."""
        query = _Query([], [row["source"]], row["record"])
        for entry in self.manifest.cuts:
            yield from self._search(entry, query)

    def texts(self, row: Row) -> dict[str, str]:
        """What to show of a record, by heading."""
        if row["fate"] == "kept":
            return {"text": _brief(self._kept_text(row))}
        if row["fate"] == "rejected":
            return {"excerpt": str(row["excerpt"])}
        texts = {"removed": self._source_text(row["source"], row["record"])}
        if (source := row["twin_source"]) is not None:
            # A later step may have removed the twin too.
            kept = next(self._kept(_Query([], [source], row["twin_record"])), None)
            texts["twin"] = (
                _brief(self._kept_text(kept)) if kept else self._source_text(source, row["twin_record"])
            )
        return texts

    def changes(self, row: Row) -> Changes | None:
        """How a kept record's text differs from its source's. None if that has changed or gone."""
        tallies = {entry.name: entry.tally for entry in self.manifest.steps}
        if not any(has_edits_to_show(step, tallies[step.name]) for step in self._steps):
            return Changes([], [])
        if (original := self._original(row["source"], row["record"])) is None:
            return None
        is_rewritten = any(REWRITTEN in tally for tally in tallies.values())
        final, fields = str(self._kept_text(row)), self.manifest.recipe["text_field"]
        return find_changes(original, fields, final, self._steps, is_rewritten)

    def _kept(self, query: _Query) -> Iterator[Row]:
        for places, data in zip(self.manifest.beside_data(PLACES_SUFFIX), self.manifest.data, strict=True):
            yield from (row | {"fate": "kept", "path": data.path} for row in self._search(places, query))

    def _kept_text(self, row: Row) -> ShownText:
        records = read_records(storage.join(self.uri, row["path"]))
        fields = step.converted_fields(None) if (step := converter(self._steps)) else None
        return self._text(next(itertools.islice(records, row["index"], None)), fields)

    def _source_text(self, source: str, record: int) -> str:
        original = self._original(source, record)
        return f"(not shown: {_GONE})" if original is None else _brief(self._text(original))

    def _original(self, source: str, record: int) -> Row | None:
        entries = itertools.chain(self.manifest.sources, self.manifest.references)
        entry = next((entry for entry in entries if _spelled(entry.name) == source), None)
        if entry is None or (file := unchanged_source(entry, self._move)) is None:
            return None
        options = ReadOptions.model_validate(self.manifest.recipe["read"])
        if entry in self.manifest.references and is_data_file(file.uri):
            options = ReadOptions()  # The run's own say nothing about another output.
        text_field = self.manifest.recipe["text_field"]
        return record_at(file, options, record, text_field, page_formats(self._steps))

    def _text(self, record: Row, fields: TextFields | None = None) -> ShownText:
        return text_to_show(record, fields or self.manifest.recipe["text_field"], self._steps)

    def _search(self, entry: FileEntry, query: _Query) -> Iterator[Row]:
        with storage.open_read(storage.join(self.uri, entry.path)) as file:
            # An Arrow thread that still holds the Python file when the command ends would abort it.
            table, passed = pq.ParquetFile(file, pre_buffer=False), 0
            for group in range(table.num_row_groups):
                # The other columns may hold long texts, and are read only where a record is found.
                places = table.read_row_group(group, PLACES.names, use_threads=False)
                if len(found := pc.indices_nonzero(query.matches(places))):
                    rows = table.read_row_group(group, use_threads=False).take(found).to_pylist()
                    yield from (
                        row | {"index": passed + n} for row, n in zip(rows, found.to_pylist(), strict=True)
                    )
                passed += len(places)


def show_why(location: str, id: str) -> None:
    audit, shown = _Audit(location), 0
    try:
        for row in audit.find(audit.query(_spelled(id))):
            say(f"\n{_verdict(row)}" if 0 < shown <= _SHOWN_WITH_TEXT else _verdict(row), "bold")
            if (shown := shown + 1) <= _SHOWN_WITH_TEXT:
                show_table([audit.texts(row)])
                if row["fate"] == "kept":
                    _show_changes(audit.changes(row))
                _show_cuts(audit.cuts(row))
    except (OSError, ValueError, StopIteration) as error:
        advice = "`shardwise verify` checks its files."
        raise ShardwiseError(f"Cannot read {audit.uri}: {error}. {advice}") from None
    if not shown:
        raise InputError(f"{audit.uri} has no record {id!r}. Give an id, or SOURCE:RECORD.")


def _show_changes(changes: Changes | None) -> None:
    if changes is None:
        say(f"Any edits are not shown: {_GONE}.")
    elif rows := [row for runs in changes for row in _edits(runs)]:
        say("Its text was edited. Each change is in «», and ••• stands for what may not be shown.")
        show_table(rows)


def _edits(runs: Runs) -> Iterator[dict[str, str]]:
    for n, (old, new) in enumerate(runs):
        if old != new:
            before = runs[n - 1][1][-_AROUND_EDIT:] if n else ""
            after = runs[n + 1][1][:_AROUND_EDIT] if n + 1 < len(runs) else ""
            sides = {"as read": old, "as published": new}
            yield {name: f"{before}«{side}»{after}".replace("\n", "↵") for name, side in sides.items()}


def _show_cuts(cuts: Iterator[Row]) -> None:
    for cut in itertools.islice(cuts, _SHOWN_CUTS):
        first, last = cut["first_line"], cut["last_line"]
        lines = f"line {first:,}" if first == last else f"lines {first:,} to {last:,}"
        say(f"{cut['step']} cut {lines} as a {cut['reason']}, first seen in {_name(cut, 'twin_')}.")
        show_table([{"cut": _shortened(cut["text"])}])
    if more := sum(1 for _ in cuts):
        say(f"The files in cuts/ have {counted(more, 'more cut')} of this record.")


def _brief(text: ShownText) -> str:
    return text.shortened(_SHOWN_CHARACTERS) if len(text.parts) > 1 else _shortened(str(text))


def _shortened(text: str) -> str:
    more = len(text) - _SHOWN_CHARACTERS
    return text[:_SHOWN_CHARACTERS] + (f"... ({more:,} more characters)" if more > 0 else "")


def _spelled(name: str) -> str:
    """As the audit spells it. A file's name need not be valid Unicode."""
    return name.encode(errors="backslashreplace").decode()


def _verdict(row: Row) -> str:
    if row["fate"] == "kept":
        return f"{_name(row)} was kept: record {row['index'] + 1} of {row['path']}."
    if row["fate"] == "rejected":
        return f"{_name(row)} was rejected: {row['reason']}."
    score = "" if row["score"] is None else f", score {_number(row['score'])}"
    twin = "" if row["twin_source"] is None else f" Its twin is {_name(row, 'twin_')}."
    return f"{_name(row)} was removed by {row['step']}: {row['reason']}{score}.{twin}"


def _number(score: float) -> str:
    return f"{score:.2g}" if 0 < abs(score) < 0.01 else f"{score:.3f}"


def _name(row: Row, prefix: str = "") -> str:
    id, place = row[f"{prefix}id"], f"{row[f'{prefix}source']}:{row[f'{prefix}record']}"
    return place if id == place else f"{id} ({place})"
