"""The `embed` stage: a vector for each record that earlier steps kept."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....infra.shards import Job, Json
from ....infra.storage.arrays import Column
from ...models.finding import Model
from ...models.loading import importing
from ...models.stage import batch_share, model_stage, record_ranges, rows_for, stored_rows
from ...records.encoded import example_of, hash_attachments
from ...records.example import Part
from ...records.record import Record
from ...scan import signature_list
from ...scan.corpus import Corpus
from ...step import RunContext
from .search import VECTORS, row_type

# Raise this when the same text and model would give another vector.
_VERSION = 1


@dataclass
class Embedded:
    first_row: int
    width: int
    unread: int = 0  # Texts that gave no vector.


def embed(corpus: Corpus, model: Model, windows: int, part: Part, context: RunContext) -> tuple[Column, Json]:
    """The vectors of all records, and what they depend on beside the corpus."""
    embedding: list[Json] = [_VERSION, model.revision, windows, part]
    work = functools.partial(
        _embed, corpus, model, windows, part, signature_list.rows_key(VECTORS, embedding)
    )
    results = context.run(model_stage("semantic-embed", corpus, embedding, work, Embedded))
    if unread := sum(result.value.unread for result in results):
        context.warn(
            f"semantic left {unread:,} of the texts alone, which are empty or in a script that "
            f"{model.name} cannot read; see --set semantic.model"
        )
    return stored_rows(results, VECTORS, row_type(results[0].value.width)), embedding


def _embed(corpus: Corpus, model: Model, windows: int, part: Part, key: str, job: Job) -> list[Embedded]:
    with importing("semantic"):
        from .encoder import encoder_of

    encoder, values = encoder_of(model, job.device), []
    share, row = batch_share(job), row_type(encoder.width)

    def encode(texts: Sequence[str]) -> np.ndarray:
        return encoder.encode(texts, windows, share, job.progress)

    with job.create(VECTORS) as sink:
        for span in job.spans:
            value = Embedded(first_row=sink.size // row.itemsize, width=encoder.width)
            values.append(value)
            first = corpus.bounds.item(corpus.source_index(span))
            for start, stop in record_ranges(corpus, job, span):
                vectors, kept = np.zeros(stop - start, row), corpus.kept(start, stop)
                in_source = range(start - first, stop - first)
                # An output that serves as a reference may have its vectors already.
                stored = signature_list.stored_rows(job, span.extent.payload, key, row, in_source)
                if stored is None:
                    for records in corpus.read(job, kept, only_text=True):
                        texts = [_text_of(record, part) for record in records]
                        found = rows_for(texts, encode, key, job)
                        _separate_attachments(found, records, part)
                        vectors[[record.index - start for record in records]] = found
                else:
                    vectors[kept - start] = stored[kept - start]
                value.unread += int(np.sum(~vectors[kept - start].any(axis=1)))
                sink.write(vectors)
    return values


def _text_of(record: Record, part: Part) -> str:
    example = example_of(record.content)
    return example.words(part) if example and part != "all" else record.text


def _separate_attachments(vectors: np.ndarray, records: list[Record], part: Part) -> None:
    """The model sees no attachment, so the same words about two pictures would be duplicates.

    Each vector's values are shuffled and their signs flipped in a way that its attachments decide. That keeps
    the cosine of two examples with the same attachments, and takes any other to about zero.
    """
    for vector, record in zip(vectors, records, strict=True):
        if seed := hash_attachments(record.content.example, part):
            random = np.random.default_rng(seed)
            vector[:] = random.permutation(vector) * random.choice([-1, 1], len(vector))
