"""The `write` stage: copy the kept records out of their sources, and account for all the others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...infra.formats.options import OutputFormat
from ...infra.formats.ranges import Reader
from ...infra.formats.tables import values as columns
from ...infra.formats.tables.inferred_schema import InferredSchema
from ...infra.output import audit
from ...infra.shards import Extent, Facts, Job, SpanResult, Stage, cache_key
from ...infra.storage.arrays import groups
from ..match.files import Duplicates
from ..read.sources import Readers, Source, unpack_stage
from ..scan.corpus import Corpus, Fate
from .parts import Parts

# About what a record costs in this stage's tables, beside its own bytes.
_BYTES_PER_RECORD = 100


def common_schema(scanned: Sequence[SpanResult]) -> pa.Schema:
    shape = InferredSchema()
    for piece in scanned:
        shape.merge(InferredSchema.load(piece.facts["shape"]))
    return shape.schema()


def write_stage(
    corpus: Corpus, duplicates: Sequence[Duplicates], format: OutputFormat, schema: pa.Schema | None
) -> Stage:
    settings = cache_key(format, schema and schema.serialize().to_pybytes())
    extents = [
        Extent(
            cache_key(corpus.source_keys[n], n, settings, [step.digest(n) for step in duplicates]),
            f"{source.uri}, records",
            int(corpus.bounds[n + 1] - corpus.bounds[n]),
            source.size,
            source,
        )
        for n, source in enumerate(corpus.sources)
    ]
    work = _Write(corpus, duplicates, format, schema)
    return Stage(
        "write",
        extents,
        work,
        batch_bytes=4 << 20,
        needs=unpack_stage,
        keep_after_publish=True,
        reuse_whole_shard_only=True,
    )


@dataclass(frozen=True)
class _Write:
    corpus: Corpus
    duplicates: Sequence[Duplicates]
    format: OutputFormat
    schema: pa.Schema | None

    def __call__(self, job: Job) -> list[Facts]:
        corpus, readers = self.corpus, Readers(job.given)
        position = {source.uri: n for n, source in enumerate(corpus.sources)}
        sources = [position[span.extent.payload.uri] for span in job.spans]
        counts = {n: Counter[str]() for n in sources}
        # The spans adjoin, so small sources share the work on the tables.
        first = int(corpus.bounds[sources[0]]) + job.spans[0].start
        end = int(corpus.bounds[sources[-1]]) + job.spans[-1].stop
        at_once = max(1, job.batch_bytes // _BYTES_PER_RECORD)
        with Parts(job, sources[0], job.spans[0].start, self.format, self.schema) as parts:
            for start in range(first, end, at_once):
                records = np.arange(start, min(start + at_once, end))
                rows = corpus.records.read(start, start + len(records))
                fates = self._account(records, rows, parts)
                for n, part in groups(corpus.source_of(records)):
                    counts[n].update(fates[part].tolist())
                    kept = part.start + np.flatnonzero(fates[part] == "kept")
                    with (source := corpus.sources[n]).unchanged():
                        if len(kept):
                            self._copy(source, readers.open(source), records[kept], rows[kept], parts, job)
                    job.progress(0)
        return [dict(counts[n]) for n in sources]

    def _account(self, records: np.ndarray, rows: np.ndarray, parts: Parts) -> np.ndarray:
        """Write the audit of a run of records. Returns their fates: kept, rejected, or a step's name."""
        start, places = int(records[0]), self.corpus.identify(records, rows)
        fates = np.empty(len(records), object)
        fates.fill("kept")

        def noted(fate: Fate) -> tuple[np.ndarray, list[Facts]]:
            which = np.flatnonzero(rows["fate"] == fate)
            notes = self.corpus.notes(records[which], rows[which])
            return which, [a | b for a, b in zip(places.take(which).to_pylist(), notes, strict=True)]

        which, rejected = noted(Fate.REJECTED)
        fates[which] = "rejected"
        if rejected:
            parts.write("rejected", audit.rejected_lines(rejected), len(rejected))

        which, filtered = noted(Fate.REMOVED)
        fates[which] = [row["step"] for row in filtered]
        removed, order = [pa.Table.from_pylist(filtered, audit.REMOVED)], [which]
        for duplicates in self.duplicates:
            if len(found := duplicates.between(start, start + len(records))):
                order.append(which := found["record"] - start)
                fates[which] = duplicates.step.name
                removed.append(self._evidence(duplicates, found, places.take(which)))
        if len(table := pa.concat_tables(removed)):
            parts.write("removed", table.take(np.argsort(np.concatenate(order))), len(table))

        if len(kept := places.filter(fates == "kept")):
            parts.write("index", kept, len(kept))
        return fates

    def _copy(
        self, source: Source, reader: Reader, records: np.ndarray, rows: np.ndarray, parts: Parts, job: Job
    ) -> None:
        count = len(records)
        for chunk in self.corpus.fetch(reader, records, rows, job.batch_bytes):
            if source.fields and not isinstance(chunk, bytes):
                chunk = columns.binary_as_text(chunk, source.fields.columns, self.schema)
            parts.write("data", chunk, count)
            count = 0  # chunks do not say how many records they hold, so the first stands for all
            job.progress(len(chunk) if isinstance(chunk, bytes) else chunk.nbytes)

    def _evidence(self, duplicates: Duplicates, found: np.ndarray, places: pa.Table) -> pa.Table:
        twins, which = np.unique(found["twin"], return_inverse=True)
        twin_places = self.corpus.identify(twins, self.corpus.records.take(twins)).take(which)
        step = [pa.repeat(text, len(found)) for text in (duplicates.step.name, duplicates.step.reason)]
        scores = pa.array(found["score"].astype(np.float64))
        return pa.Table.from_arrays(
            [*places.columns, *step, scores, *twin_places.columns], schema=audit.REMOVED
        )
