"""The manifest, the history, the card and the report after a takedown, from those before it."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import cast

import yaml

from ...infra import storage
from ...infra.output import run_log, takedowns
from ...infra.output.card_file import read_card
from ...infra.output.folder import Output, place_of
from ...infra.output.manifest import FOLDERS, OF_REFERENCES, SPLITS, Counts, SourceEntry, StepEntry, Totals
from ...infra.output.run_log import LogEntry, SourceChange
from ...infra.packed import Packed
from ...tasks.card.census import OTHER, UNKNOWN
from ..audit import Audit, RecordPlace, Row, audit_name, place_of_row
from ..card.features import Features
from ..card.writing import render_card
from ..history import HistoryWriter
from ..report.sources import SourceSummary
from ..report.writing import render_report
from .rewriting import PartRewriter

_LIMITS = "## Limits of `datasets`"
_NO_EXAMPLES = "Records were taken down after the last run. The next run brings back the examples and charts."


class ManifestUpdate:
    """Derives the new manifest from the old one, by counting the records in `rows` as taken down."""

    def __init__(
        self, audit: Audit, rows: Iterable[Row], files: PartRewriter, languages: Mapping[RecordPlace, str]
    ) -> None:
        self._audit, self._files, self._languages = audit, files, languages
        self._by_source: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            self._by_source[row["source"]].append(row)
        before = audit.manifest
        # The lists with an entry for each file may be very long, so they are left out of the deep copy.
        short = before.model_copy(update={"sources": [], "references": [], "skipped": []})
        self.manifest = short.model_copy(deep=True)
        self.manifest.references, self.manifest.skipped = before.references, before.skipped
        self.manifest.sources = cast(list[SourceEntry], Packed(map(self._source_after, before.sources)))
        self.dropped = sum(row["fate"] == "kept" for row in self._rows())
        self._list_files()
        self._count_steps()
        self._count_totals()

    def add_to_history(self, output: Output, warn: Callable[[str], None]) -> dict[str, str]:
        """Add the takedown's entry, and return where the history's new files were built.

        `run.output` is left as it is, so that the next run still notices a move.
        """
        history, before = HistoryWriter(output, self.manifest, warn), self.manifest.run
        idle, changes = before.idle, list(self._changes())
        fresh = {"bytes_scanned": 0, "splits": 0, "worker_deaths": 0, "seconds": 0, "idle": 0}
        run = self.manifest.run = before.model_copy(update=fresh)
        run.added, run.dropped, run.changed = 0, self.dropped, 0
        entry = LogEntry(
            kind=run_log.TAKEDOWN,
            **run.model_dump(include={"number", "time", "added", "dropped", "changed"}),
            idle_before=idle,
            kept=self.manifest.counts.kept,
            sources={"unchanged": len(changes)},
            taken_down=sum(map(len, self._by_source.values())),
        )
        history.add(entry, changes)
        return history.built

    def stage_pages(self, output: Output) -> None:
        """Stage the report and the card. The report has no examples, which need the sources and the cache."""
        manifest, steps, sources = self.manifest, self._audit.steps, self._summary()
        name, warnings = storage.name_of(output.uri), [_NO_EXAMPLES, *sources.warnings()]
        output.stage_report(render_report(name, manifest, steps, sources, warnings))
        # What the card says of the columns still holds for fewer records.
        old, features = read_card(output.uri), Features()
        with contextlib.suppress(yaml.YAMLError, LookupError, TypeError, StopIteration):
            features.declared = next(yaml.safe_load_all(old))["dataset_info"]["features"]
        limits = "".join(old.partition(f"\n{_LIMITS}")[1:]).lstrip("\n") if manifest.data else ""
        output.stage_card(render_card(manifest, steps, sources, features) + limits)

    def _rows(self) -> Iterator[Row]:
        return (row for rows in self._by_source.values() for row in rows)

    def _source_after(self, entry: SourceEntry) -> SourceEntry:
        if not (rows := self._by_source.get(audit_name(entry.name))):
            return entry
        entry = entry.model_copy(deep=True)
        for row in rows:
            _count_as_removed(entry.counts, row)
            self._subtract(entry.totals, row)
        entry.totals = _non_empty(entry.totals)
        return entry

    def _list_files(self) -> None:
        for folder in FOLDERS:
            entries = [e for e in getattr(self.manifest, folder) if e.path not in self._files.outdated]
            entries += [entry for entry in self._files.new if entry.path.startswith(f"{folder}/")]
            entries.sort(key=lambda entry: (entry.split or "", place_of(entry.path)[:2]))
            setattr(self.manifest, folder, entries)

    def _count_steps(self) -> None:
        steps = {step.name: step for step in self.manifest.steps}
        ours = steps.setdefault(takedowns.STEP, StepEntry(name=takedowns.STEP))
        references = {audit_name(entry.name) for entry in self.manifest.references}
        for row in self._rows():
            ours.removed += 1
            if row["fate"] == "removed":
                steps[row["step"]].removed -= 1
                if row["twin_source"] in references:
                    steps[row["step"]].tally[OF_REFERENCES] -= 1
        self.manifest.steps = list(steps.values())

    def _count_totals(self) -> None:
        manifest, tokenizer = self.manifest, self.manifest.tokenizer
        if not manifest.totals:  # Version 0.1 had none.
            tokens = tokenizer.tokens if tokenizer else None
            manifest.totals = {SPLITS[0]: Totals(records=manifest.counts.kept, tokens=tokens)}
        for row in self._rows():
            _count_as_removed(manifest.counts, row)
            if row["fate"] != "kept":
                continue
            self._subtract(manifest.totals, row)
            language = self._languages[place_of_row(row)]
            self._subtract(manifest.languages.get(language) or manifest.languages.get(OTHER, {}), row)
            if split := place_of(row["path"]).split:
                manifest.splits[split] -= 1
            if tokenizer:
                dropped, with_loss = self._files.tokens[place_of_row(row)]
                tokenizer.tokens -= dropped
                tokenizer.loss_tokens -= with_loss
        left = {name: filled for name, totals in manifest.languages.items() if (filled := _non_empty(totals))}
        manifest.languages = left if left.keys() - {OTHER, UNKNOWN} else {}

    def _subtract(self, by_split: Mapping[str, Totals], row: Row) -> None:
        if row["fate"] == "kept" and (totals := by_split.get(place_of(row["path"]).split or SPLITS[0])):
            tokens, with_loss = self._files.tokens.get(place_of_row(row), (0, 0))
            totals.records -= 1
            if totals.tokens:
                totals.tokens -= tokens
            if totals.loss_tokens:
                totals.loss_tokens -= with_loss

    def _changes(self) -> Iterator[SourceChange]:
        for entry in self.manifest.sources:
            if rows := self._by_source.get(audit_name(entry.name)):
                dropped = sum(row["fate"] == "kept" for row in rows)
                yield SourceChange(
                    uri=entry.uri, state="unchanged", counts=entry.counts, added=0, dropped=dropped, changed=0
                )

    def _summary(self) -> SourceSummary:
        removed: dict[str, Counter[str]] = defaultdict(Counter)
        for entry in self._audit.manifest.removed:
            for table in self._audit.tables(entry, ["source", "step"]):
                counted = table.group_by(["source", "step"], use_threads=False).aggregate([([], "count_all")])
                for row in counted.to_pylist():
                    removed[row["source"]][row["step"]] += row["count_all"]
        for row in self._rows():
            if row["fate"] == "removed":
                removed[row["source"]][row["step"]] -= 1
            removed[row["source"]][takedowns.STEP] += 1
        return SourceSummary(
            (entry, {"rejected": entry.counts.rejected, **removed.get(audit_name(entry.name), {})})
            for entry in self.manifest.sources
        )


def _count_as_removed(counts: Counts, row: Row) -> None:
    setattr(counts, row["fate"], getattr(counts, row["fate"]) - 1)
    counts.removed += 1


def _non_empty(by_split: Mapping[str, Totals]) -> dict[str, Totals]:
    return {split: totals for split, totals in by_split.items() if totals.records}
