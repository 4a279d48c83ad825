"""A stage in which a model gives a row of numbers for each record. Its results are cached by source."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from ...infra.packed import Packed
from ...infra.shards import Job, Json, Span, SpanResult, Stage, T, cache_key
from ...infra.sizes import MB
from ...infra.storage.arrays import Column, Rows
from ..read.sources import unpack_spans
from ..scan.corpus import Corpus

_BATCH_BYTES = 2 * MB
_RECORDS_AT_ONCE = 4096
_LARGEST_SHARD = 64 * MB


def model_stage(
    name: str,
    corpus: Corpus,
    settings: Sequence[Json],
    work: Callable[[Job], Sequence[T]],
    value_type: type[T],
    is_transformer: bool = True,
) -> Stage[T]:
    """`settings` is what the rows depend on beside the records. Each value must have a `first_row`."""
    keys = Packed(cache_key(key, *settings) for key in corpus.source_keys())
    largest = _LARGEST_SHARD
    if is_transformer:
        # A megabyte takes a minute on a CPU and a moment on a GPU. On either, a dead worker loses little.
        largest = min(max(int(corpus.sizes.sum()) // 256, MB), largest)
    return Stage(
        name,
        corpus.record_extents(keys),
        work,
        value_type,
        _BATCH_BYTES,
        largest_shard=largest,
        needs=functools.partial(unpack_spans, largest_shard=largest),
        keep_after_publish=True,
        prefers_gpu=is_transformer,
    )


def batch_share(job: Job) -> float:
    """The part of a full batch to take at once. The loop halves it whenever a shard runs out of memory."""
    return job.batch_bytes / _BATCH_BYTES


def record_ranges(corpus: Corpus, job: Job, span: Span) -> Iterator[tuple[int, int]]:
    """The start and the stop of each group of the span's records whose rows are to be held at once."""
    first = int(corpus.bounds[corpus.source_index(span)])
    at_once = max(1, int(_RECORDS_AT_ONCE * batch_share(job)))
    for start in range(first + span.start, first + span.stop, at_once):
        stop = min(start + at_once, first + span.stop)
        yield start, stop
        job.progress(Span(span.extent, start, stop).size)


def rows_for(
    texts: Sequence[str], model: Callable[[Sequence[str]], np.ndarray], key: str, job: Job
) -> np.ndarray:
    """Run the model on the texts that are not in `job.model_rows` yet. `key` names it and its settings."""
    if (known := job.model_rows) is None:
        return model(texts)
    keys = [xxh3_128_digest((key + text).encode(errors="surrogatepass")) for text in texts]
    if new := [n for n, text_key in enumerate(keys) if text_key not in known]:
        known.update(zip((keys[n] for n in new), model([texts[n] for n in new]), strict=True))
    return np.array([known[text_key] for text_key in keys])


def stored_rows(results: Iterable[SpanResult[Any]], file: str, dtype: np.dtype) -> Column:
    """The rows that a model stage stored, as one column. Spans that are adjacent in a file are one part."""
    parts: list[Rows] = []
    for result in results:
        part = Rows(result.uri(file), result.value.first_row, result.span.stop - result.span.start)
        if parts and (last := parts[-1]).uri == part.uri and last.first + last.count == part.first:
            parts[-1] = replace(last, count=last.count + part.count)
        else:
            parts.append(part)
    return Column(dtype, parts)
