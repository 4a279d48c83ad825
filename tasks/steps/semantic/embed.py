"""The `embed` stage: a vector for each record that earlier steps kept."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ....infra.errors import InputError
from ....infra.packed import Packed
from ....infra.shards import Job, Json, Span, SpanResult, Stage, cache_key
from ....infra.sizes import MB
from ....infra.storage.arrays import Column, Rows
from ...read.sources import unpack_spans
from ...records.encoded import example_of, hash_attachments
from ...records.example import Part
from ...records.record import Record
from ...scan.corpus import Corpus
from ...step import RunContext
from .model import INSTALL, Model
from .search import VECTORS, row_type

# Raise this when the same text and model would give another vector.
_VERSION = 1
_BATCH_BYTES = 2 * MB
_RECORDS_AT_ONCE = 4096


@dataclass
class Embedded:
    first_row: int
    width: int
    unread: int = 0  # Texts that gave no vector.


def embed(corpus: Corpus, model: Model, windows: int, part: Part, context: RunContext) -> tuple[Column, Json]:
    """The vectors of all records, and what they depend on beside the corpus."""
    embedding: list[Json] = [_VERSION, model.revision, windows, part]
    keys = Packed(cache_key(key, *embedding) for key in corpus.source_keys())
    # A megabyte takes a minute on a CPU and a moment on a GPU. On either, a dead worker loses little.
    largest = min(max(int(corpus.sizes.sum()) // 256, MB), 64 * MB)
    stage = Stage(
        "semantic-embed",
        corpus.record_extents(keys),
        functools.partial(_embed, corpus, model, windows, part),
        Embedded,
        _BATCH_BYTES,
        largest_shard=largest,
        needs=functools.partial(unpack_spans, largest_shard=largest),
        keep_after_publish=True,
        prefers_gpu=True,
    )
    results = context.run(stage)
    if unread := sum(result.value.unread for result in results):
        context.warn(
            f"semantic left {unread:,} of the texts alone, which are empty or in a script that "
            f"{model.name} cannot read; see --set semantic.model"
        )
    return Column(row_type(results[0].value.width), _joined(results)), embedding


def _joined(results: Iterable[SpanResult[Embedded]]) -> list[Rows]:
    """Small sources share a file, and those that follow each other in it are one part."""
    parts: list[Rows] = []
    for result in results:
        part = Rows(result.uri(VECTORS), result.value.first_row, result.span.stop - result.span.start)
        if parts and (last := parts[-1]).uri == part.uri and last.first + last.count == part.first:
            parts[-1] = replace(last, count=last.count + part.count)
        else:
            parts.append(part)
    return parts


def _embed(corpus: Corpus, model: Model, windows: int, part: Part, job: Job) -> list[Embedded]:
    try:
        from .encoder import encoder_of
    except ImportError as error:  # For example, `tokenizers` may be too new for transformers.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"The semantic step cannot load its libraries: {cause} {INSTALL}") from None

    encoder, values = encoder_of(model, job.device), []
    share, row = job.batch_bytes / _BATCH_BYTES, row_type(encoder.width)
    at_once = max(1, int(_RECORDS_AT_ONCE * share))
    with job.create(VECTORS) as sink:
        for span in job.spans:
            values.append(value := Embedded(sink.size // row.itemsize, encoder.width))
            first = int(corpus.bounds[corpus.source_index(span)])
            for start in range(first + span.start, first + span.stop, at_once):
                stop = min(start + at_once, first + span.stop)
                vectors = np.zeros(stop - start, row)
                for records in corpus.read(job, corpus.kept(start, stop), only_text=True):
                    found = encoder.encode([_text_of(r, part) for r in records], windows, share, job.progress)
                    _separate_attachments(found, records, part)
                    vectors[[record.index - start for record in records]] = found
                    value.unread += int(np.sum(~found.any(axis=1)))
                sink.write(vectors)
                job.progress(Span(span.extent, start, stop).size)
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
