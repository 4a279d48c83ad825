"""The `merge` stage, which joins sorted runs so that their readers need fewer and longer reads."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...infra import storage
from ...infra.shards import Extent, Job, Span, Stage
from ...infra.sizes import KB, MB
from ..step import RunContext
from .pieces import Piece, PieceWriter, in_key_order
from .runs import SortedRows

_LONG_LOCAL_READ = 128 * KB
_LONG_REMOTE_READ = 4 * MB
# This many reads for each reader and each piece are accepted however short they are.
_FEW_READS = 3
_LEAST_RUNS_JOINED = 8
_STEPS = 1 << 20  # A merge's range of keys is cut into this many steps, of which its shards are made.


def for_readers(rows: SortedRows, name: str, reader_bytes: int, context: RunContext) -> SortedRows:
    """The same rows, merged if need be for readers that each take `reader_bytes` of them at a time.

    Each reader reads from every run, so reads would grow with the square of the data if runs were left as
    they are. A merge joins as many runs as memory has long buffers for, whatever the size of shards.
    The stage is called `name`.
    """
    long_read = _LONG_LOCAL_READ if storage.is_local(context.output.work) else _LONG_REMOTE_READ
    readers, memory = -(-rows.size // max(1, reader_bytes)), context.budget.array_bytes
    while True:
        runs = rows.runs()
        reads = readers * len(runs)
        if reads <= _FEW_READS * (readers + len(rows.pieces)) or rows.size >= reads * long_read:
            return rows
        groups = _groups(rows.dtype, runs, long_read, memory)
        extents = [Extent(group.content_key(), "sorted runs", _STEPS, group.size, group) for group in groups]
        stage = Stage(name, extents, _merge, list[Piece], batch_bytes=memory, smallest_shard=4 * memory)
        rows = SortedRows.of(rows.dtype, context.run(stage))


def write_in_order(job: Job, file: str, batches: Iterable[np.ndarray]) -> list[Piece]:
    """Write one piece from batches that are sorted and follow each other."""
    with job.create(file) as sink:
        writer = PieceWriter(sink, file)
        for rows in batches:
            writer.write(rows)
        return writer.finish()


def _groups(
    dtype: np.dtype, runs: Sequence[Sequence[Piece]], long_read: int, memory: int
) -> Iterator[SortedRows]:
    """Divide the runs into groups, so that a task has the memory for one long read from each of its runs."""
    buffer = min(long_read, max(SortedRows(dtype, run).size for run in runs))
    count = -(-len(runs) // max(_LEAST_RUNS_JOINED, memory // buffer))
    for first in range(count):
        yield SortedRows(dtype, [piece for run in runs[first::count] for piece in run])


def _merge(job: Job) -> list[list[Piece]]:
    def batches(span: Span) -> Iterator[np.ndarray]:
        rows: SortedRows = span.extent.payload
        least, beyond = min(p.least for p in rows.pieces), max(p.greatest for p in rows.pieces) + 1
        start, stop = (least + (beyond - least) * step // _STEPS for step in (span.start, span.stop))
        for batch in rows.unsorted_batches(start, stop, job.batch_bytes, whole_keys=False):
            yield in_key_order(batch)
            job.progress(batch.nbytes)

    return [write_in_order(job, f"rows-{n}", batches(span)) for n, span in enumerate(job.spans)]
