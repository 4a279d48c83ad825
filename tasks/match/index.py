"""The index: the sorted keys of the records that were kept, in which later runs look their new keys up.

Only the first SLOTS kept records of a key are ever compared with a later record, so only they need be in it.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...infra import storage
from ...infra.shards import Extent, Job, SpanResult, Stage
from ...infra.sizes import KB, MB
from ...infra.storage.arrays import groups
from ..kernels.dedup.matching import rows_with_keys
from ..scan.layers import Layer, StoredLayers, results_of
from ..sort.merging import write_in_order
from ..sort.pieces import BLOCK_BYTES, Piece, block_keys, block_rows, count_below, in_key_order, read_rows
from ..sort.runs import SortedRows
from ..step import RunContext
from .keep_first import KeepFirst
from .links import ENTRY
from .match import KEY_RANGES, SLOTS, Pass, keys_in

Select = Callable[[np.ndarray], np.ndarray]  # Takes sorted entries, and returns those that the index needs.

_MOST_LAYERS = 8  # Each one is searched for every new key, so layers are joined when there are this many.
_LOOKUP_SPEED = 16  # Searching a byte of the index is this many times quicker than grouping one.
# For a disk and for S3: the largest gap that is read rather than skipped, and the largest read.
_LOCAL_READS = 16 * KB, MB
_REMOTE_READS = MB, 8 * MB


@dataclass(frozen=True)
class Indexed:
    pieces: list[Piece]
    records: tuple[int, int]  # The start and the stop of the records whose keys the whole stage holds.


def keys_of_index(layers: Iterable[Layer]) -> SortedRows:
    return SortedRows.of(ENTRY, results_of(layers), lambda indexed: indexed.pieces)


def with_fewer_layers(
    layers: list[Layer], match: Pass, stored: StoredLayers, select: Select, context: RunContext
) -> list[Layer]:
    """Join the latest layers into one, if there are too many.

    The join starts at the oldest layer that is no larger than all later ones together. A key's layer thus at
    least doubles when it is rewritten, so each key is rewritten only a few times.
    """
    if len(layers) < _MOST_LAYERS:
        return layers
    for first, layer in enumerate(layers):
        records = range(layer.records.start, layers[-1].records.stop)
        if 2 * len(layer.records) <= len(records):
            joining = replace(match, records=records, key=stored.key(records))
            joined = context.run(index_stage(joining, keys_of_index(layers[first:]), select))
            return [*layers[:first], Layer(records, joined)]
    return layers


def index_stage(
    match: Pass, keys: SortedRows, select: Select, settled: Sequence[SpanResult[Any]] = ()
) -> Stage[Indexed]:
    """Make one run of these keys, without those of the records that `settled` removed."""
    # Each shard loads a bit for each record, which must stay a small part of its work.
    smallest = max(4 * match.batch_bytes, len(match.records) // 4)
    return Stage(
        f"{match.name}-index",
        [Extent(match.key, "keys", KEY_RANGES, max(1, keys.size))],
        functools.partial(_index, match.records, keys, select, settled[-1:]),
        Indexed,
        match.batch_bytes,
        smallest_shard=smallest,
        keep_after_publish=True,
    )


def _index(
    records: range, keys: SortedRows, select: Select, settled: Sequence[SpanResult[Any]], job: Job
) -> list[Indexed]:
    (span,), rule = job.spans, KeepFirst(records, settled)

    def batches() -> Iterator[np.ndarray]:
        for entries in keys.unsorted_batches(*keys_in(span), job.batch_bytes, whole_keys=False):
            kept = entries.compress(~rule.was_removed(entries["record"])) if settled else entries
            yield select(in_key_order(kept))
            job.progress(entries.nbytes)

    return [Indexed(write_in_order(job, "keys", batches()), (records.start, records.stop))]


def first_members(entries: np.ndarray) -> np.ndarray:
    """Keep only the first SLOTS records of each key. The entries are sorted by key, and may be reordered."""
    keys = entries["key"]
    if not len(excess := SLOTS + np.flatnonzero(keys[SLOTS:] == keys[:-SLOTS])):
        return entries
    # A key's entries come in any order, so those of a key that has too many are first sorted by record.
    in_large = np.zeros(len(entries), bool)
    in_large[excess] = True
    first_excess = excess[np.diff(excess, prepend=-1) > 1]
    in_large[first_excess[:, None] - 1 - np.arange(SLOTS)] = True
    large = entries.compress(in_large)
    entries["record"][in_large] = large["record"][np.lexsort((large["record"], large["key"]))]
    return np.delete(entries, excess)


def lookup_bytes(index: SortedRows, keys: int) -> int:
    """The work of looking up this many keys, as bytes of keys that would take as long to group."""
    return min(index.size, keys * BLOCK_BYTES) // _LOOKUP_SPEED


def look_up(index: SortedRows, keys: np.ndarray, job: Job) -> np.ndarray:
    """The entries of the index that have any of these keys. Only blocks that may hold one are read."""
    found = [np.zeros(0, ENTRY)]
    keys = np.sort(keys) if index.pieces else keys
    for piece in index.pieces:
        wanted = keys[count_below(keys, piece.least) : count_below(keys, piece.greatest + 1)]
        for entries in _blocks_with(piece, wanted):
            found.append(entries.take(rows_with_keys(entries.view(np.uint64).reshape(-1, 2), wanted)))
            job.progress(0)
    return np.concatenate(found)


def _blocks_with(piece: Piece, keys: np.ndarray) -> Iterator[np.ndarray]:
    """Read the blocks of a piece in which any of these ascending keys would lie."""
    if not len(keys):
        return
    # A key's rows may go on over the start of the next block, so both ends of a block's range count.
    bounds = np.append(block_keys(piece, ENTRY), np.uint64(piece.greatest))
    blocks = np.flatnonzero(np.searchsorted(keys, bounds[1:], "right") > np.searchsorted(keys, bounds[:-1]))
    sizes = _LOCAL_READS if storage.is_local(piece.file) else _REMOTE_READS
    gap, longest = (size // BLOCK_BYTES for size in sizes)
    starts_read = (np.diff(blocks, prepend=0) > gap + 1) | (np.diff(blocks // longest, prepend=0) > 0)
    for _, part in groups(np.cumsum(starts_read)):
        first, last = int(blocks[part.start]), int(blocks[part.stop - 1]) + 1
        yield read_rows(piece, ENTRY, first * block_rows(ENTRY), last * block_rows(ENTRY))
