"""The `write` stage: copy the kept records out of their sources, and account for all the others."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...infra import storage
from ...infra.formats.json.turn_lists import as_object
from ...infra.formats.options import OutputFormat
from ...infra.formats.ranges import Reader
from ...infra.formats.tables import values as columns
from ...infra.output import audit
from ...infra.output.folder import Place, place_of
from ...infra.output.manifest import Manifest
from ...infra.output.writers import Chunk, as_lines, records_in
from ...infra.packed import Mapped
from ...infra.shards import Extent, Job, Span, Stage, cache_key
from ...infra.storage.arrays import groups
from ..read.sources import Readers, Source, unpack_spans
from ..scan.corpus import Corpus
from ..scan.cuts import texts_of
from ..scan.decisions import NO_TWIN, Decisions
from ..scan.fetching import fetch
from ..scan.results import Fate
from ..scan.signature_list import NUMBER
from ..step import RunContext
from .parts import NUMBERS, Parts, Written
from .splitting import by_split, select
from .twins import Twins, name_twins

# About what a record costs in this stage's tables, beside its own bytes.
_BYTES_PER_RECORD = 100
_BATCH_BYTES = 4 << 20
_COPIED_BYTES = 1 << 20  # This many bytes of lines stay in the processor's cache until they are written.


def write_stage(
    corpus: Corpus,
    format: OutputFormat | None,
    schema: pa.Schema | None,
    published: Manifest | None,
    context: RunContext,
) -> Stage[Written]:
    """Without a format, it writes only the audit, for a caller who has the records already."""
    settings = cache_key(format, None if schema is None else schema.serialize().hex().decode())
    # Inputs are numbered without the references, so that a new reference renames no file.
    numbers = np.arange(len(corpus.sources), dtype="<i4") - corpus.references
    of_all = corpus.record_extents(corpus.source_keys().derived(settings, [numbers]))
    of_inputs = Mapped(of_all.__getitem__, range(corpus.references, len(of_all)))
    extents = Mapped(lambda e: replace(e, in_one_piece=e.payload.is_streamed), of_inputs)

    def with_named_twins(gaps: Sequence[Span]) -> _Write:
        records, size = corpus.records_of(gaps), sum(gap.size for gap in gaps)
        batches = size // context.budget.shard_bytes(size) + len(records) * _BYTES_PER_RECORD // _BATCH_BYTES
        return _Write(corpus, format, schema, name_twins(corpus, records, batches, context))

    return Stage(
        "write",
        extents,
        _Write(corpus, format, schema, Twins(corpus)),
        Written,
        batch_bytes=_BATCH_BYTES,
        needs=unpack_spans,
        prepare=with_named_twins,
        preferred_shards=_published_shards(extents, published) if published else (),
        keep_after_publish=True,
        reuse_whole_shard_only=True,
    )


def _published_shards(extents: Sequence[Extent], manifest: Manifest) -> Iterator[list[Span]]:
    """The shards that made the published files. Using them again keeps those files if the cache is lost."""
    before = ((s.name, s.fingerprint, s.counts.read) for s in manifest.sources if not s.damaged)
    now = ((extent.payload.file.name, extent.payload.file.fingerprint, extent.length) for extent in extents)
    # This many sources, from the first on, are the same as when the files were published.
    same = next((n for n, (a, b) in enumerate(itertools.zip_longest(before, now)) if a != b), len(extents))
    files = (*manifest.data, *manifest.removed, *manifest.rejected, *manifest.cuts)
    starts = sorted({at for entry in files if (at := place_of(entry.path)[:2])[0] < same})
    for (first, start), (last, stop) in itertools.pairwise([*starts, (same, 0)]):
        end = last + 1 if stop else last  # The next shard may begin inside the source `last`.
        spans = (
            Span(extent, start if n == first else 0, stop if n == last else extent.length)
            for n, extent in enumerate(extents[first:end], first)
        )
        yield [span for span in spans if span.start < span.stop]


@dataclass(frozen=True)
class _Write:
    corpus: Corpus
    format: OutputFormat | None
    schema: pa.Schema | None
    twins: Twins

    def __call__(self, job: Job) -> list[Written]:
        corpus, readers = self.corpus, Readers.of(job)
        sources = list(map(corpus.source_index, job.spans))
        counts = {n: Counter[str]() for n in sources}
        in_splits: dict[int, Counter[str]] = defaultdict(Counter)
        # The spans adjoin, so one batch of the audit's tables can cover many small sources.
        shard = corpus.records_of(job.spans)
        at_once = max(1, job.batch_bytes // _BYTES_PER_RECORD)
        referenced: dict[int, Counter[str]] = defaultdict(Counter)
        place = Place(sources[0] - corpus.references, job.spans[0].start)
        with Parts(job, place, self.format, self.schema) as parts:
            for start in shard[::at_once]:
                records = np.arange(start, min(start + at_once, shard.stop))
                rows = corpus.rows.read(start, start + len(records))
                splits = corpus.splits(start, start + len(records))
                places = corpus.identify(records, rows)
                fates = self._write_audit(records, rows, places, splits, parts)
                self._write_cuts(start, places, parts, job)
                _write_numbers(records - shard.start, fates == "kept", splits, parts)
                for n, step, count in self._referenced(records):
                    referenced[n][step] += count
                for n, part in groups(corpus.source_of(records)):
                    counts[n].update(fates[part].tolist())
                    kept = part.start + np.flatnonzero(fates[part] == "kept")
                    if len(kept) and self.format:
                        with (source := corpus.sources[n]).unchanged():
                            chunks = self._fetch(source, readers.open(source), records[kept], rows[kept], job)
                            if splits is None:
                                _write_data(chunks, len(kept), parts)
                            else:
                                in_splits[n] += _write_splits(chunks, splits[kept], parts)
                    job.progress(0)
        return [Written(counts[n], in_splits.get(n, {}), referenced.get(n, {})) for n in sources]

    def _referenced(self, records: np.ndarray) -> Iterator[tuple[int, str, int]]:
        """Yield a source, a step, and how many of these records it removed as duplicates of a reference."""
        corpus = self.corpus
        if not corpus.first_input:
            return
        for decisions in corpus.decisions:
            found = decisions.removals(records[0], records[-1] + 1)
            found = found[(found["twin"] != NO_TWIN) & (found["twin"] < corpus.first_input)]
            for n, part in groups(corpus.source_of(found["record"])):
                yield n, decisions.step, part.stop - part.start

    def _write_audit(
        self, records: np.ndarray, rows: np.ndarray, places: pa.Table, splits: np.ndarray | None, parts: Parts
    ) -> np.ndarray:
        """Write the audit of consecutive records. Returns each one's fate: "kept", "rejected" or a step."""
        start, fates = int(records[0]), np.empty(len(records), object)
        fates.fill("kept")

        def with_notes(fate: Fate) -> tuple[np.ndarray, list[dict[str, Any]]]:
            which = np.flatnonzero(rows["fate"] == fate)
            notes = self.corpus.notes(records[which], rows[which])
            return which, [a | b for a, b in zip(places.take(which).to_pylist(), notes, strict=True)]

        which, rejected = with_notes(Fate.REJECTED)
        fates[which] = "rejected"
        if rejected:
            parts.write("rejected", audit.rejected_lines(rejected), len(rejected))

        which, filtered = with_notes(Fate.REMOVED)
        fates[which] = [row["step"] for row in filtered]
        removed, order = [pa.Table.from_pylist(filtered, audit.REMOVED)], [which]
        for decisions in self.corpus.decisions:
            if len(found := decisions.removals(start, start + len(records))):
                which = found["record"] - start
                order.append(which)
                fates[which] = decisions.step
                removed.append(self._removal_rows(decisions, found, places.take(which)))
        if len(table := pa.concat_tables(removed)):
            parts.write("removed", table.take(np.argsort(np.concatenate(order))), len(table))

        kept = np.flatnonzero(fates == "kept")
        for split, mask in by_split(None if splits is None else splits[kept], len(kept)):
            parts.write("index", places.take(kept[mask]), int(mask.sum()), split)
        return fates

    def _write_cuts(self, start: int, places: pa.Table, parts: Parts, job: Job) -> None:
        """Write the cuts in the records from `start` on, which have a row each in `places`."""
        corpus, records = self.corpus, np.arange(start, start + len(places))
        for is_archived, part in groups(corpus.must_stay(records)):
            if not is_archived:
                self._write_new_cuts(start + part.start, places[part], parts, job)
                continue
            numbers = places["record"].to_numpy()[part]
            for n, own in groups(corpus.source_of(records[part])):
                first = start + part.start - corpus.bounds.item(n)
                archived, in_source = corpus.sources[n].archived, range(first + own.start, first + own.stop)
                assert archived
                for cuts in archived.archive.cuts_of(in_source, range(numbers[own][0], numbers[own][-1] + 1)):
                    parts.write("cuts", pa.Table.from_batches([cuts]), len(cuts))

    def _write_new_cuts(self, start: int, places: pa.Table, parts: Parts, job: Job) -> None:
        for decisions in self.corpus.decisions:
            if not (cuts := decisions.cuts):
                continue
            for rows, file in cuts.batches(start, start + len(places), job.batch_bytes):
                arrays = [
                    *places.take(rows["record"] - start).columns,
                    pa.repeat(decisions.step, len(rows)),
                    pa.array(cuts.reasons).take(rows["reason"].copy()),
                    rows["first_line"].copy(),
                    rows["last_line"].copy(),
                    texts_of(rows, file),
                    *self.twins.places(rows).columns,
                ]
                parts.write("cuts", pa.Table.from_arrays(arrays, schema=audit.CUTS), len(rows))
                job.progress(0)

    def _fetch(
        self, source: Source, reader: Reader, records: np.ndarray, rows: np.ndarray, job: Job
    ) -> Iterator[Chunk]:
        def converted(chunk: Chunk) -> Chunk:
            if source.fields and not isinstance(chunk, bytes):
                chunk = columns.binary_as_text(chunk, source.fields.columns, self.schema)
            elif source.converted and isinstance(chunk, bytes):  # A bare list of turns may need no edit.
                chunk = b"\n".join(map(as_object, chunk.split(b"\n")))
            # Rows become lines before they are edited, since only a line can lack a field that was deleted.
            return chunk if self.format == "parquet" else as_lines(chunk)

        # Larger chunks mean fewer requests to a server, and Parquet's row groups depend on their size.
        is_copy = storage.is_local(source.uri) and not source.format.tabular and self.format != "parquet"
        chunks = fetch(
            source, reader, rows, min(job.batch_bytes, _COPIED_BYTES) if is_copy else job.batch_bytes
        )
        for chunk in self.corpus.with_edits(map(converted, chunks), records, rows):
            yield chunk
            job.progress(len(chunk) if isinstance(chunk, bytes) else chunk.nbytes)

    def _removal_rows(self, decisions: Decisions, found: np.ndarray, places: pa.Table) -> pa.Table:
        twin_places = self.twins.places(found)
        step = [pa.repeat(text, len(found)) for text in (decisions.step, decisions.reason)]
        scores = pa.array(found["score"].astype(np.float64), mask=np.isnan(found["score"]))
        return pa.Table.from_arrays(
            [*places.columns, *step, scores, *twin_places.columns], schema=audit.REMOVED
        )


def _write_numbers(numbers: np.ndarray, is_kept: np.ndarray, splits: np.ndarray | None, parts: Parts) -> None:
    kept = numbers[is_kept].astype(NUMBER)
    for split, mask in by_split(None if splits is None else splits[is_kept], len(kept)):
        parts.write(NUMBERS, kept[mask], int(mask.sum()), split)


def _write_data(chunks: Iterable[Chunk], count: int, parts: Parts) -> None:
    for chunk in chunks:
        parts.write("data", chunk, count)
        count = 0  # Chunks do not say how many records they hold, so the first is counted for all.


def _write_splits(chunks: Iterable[Chunk], splits: np.ndarray, parts: Parts) -> Counter[str]:
    """Returns how many records each split got."""
    counts, first = Counter[str](), 0
    for chunk in chunks:
        last = first + records_in(chunk)
        for split, mask in by_split(splits[first:last], last - first):
            count = int(mask.sum())
            parts.write("data", select(chunk, mask), count, split)
            counts[str(split)] += count
        first = last
    return counts
