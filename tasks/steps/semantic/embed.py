"""The `embed` stage: a vector for each record that earlier steps kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ....infra.errors import InputError
from ....infra.formats.json import codec as json_codec
from ....infra.formats.ranges import Reader
from ....infra.formats.tables import values as columns
from ....infra.shards import Extent, Facts, Job, Span, SpanResult, Stage, cache_key
from ....infra.sizes import MB
from ....infra.storage.arrays import Column, Rows
from ...match.files import Duplicates, not_removed_mask
from ...read.sources import Readers, Source, unpack_stage
from ...records.texts import Text, find_fields
from ...scan.corpus import Corpus, Fate
from .model import INSTALL, Model
from .vectors import VECTORS, row_type

# Raise this when the same text and model would give another vector.
VERSION = 1
_BATCH_BYTES = 2 * MB
_RECORDS_AT_ONCE = 4096


@dataclass(frozen=True)
class Embed:
    corpus: Corpus
    earlier: Sequence[Duplicates]
    model: Model
    windows: int
    text_fields: Sequence[str]

    @property
    def identity(self) -> object:
        return VERSION, self.model.revision, self.windows

    def __call__(self, job: Job) -> list[Facts]:
        try:
            from .encoder import encoder_of
        except ImportError as error:  # such as transformers beside a `tokenizers` that is too new for it
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"The semantic step cannot load its libraries: {cause} {INSTALL}") from None

        encoder, readers = encoder_of(self.model, job.device), Readers(job.given)
        share, width, facts = job.batch_bytes / _BATCH_BYTES, encoder.width, []
        at_once = max(1, int(_RECORDS_AT_ONCE * share))
        firsts = dict(
            zip((source.uri for source in self.corpus.sources), self.corpus.bounds.tolist(), strict=False)
        )
        with job.create(VECTORS) as sink:
            for span in job.spans:
                source: Source = span.extent.payload
                first_row, unread = sink.size // row_type(width).itemsize, 0
                with source.unchanged():
                    reader, first = readers.open(source), firsts[source.uri]
                    for start in range(first + span.start, first + span.stop, at_once):
                        stop = min(start + at_once, first + span.stop)
                        vectors = np.zeros(stop - start, row_type(width))
                        for places, texts in self._texts(source, reader, start, stop, job.batch_bytes):
                            vectors[places] = encoder.encode(texts, self.windows, share, job.progress)
                            unread += int(np.sum(~vectors[places].any(axis=1)))
                        sink.write(vectors)
                        job.progress(Span(span.extent, start, stop).size)
                facts.append({"first_row": first_row, "width": width, "unread": unread})
        return facts

    def _texts(
        self, source: Source, reader: Reader, start: int, stop: int, batch_bytes: int
    ) -> Iterator[tuple[np.ndarray, list[str]]]:
        """Batches of the texts that are still kept, with their places counted from `start`."""
        rows = self.corpus.records.read(start, stop)
        places = np.flatnonzero((rows["fate"] == Fate.ALIVE) & not_removed_mask(self.earlier, start, stop))
        chunks = self.corpus.fetch(reader, start + places, rows[places], batch_bytes) if len(places) else ()
        for chunk in chunks:
            if isinstance(chunk, bytes):
                records = [json_codec.decode(line) for line in chunk.split(b"\n")[:-1]]
            else:
                wanted = source.fields.columns if source.fields else chunk.schema.names
                fields = enumerate(chunk.schema)
                records = columns.rows(
                    chunk.select(
                        [n for n, field in fields if field.name in wanted or columns.holds_others(field)]
                    )
                )
            found = (
                (source.fields or find_fields(source.uri, [record], self.text_fields)).extract(record)
                for record in records
            )
            yield places[: len(records)], [text.body if isinstance(text, Text) else "" for text in found]
            places = places[len(records) :]


def source_keys(corpus: Corpus, earlier: Sequence[Duplicates], identity: object) -> list[str]:
    """Names each source's vectors, and which of them take part, whatever sources come after it."""
    return [
        cache_key(key, [duplicates.digest(n) for duplicates in earlier], identity)
        for n, key in enumerate(corpus.source_keys)
    ]


def embed_stage(embed: Embed, keys: Sequence[str]) -> Stage:
    corpus = embed.corpus
    extents = [
        Extent(key, f"{source.uri}, records", int(records), source.size, source)
        for key, source, records in zip(keys, corpus.sources, np.diff(corpus.bounds), strict=True)
    ]
    # A megabyte is a minute on a CPU and a moment on a GPU, so a death costs a small share of either.
    largest = min(max(sum(extent.size for extent in extents) // 256, MB), 64 * MB)
    return Stage(
        "semantic-embed",
        extents,
        embed,
        _BATCH_BYTES,
        largest,
        needs=unpack_stage,
        keep_after_publish=True,
        prefers_gpu=True,
    )


def embedded(pieces: Sequence[SpanResult]) -> Column:
    parts = [
        Rows(piece.uri(VECTORS), piece.facts["first_row"], piece.span.stop - piece.span.start)
        for piece in pieces
    ]
    return Column(row_type(pieces[0].facts["width"]), parts)
