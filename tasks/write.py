"""The `write` stage: copy the kept records out of their sources, and account for all the others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..infra import audit
from ..infra.formats.options import OutputFormat
from ..infra.formats.ranges import Reader
from ..infra.formats.shapes import Shape
from ..infra.shards import Extent, Facts, Job, Piece, Stage, cache_key
from .corpus import Corpus, Fate
from .match.files import Duplicates
from .parts import Parts
from .sources import Readers, Source, unpack_stage

# About what a record costs in this stage's tables, beside its own bytes.
_BYTES_PER_RECORD = 100


def common_schema(scanned: Sequence[Piece]) -> pa.Schema:
    shape = Shape()
    for piece in scanned:
        shape.merge(Shape.load(piece.facts["shape"]))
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
    return Stage("write", extents, work, batch_bytes=4 << 20, needs=unpack_stage, lasting=True, fused=True)


@dataclass(frozen=True)
class _Write:
    corpus: Corpus
    duplicates: Sequence[Duplicates]
    format: OutputFormat
    schema: pa.Schema | None

    def __call__(self, job: Job) -> list[Facts]:
        readers, facts = Readers(job.given), []
        position = {source.uri: n for n, source in enumerate(self.corpus.sources)}
        at_once = max(1, job.batch_bytes // _BYTES_PER_RECORD)
        opening = job.spans[0]
        with Parts(
            job, position[opening.extent.subject.uri], opening.start, self.format, self.schema
        ) as parts:
            for span in job.spans:
                source: Source = span.extent.subject
                first, counts = int(self.corpus.bounds[position[source.uri]]), Counter[str]()
                with source.unchanged():
                    reader = readers.open(source)
                    for start in range(first + span.start, first + span.stop, at_once):
                        stop = min(start + at_once, first + span.stop)
                        counts.update(self._write(start, stop, reader, parts, job))
                facts.append(dict(counts))
        return facts

    def _write(self, start: int, stop: int, reader: Reader, parts: Parts, job: Job) -> Counter[str]:
        """Write some of one source's records, and count them as kept, rejected, or removed by each step."""
        records, rows = np.arange(start, stop), self.corpus.records.read(start, stop)
        places = self.corpus.identify(records, rows)
        kept = rows["fate"] == Fate.ALIVE
        counts = Counter[str]()

        def noted(fate: Fate) -> list[Facts]:
            which = np.flatnonzero(rows["fate"] == fate)
            notes = self.corpus.notes(records[which], rows[which])
            return [place | note for place, note in zip(places.take(which).to_pylist(), notes, strict=True)]

        if rejected := noted(Fate.REJECTED):
            parts.write("rejected", audit.rejected_lines(rejected), len(rejected))
            counts["rejected"] = len(rejected)

        filtered = noted(Fate.REMOVED)
        counts.update(row["step"] for row in filtered)
        removed = [pa.Table.from_pylist(filtered, audit.REMOVED)]
        for duplicates in self.duplicates:
            if len(found := duplicates.between(start, stop)):
                kept[found["record"] - start] = False
                counts[duplicates.step.name] = len(found)
                removed.append(self._evidence(duplicates, found, places.take(found["record"] - start)))
        if len(table := pa.concat_tables(removed)):
            parts.write("removed", table.sort_by("record"), len(table))

        if count := int(kept.sum()):
            counts["kept"] = count
            parts.write("index", places.filter(kept), count)
            for chunk in self.corpus.fetch(reader, records[kept], rows[kept], job.batch_bytes):
                parts.write("data", chunk, count)
                count = 0  # chunks do not say how many records they hold, so the first stands for all
                job.progress(len(chunk) if isinstance(chunk, bytes) else chunk.nbytes)
        job.progress(0)
        return counts

    def _evidence(self, duplicates: Duplicates, found: np.ndarray, places: pa.Table) -> pa.Table:
        twins, which = np.unique(found["twin"], return_inverse=True)
        twin_places = self.corpus.identify(twins, self.corpus.records.take(twins)).take(which)
        step = [pa.repeat(text, len(found)) for text in (duplicates.step.name, duplicates.step.reason)]
        scores = pa.array(found["score"].astype(np.float64))
        return pa.Table.from_arrays(
            [*places.columns, *step, scores, *twin_places.columns], schema=audit.REMOVED
        )
