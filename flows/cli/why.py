"""`shardwise why`: what became of a record. The verdict needs only the published files."""

import functools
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
from ...infra.output.audit import PLACES_SUFFIX
from ...infra.output.manifest import FileEntry, published_manifest
from ...infra.output.writers import read_records
from ...tasks.report.excerpts import text_to_show
from ...tasks.steps import Steps
from .terminal import say, show_table

_SHOWN_CHARACTERS = 600
_SHOWN_WITH_TEXT = 20

Row = dict[str, Any]


@dataclass(frozen=True)
class _Query:
    id: str | None
    sources: Sequence[str]
    record: int

    def matches(self, batch: pa.RecordBatch) -> pa.Array:
        placed = pc.and_(
            pc.is_in(batch["source"], pa.array(self.sources, pa.string())),
            pc.equal(batch["record"], self.record),
        )
        return placed if self.id is None else pc.or_(placed, pc.equal(batch["id"], self.id))


class _Audit:
    def __init__(self, location: str) -> None:
        self.uri = storage.absolute(location)
        self.manifest = published_manifest(self.uri)
        # Sources still hold what the run masked, so its steps mask it again.
        self._steps = Steps.model_validate(self.manifest.recipe["steps"]).chosen()

    def query(self, text: str) -> _Query:
        name, _, number = text.rpartition(":")
        if not (name and number.isdecimal() and len(number) < 19):
            return _Query(text, [], 0)
        uris = [source.uri for source in self.manifest.sources]
        whole = storage.absolute(name) if storage.is_local(name) else name
        named = [whole] if whole in uris else [uri for uri in uris if uri.endswith(f"/{name}")]
        return _Query(text, [uri.encode(errors="backslashreplace").decode() for uri in named], int(number))

    def kept(self, query: _Query) -> Iterator[tuple[Row, FileEntry, int]]:
        for places, data in zip(self.manifest.beside_data(PLACES_SUFFIX), self.manifest.data, strict=True):
            for number, row in self._search(places, query):
                yield row, data, number

    def removed(self, query: _Query) -> Iterator[Row]:
        return (row for entry in self.manifest.removed for _, row in self._search(entry, query))

    def rejected(self, query: _Query) -> Iterator[Row]:
        for entry in self.manifest.rejected:
            with storage.open_read(storage.join(self.uri, entry.path)) as file:
                for row in map(json.loads, file):
                    if row["id"] == query.id or (
                        row["source"] in query.sources and row["record"] == query.record
                    ):
                        yield row

    def kept_text(self, data: FileEntry, number: int) -> str:
        return self._text(
            next(itertools.islice(read_records(storage.join(self.uri, data.path)), number, None))
        )

    def source_text(self, uri: str, record: int) -> str:
        file = storage.info(uri)
        if file is None or not any(
            (uri, file.fingerprint) == (s.uri, s.fingerprint) for s in self.manifest.sources
        ):
            return "(not shown: its source has changed or gone since the run)"
        return self._text(record_at(file, ReadOptions.model_validate(self.manifest.recipe["read"]), record))

    def _text(self, record: Row) -> str:
        text = text_to_show(record, self.manifest.recipe["text_field"], self._steps)
        more = len(text) - _SHOWN_CHARACTERS
        return text[:_SHOWN_CHARACTERS] + (f"... ({more:,} more characters)" if more > 0 else "")

    def _search(self, entry: FileEntry, query: _Query) -> Iterator[tuple[int, Row]]:
        with storage.open_read(storage.join(self.uri, entry.path)) as file:
            passed = 0
            for batch in pq.ParquetFile(file).iter_batches():
                found = pc.indices_nonzero(query.matches(batch))
                yield from zip(
                    (passed + n for n in found.to_pylist()), batch.take(found).to_pylist(), strict=True
                )
                passed += len(batch)


def show_why(location: str, id: str) -> None:
    audit = _Audit(location)
    query = audit.query(id.encode(errors="backslashreplace").decode())
    shown = 0

    def show(verdict: str, texts: dict[str, Callable[[], str]]) -> None:
        nonlocal shown
        say(f"\n{verdict}" if 0 < shown <= _SHOWN_WITH_TEXT else verdict, "bold")
        if (shown := shown + 1) <= _SHOWN_WITH_TEXT:
            show_table(list(texts), [[text() for text in texts.values()]])

    try:
        for row, data, number in audit.kept(query):
            verdict = f"{_name(row)} was kept: record {number + 1} of {data.path}."
            show(verdict, {"text": functools.partial(audit.kept_text, data, number)})
        for row in audit.removed(query):
            show(*_removal(audit, row))
        for row in audit.rejected(query):
            show(
                f"{_name(row)} was rejected: {row['reason']}.",
                {"excerpt": functools.partial(str, row["excerpt"])},
            )
    except (OSError, ValueError, StopIteration) as error:
        raise ShardwiseError(
            f"Cannot read {audit.uri}: {error}. `shardwise verify` checks its files."
        ) from None
    if not shown:
        raise InputError(f"{audit.uri} has no record {id!r}. Give an id, or SOURCE:RECORD.")


def _removal(audit: _Audit, row: Row) -> tuple[str, dict[str, Callable[[], str]]]:
    score = "" if row["score"] is None else f", score {row['score']:.3f}"
    verdict = f"{_name(row)} was removed by {row['step']}: {row['reason']}{score}."
    texts: dict[str, Callable[[], str]] = {
        "removed": functools.partial(audit.source_text, row["source"], row["record"])
    }
    if row["twin_source"] is not None:
        twin = {name: row[f"twin_{name}"] for name in ("id", "source", "record")}
        place = _Query(None, [twin["source"]], twin["record"])

        def twin_text() -> str:
            kept = next(audit.kept(place), None)  # A later step may have removed the twin too.
            return audit.kept_text(*kept[1:]) if kept else audit.source_text(twin["source"], twin["record"])

        verdict += f" Its twin is {_name(twin)}."
        texts["twin"] = twin_text
    return verdict, texts


def _name(row: Row) -> str:
    place = f"{row['source']}:{row['record']}"
    return place if row["id"] == place else f"{row['id']} ({place})"
