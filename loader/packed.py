"""Whole records packed into rows of one length, for fine-tuning."""

import logging
import math
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..infra import storage
from ..infra.errors import InputError
from ..infra.sizes import counted
from .dataset import Dataset, by_file, explaining_missing_files, whole_number
from .packing import pack
from .tokens import Tokens

_NO_LOSS = -100
# A block holds tokens for just under this many rows. With fewer, more of it would be padding. With more,
# a row at a random place would take longer to find.
_BLOCK_ROWS = 256
# A block takes records from this many parts of the data. From one, it might get only records of one length,
# which leave gaps. Each part costs its own reads. There must be fewer parts than a block has rows.
_PARTS = 4

_log = logging.getLogger(__name__)


class _Block(NamedTuple):
    """Records that are packed together. `rows` has, for each row, the indices of its records."""

    number: int
    starts: np.ndarray  # Where each record starts among the ids of all records.
    stops: np.ndarray  # Where it ends or is cut.
    rows: list[list[int]]


class Packed(Dataset[dict[str, np.ndarray]]):
    """Item i is a row of whole records: `input_ids`, `labels` and `position_ids`, each of `length`.

    Each record is in exactly one row. A longer one is cut to `length`, and counted in `truncated`.
    Pass a model no `attention_mask` and `use_cache=False`, or the records of a row attend to each other.

    The records are divided into a few equal parts, and packed within blocks that take the same range of each
    part. Opening packs every block to count its rows, but keeps only where each block starts. Reading a row
    packs its block again.
    """

    def __init__(self, tokens: Tokens, length: int = 2048) -> None:
        if not isinstance(tokens, Tokens):
            raise TypeError(f"Packed takes Tokens(out), not a {type(tokens).__name__}")
        self.tokenizer, self.truncated = tokens.tokenizer, 0
        self._tokens, self._length = tokens, whole_number("length", length, 1)
        self._last_block: _Block | None = None
        self._part_length = math.ceil(len(tokens) / _PARTS)
        # For each block: its number of rows, its number of records in a part, and its ids in each part.
        # The zeros in front make the running totals below say where each block starts.
        counts = array("q", [0] * (2 + _PARTS))
        with explaining_missing_files():
            for sizes in self._blocks():
                self.truncated += int(np.count_nonzero(sizes > self._length))
                counts.extend([len(self._pack(sizes[sizes > 0])), sizes.shape[1], *sizes.sum(1).tolist()])
        # Each `_first_` array has an item for the start of each block, and one for the end of the last.
        totals = np.reshape(counts, (-1, 2 + _PARTS)).T.cumsum(1)
        self._first_rows, self._first_places, ids_in_parts = totals[0], totals[1], totals[2:].T
        part_starts = ids_in_parts[-1].cumsum() - ids_in_parts[-1]
        self._first_ids = ids_in_parts + part_starts  # It has a column for each part.
        if self._first_ids[-1, -1] != tokens._id_count():
            raise self._damaged()
        if self.truncated:
            _log.warning(
                f"Packed cut {self.truncated:,} of {counted(len(tokens), 'record')} to {length:,} tokens. "
                "Their ends, which may hold all of an answer, are not trained on. A larger length keeps them."
            )

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def _sizes(self, start: int, stop: int) -> np.ndarray:
        """The sizes of records `start` to `stop` of each part, as a matrix. Past the end, they are 0."""
        sizes = np.zeros((_PARTS, stop - start), np.int64)
        for part in range(_PARTS):
            first = part * self._part_length
            found = self._tokens._sizes(first + start, min(first + stop, len(self._tokens)))
            if (found < 1).any():
                raise self._damaged()
            sizes[part, : len(found)] = found
        return sizes

    def _blocks(self) -> Iterator[np.ndarray]:
        """The `_sizes` of each block. Where a block ends does not depend on where files do."""
        capacity = _BLOCK_ROWS * self._length - self._length // 2
        at_once = 1 << 11 if storage.is_local(self._tokens._out) else 1 << 16  # A remote read is a request.
        waiting = np.empty((_PARTS, 0), np.int64)
        for start in range(0, self._part_length, at_once):
            waiting = np.hstack([waiting, self._sizes(start, min(start + at_once, self._part_length))])
            ends = np.minimum(waiting, self._length).sum(0).cumsum()
            while ends[-1] > capacity:
                count = int(np.searchsorted(ends, capacity, "right"))
                yield waiting[:, :count]
                waiting, ends = waiting[:, count:], ends[count:] - ends[count - 1]
        if waiting.size:
            yield waiting

    def _pack(self, sizes: np.ndarray) -> list[list[int]]:
        return pack(np.minimum(sizes, self._length), self._length)

    def _block(self, number: int) -> _Block:
        if (block := self._last_block) is None or block.number != number:
            sizes = self._sizes(*self._first_places[number : number + 2].tolist())
            starts = self._first_ids[number, :, None] + sizes.cumsum(1) - sizes
            starts, sizes = starts[sizes > 0], sizes[sizes > 0]
            stops = starts + np.minimum(sizes, self._length)
            block = self._last_block = _Block(number, starts, stops, self._pack(sizes))
        return block

    def _read(self, indices: np.ndarray) -> list[dict[str, np.ndarray]]:
        items = []
        for number, places in by_file(self._first_rows, indices):
            block = self._block(number)
            rows = [sorted(block.rows[place]) for place in places.tolist()]
            records = np.sort(np.concatenate(rows))
            ranges = block.starts[records], block.stops[records]
            ids, masks = self._tokens._read_id_ranges(*ranges), self._tokens._read_mask_ranges(*ranges)
            for row in rows:
                items.append(self._row([(ids[n], masks[n]) for n in np.searchsorted(records, row).tolist()]))
        return items

    def _row(self, records: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, np.ndarray]:
        # The padding counts as one more record, with no loss. Attention kernels then see one short
        # sequence, where positions that were all 0 would make a sequence of each token.
        gap = self._length - sum(len(ids) for ids, _ in records)
        records = [*records, (np.full(gap, self.tokenizer.eos_id, np.int64), np.zeros(gap, bool))]
        input_ids, mask = map(np.concatenate, zip(*records, strict=True))
        position_ids = np.concatenate([np.arange(len(ids), dtype=np.int64) for ids, _ in records])
        # A record's first token would be predicted from the record before it.
        labels = np.where(mask & (position_ids > 0), input_ids, _NO_LOSS)
        return {"input_ids": input_ids, "labels": labels, "position_ids": position_ids}

    def _damaged(self) -> InputError:
        return InputError(
            f"The .idx files of {self._tokens._out} do not match its .bin files. See `shardwise verify`."
        )
