"""`shardwise why`: what became of a record. The verdict needs only the published files."""

import contextlib
import itertools
from collections.abc import Iterator

from ...infra import storage
from ...infra.errors import InputError, ShardwiseError
from ...infra.formats.lookup import record_at
from ...infra.formats.options import ReadOptions
from ...infra.formats.registry import PAGE_FIELD
from ...infra.output import takedowns
from ...infra.output.folder import is_data_file
from ...infra.output.manifest import published_manifest
from ...infra.output.moves import unchanged_source
from ...infra.output.writers import read_records
from ...infra.sizes import counted
from ...tasks.records.texts import TextFields, find_fields
from ...tasks.report.comparing import Runs
from ...tasks.report.edits import Changes, find_changes, has_edits_to_show
from ...tasks.report.shown_text import ShownText, text_to_show
from ...tasks.step import REWRITTEN, converter, page_formats, raw_input, wants_examples
from ..audit import Audit, Query, Row, audit_name, name_of_row, place_of_row, url_hash
from .terminal import say, show_table

_SHOWN_CHARACTERS = 600
_SHOWN_WITH_TEXT = 20
_SHOWN_CUTS = 10
_AROUND_EDIT = 25
_GONE = "its source has changed or gone since the run"
_WITHHELD = "(not shown, because of a takedown)"


class _Audit(Audit):
    """An audit that also reads the texts of records, from the data files and from their sources."""

    def __init__(self, location: str) -> None:
        super().__init__(uri := storage.absolute(location), published_manifest(uri))
        self._takedowns = None
        if self.taken_down:
            from ...tasks.takedown.matching import Takedowns  # This is slow to import.

            self._takedowns = Takedowns(self.taken_down)

    def named(self, name: str) -> Iterator[Row]:
        """The records with this id or place, and then the other published ones with this URL."""
        yield from self.find(query := self.query(name))
        urls = [url] if (url := url_hash(name)) else []
        yield from (row for _, row in self.with_urls(urls) if not query.matches_row(row))

    def taken_down_as(self, name: str) -> list[Row]:
        """The records of earlier takedowns that had this name. They may have left the audit since."""
        query, url = self.query(name), url_hash(name)
        rows = (
            ({"id": r.id, "source": r.source, "record": r.record, "step": takedowns.STEP}, r.url)
            for r in self.taken_down
        )
        return [row for row, its_url in rows if query.matches_row(row) or (url and its_url == url)]

    def texts(self, row: Row) -> dict[str, str]:
        """What to show of a record, by heading. What the run masked in a source is masked again."""
        if row["fate"] == "kept":
            return {"text": _brief(self._kept_text(row))}
        if row["fate"] == "rejected":
            return {"excerpt": str(row["excerpt"])}
        if row["twin_source"] is None:
            return {"removed": self._source_text(*place_of_row(row))}
        twin = Query(places={place_of_row(row, "twin_")})
        if self._takedowns and any(found["step"] == takedowns.STEP for found in self.removed(twin)):
            return {"removed": _WITHHELD, "twin": _WITHHELD}
        kept = next(self.kept(twin), None)  # A later step may have removed the twin too.
        return {
            "removed": self._source_text(*place_of_row(row)),
            "twin": _brief(self._kept_text(kept)) if kept else self._source_text(*place_of_row(row, "twin_")),
        }

    def changes(self, row: Row) -> Changes | None:
        """How a kept record's text differs from its source's. None if that has changed or gone."""
        tallies = {entry.name: entry.tally for entry in self.manifest.steps}
        if not any(has_edits_to_show(step, tallies[step.name]) for step in self.steps):
            return Changes([], [])
        if (original := self._original(row["source"], row["record"])) is None:
            return None
        is_rewritten = any(REWRITTEN in tally for tally in tallies.values())
        final, fields = str(self._kept_text(row)), self.manifest.recipe["text_field"]
        return find_changes(original, fields, final, self.steps, is_rewritten)

    def _kept_text(self, row: Row) -> ShownText:
        records = read_records(storage.join(self.uri, row["path"]))
        fields = step.converted_fields(None) if (step := converter(self.steps)) else None
        return self._text(next(itertools.islice(records, row["index"], None)), fields)

    def _source_text(self, source: str, record: int) -> str:
        original = self._original(source, record)
        if original is None:
            return f"(not shown: {_GONE})"
        return _WITHHELD if self._is_taken_down(original) else _brief(self._text(original))

    def _original(self, source: str, record: int) -> Row | None:
        entries = itertools.chain(self.manifest.sources, self.manifest.references)
        entry = next((entry for entry in entries if audit_name(entry.name) == source), None)
        if entry is None or (file := unchanged_source(entry, self.move)) is None:
            return None
        options = ReadOptions.model_validate(self.manifest.recipe["read"])
        if entry in self.manifest.references and is_data_file(file.uri):
            options = ReadOptions()  # The run's read options do not apply to another output.
        text_field = self.manifest.recipe["text_field"]
        return record_at(file, options, record, text_field, page_formats(self.steps))

    def _text(self, record: Row, fields: TextFields | None = None) -> ShownText:
        return text_to_show(record, fields or self.manifest.recipe["text_field"], self.steps)

    def _is_taken_down(self, record: Row) -> bool:
        """Whether a record is a copy of a takedown. A filter may have removed it before that was checked."""
        if not self._takedowns:
            return False
        wanted, raw = self.manifest.recipe["text_field"], raw_input(self.steps)
        readings = [TextFields((name,), raw=name) for name in (raw.field, PAGE_FIELD)] if raw else []
        with contextlib.suppress(InputError):
            readings.append(find_fields("", [record], wanted, wants_examples(self.steps)))
        return any(self._takedowns.forbids_showing(record, fields, self.steps) for fields in readings)


def show_why(location: str, id: str) -> None:
    audit, shown = _Audit(location), 0
    try:
        rows = audit.named(id)
        first = list(itertools.islice(rows, 1))
        for row in itertools.chain(first, rows) if first else audit.taken_down_as(id):
            follows_text = 0 < shown <= _SHOWN_WITH_TEXT
            say(f"\n{_verdict(row)}" if follows_text else _verdict(row), "bold")
            shown += 1
            if shown <= _SHOWN_WITH_TEXT and row.get("step") != takedowns.STEP:
                show_table([audit.texts(row)])
                # The edits would show the lines of a cut that a takedown has emptied.
                if row["fate"] == "kept" and all(cut["text"] for cut in audit.cuts(row)):
                    _show_changes(audit.changes(row))
                _show_cuts(audit.cuts(row))
    except (OSError, ValueError, StopIteration) as error:
        advice = "`shardwise verify` checks its files."
        raise ShardwiseError(f"Cannot read {audit.uri}: {error}. {advice}") from None
    if not shown:
        raise InputError(f"{audit.uri} has no record {id!r}. Give an id, SOURCE:RECORD or a URL.")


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
        say(f"{cut['step']} cut {lines} as a {cut['reason']}, first seen in {name_of_row(cut, 'twin_')}.")
        show_table([{"cut": _shortened(cut["text"]) or _WITHHELD}])
    if more := sum(1 for _ in cuts):
        say(f"The files in cuts/ have {counted(more, 'more cut')} of this record.")


def _brief(text: ShownText) -> str:
    return text.shortened(_SHOWN_CHARACTERS) if len(text.parts) > 1 else _shortened(str(text))


def _shortened(text: str) -> str:
    more = len(text) - _SHOWN_CHARACTERS
    return text[:_SHOWN_CHARACTERS] + (f"... ({more:,} more characters)" if more > 0 else "")


def _verdict(row: Row) -> str:
    if row.get("step") == takedowns.STEP:
        return (
            f"{name_of_row(row)} was taken down, by `shardwise remove` or as a copy. Its text is not shown."
        )
    if row["fate"] == "kept":
        return f"{name_of_row(row)} was kept: record {row['index'] + 1} of {row['path']}."
    if row["fate"] == "rejected":
        return f"{name_of_row(row)} was rejected: {row['reason']}."
    score = "" if row["score"] is None else f", score {_number(row['score'])}"
    twin = "" if row["twin_source"] is None else f" Its twin is {name_of_row(row, 'twin_')}."
    return f"{name_of_row(row)} was removed by {row['step']}: {row['reason']}{score}.{twin}"


def _number(score: float) -> str:
    if float(score).is_integer():  # Some scores are counts, such as a text's length.
        return f"{score:,.0f}"
    return f"{score:.2g}" if 0 < abs(score) < 0.01 else f"{score:.3f}"
