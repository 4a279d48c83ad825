"""Records and tokens by split, source and language, added up from a census of each data file."""

import array
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from ...infra import storage
from ...infra.errors import ShardwiseError
from ...infra.formats.tables.values import holds_others, is_json
from ...infra.output import offsets
from ...infra.output.card_file import CARD
from ...infra.output.manifest import SPLITS, FileEntry, Manifest, Totals
from ...infra.shards import Extent, SpanResult
from ...infra.sizes import MB
from ...tasks.card import census as censuses
from ...tasks.card.census import OTHER, UNKNOWN, Census, DataFile, Sums
from ...tasks.card.columns import Columns
from ...tasks.scan.corpus import Corpus
from ...tasks.step import RecordStep
from ...tasks.write.parts import Written, stored_name
from ..engine.loop import ShardLoop
from ..run import Run

# A run that only compares records never parses most of them. Above this size, the card does not either.
_ALWAYS_READ = 100 * MB
_MOST_LANGUAGES = 200


def take_census(
    run: Run,
    loop: ShardLoop,
    corpus: Corpus,
    written: Sequence[SpanResult[Written]],
    manifest: Manifest,
    built: Mapping[str, str],
    schema: pa.Schema | None,
) -> Sequence[SpanResult[bytes]]:
    """Count each data file. If that is not needed or fails, return nothing, so that publishing goes on."""
    fields = None if schema is None else _columns_to_read(schema)
    only_compares = not (
        manifest.splits or any(isinstance(step, RecordStep) or step.adds() for step in run.plan.steps)
    )
    reads_lines = schema is None and not (only_compares and corpus.sizes.sum() > _ALWAYS_READ)
    if not (manifest.tokenizer or fields or reads_lines):
        return []
    runs = _runs(written) if manifest.tokenizer else {}
    beside = {kind: manifest.beside_data(kind) for kind in (offsets.SUFFIX, "idx", "mask")}

    def extent(n: int, data: FileEntry) -> Extent:
        entries = {"data": data} | {kind: listed[n] for kind, listed in beside.items() if listed}
        places = {kind: (built[e.path], storage.join(run.output.uri, e.path)) for kind, e in entries.items()}
        file = DataFile(data.records, manifest.output_format, places, fields, runs.get(data.path, ()))
        checksums = [data.path, *(entry.checksum for entry in entries.values())]
        return censuses.census_extent(data.path, data.size, checksums, file)

    try:
        return loop.run(censuses.census_stage(list(itertools.starmap(extent, enumerate(manifest.data)))))
    except ShardwiseError as error:
        run.observer.warn(f"{CARD} has no column types, languages or token counts: {error}")
        return []


def _columns_to_read(schema: pa.Schema) -> list[str]:
    """Parquet states its own types, so only the languages and the columns of JSON text are read."""
    return [
        field.name
        for field in schema
        if field.name in censuses.LANGUAGE_FIELDS or (is_json(field) and not holds_others(field))
    ]


def _runs(written: Iterable[SpanResult[Written]]) -> Mapping[str, Sequence[int]]:
    """For each data file, how many records it got from each span."""
    runs: dict[str, array.array[int]] = defaultdict(lambda: array.array("I"))
    for result in written:
        for split, kept in result.value.kept():
            runs[result.files[stored_name("data", split)].published or ""].append(kept)
    return runs


class CensusTotals:
    """Adds up the censuses, of which it unpacks only one for each split at a time.

    An output without splits counts as one that has only `train`.
    """

    def __init__(self, manifest: Manifest, results: Sequence[SpanResult[bytes]]) -> None:
        self._manifest, self._results = manifest, results
        self._has_tokens = bool(results and manifest.tokenizer)
        self._has_masks = bool(results and manifest.beside_data("mask"))
        self._runs = {split: self._runs_of(split) for split in SPLITS}
        self._languages: dict[str, dict[str, Sums]] = {split: {} for split in SPLITS}
        self.columns = Columns() if results else None
        for split in SPLITS:
            for census in self._censuses(split):
                censuses.add_languages(self._languages[split], census.languages)
                if self.columns:
                    self.columns.merge(census.columns)

    def by_split(self) -> dict[str, Totals]:
        records = self._manifest.splits or {SPLITS[0]: self._manifest.counts.kept}
        return {
            split: self._totals([count, *_sum(self._languages[split].values())[1:]])
            for split, count in records.items()
        }

    def by_language(self) -> dict[str, dict[str, Totals]]:
        """The totals of each language by split, the commonest first. Empty if no record has a language."""
        overall: dict[str, Sums] = {}
        for languages in self._languages.values():
            censuses.add_languages(overall, languages)
        names = sorted(overall.keys() - {OTHER, UNKNOWN}, key=lambda name: (-overall[name][0], name))
        found: dict[str, dict[str, list[Sums]]] = {name: {} for name in names[:_MOST_LANGUAGES]}
        found |= {OTHER: {}, UNKNOWN: {}}
        for split, languages in self._languages.items():
            for name, sums in languages.items():
                found.get(name, found[OTHER]).setdefault(split, []).append(sums)
        return {
            name: {split: self._totals(_sum(parts)) for split, parts in splits.items()}
            for name, splits in found.items()
            if splits and names
        }

    def of_next_source(self, spans: Iterable[Written]) -> dict[str, Totals]:
        """The totals of one source by split. Call this for every source, in order.

        The result is empty if there are neither tokens nor splits, since it would only repeat the source's
        counts.
        """
        if not (self._has_tokens or self._manifest.splits):
            return {}
        found: dict[str, list[Sums]] = defaultdict(list)
        for name, kept in (portion for span in spans for portion in span.kept()):
            split = name or SPLITS[0]
            found[split].append(next(self._runs[split]) if self._has_tokens else [kept, 0, 0])
        return {split: self._totals(_sum(found[split])) for split in SPLITS if split in found}

    def _censuses(self, split: str) -> Iterator[Census]:
        for entry, result in zip(self._manifest.data, self._results, strict=False):
            if (entry.split or SPLITS[0]) == split:
                yield Census.load(result.value)

    def _runs_of(self, split: str) -> Iterator[Sums]:
        for census in self._censuses(split):
            yield from census.runs

    def _totals(self, sums: Sums) -> Totals:
        records, tokens, with_loss = sums
        return Totals(
            records=records,
            tokens=tokens if self._has_tokens else None,
            loss_tokens=with_loss if self._has_masks else None,
        )


def _sum(parts: Iterable[Sums]) -> Sums:
    return [sum(column) for column in zip((0, 0, 0), *parts, strict=True)]
