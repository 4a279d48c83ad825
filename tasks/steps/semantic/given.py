"""The `semantic-vectors` stage: store an array of vectors that the caller of `curate_table` gives."""

import functools
from typing import Any

import numpy as np
import xxhash

from ....infra.by_reference import ByReference
from ....infra.errors import InputError
from ....infra.shards import Job, Json
from ....infra.storage.arrays import Column
from ...models.stage import model_stage, record_ranges, stored_rows
from ...scan.corpus import Corpus
from ...step import RunContext
from .embed import Embedded
from .search import VECTORS, row_type, unit_rows


def as_matrix(vectors: Any) -> np.ndarray:
    expected = "semantic.vectors must be an array of numbers with a row for each row of the table"
    try:
        matrix = np.asarray(vectors)
        if matrix.dtype == object:  # A frame's column holds an array in each cell.
            matrix = np.array(matrix.tolist())
    except (TypeError, ValueError, RuntimeError) as error:  # torch raises the last for a tensor in a graph.
        raise InputError(f"{expected}: {error}") from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiu" or not matrix.shape[1]:
        raise InputError(
            f"{expected}, but it has the shape {matrix.shape} and the type {matrix.dtype}. "
            "To use a column of the table, name it in semantic.embedding_field."
        )
    return np.ascontiguousarray(matrix)


def store_vectors(
    corpus: Corpus, matrix: ByReference[np.ndarray], context: RunContext
) -> tuple[Column, Json]:
    """The array's rows as the vectors of all records, and what they depend on beside the corpus."""
    rows, width = matrix.value.shape
    if corpus.references:
        raise InputError(
            "semantic.vectors has no vectors for the references. Put the vectors into a column of the table "
            "and of the references, and name that in semantic.embedding_field."
        )
    if rows != len(corpus):
        raise InputError(
            f"semantic.vectors has {rows:,} rows, but the table has {len(corpus):,}. "
            "Give a vector for every row, including those that other steps remove."
        )
    embedding: list[Json] = [xxhash.xxh3_128_hexdigest(matrix.value.data), matrix.value.dtype.str]
    work = functools.partial(_store, corpus, matrix)
    stage = model_stage("semantic-vectors", corpus, embedding, work, Embedded, is_transformer=False)
    results = context.run(stage)
    if unusable := sum(result.value.unread for result in results):
        context.warn(
            f"semantic left {unusable:,} of the rows alone, whose vectors are zero or hold NaN or infinity"
        )
    return stored_rows(results, VECTORS, row_type(width)), embedding


def _store(corpus: Corpus, matrix: ByReference[np.ndarray], job: Job) -> list[Embedded]:
    (span,), width = job.spans, matrix.value.shape[1]
    value = Embedded(0, width)
    with job.create(VECTORS) as sink:
        for start, stop in record_ranges(corpus, job, span):
            vectors, kept = np.zeros(stop - start, row_type(width)), corpus.kept(start, stop)
            vectors[kept - start] = unit_rows(matrix.value[kept].astype(np.float64))
            value.unread += int(np.sum(~vectors[kept - start].any(axis=1)))
            sink.write(vectors)
    return [value]
