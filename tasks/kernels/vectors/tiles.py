"""Cosine similarity of unit vectors, a tile at a time, on a CPU or a GPU.

A tile is a block of the similarity matrix. It is screened in half precision where the hardware has it, with a
margin for the worst rounding error. Pairs that pass are computed again in float32, so precision never changes
the result. Memory: a copy of each argument, and `_BYTES_PER_CELL` for each cell of one tile.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

# The worst case, when every pair is similar: the screened and the exact score, a running count, and masks.
_BYTES_PER_CELL = 20
_CPU_CELLS = 1 << 22  # fits in the last-level cache
_GPU_CELLS = 1 << 28
# On a CPU, torch compiles and keeps a half-precision kernel for each shape, so sizes are rounded up to this.
_SIZE_STEP = 128
# In float32 a vector's cosine with itself can fall this far short of 1.
_ROUNDING = 2e-6


@dataclass(frozen=True)
class Tiling:
    device: str
    rows: int
    columns: int
    precision: torch.dtype

    @classmethod
    def of(cls, device: str, share: float = 1) -> "Tiling":
        """The tile size that suits a device. Pass a `share` below 1 after running out of memory."""
        if device == "cpu":
            cells, precision = _CPU_CELLS, torch.bfloat16 if _has_bfloat16() else torch.float32
        else:
            # A memory pool may hold unused memory that the device does not report as free, hence the minimum.
            affordable = max(_CPU_CELLS, free_memory(device) // (2 * _BYTES_PER_CELL))
            cells, precision = min(_GPU_CELLS, affordable), torch.float16
        cells = max(4, int(cells * min(share, 1)))
        rows = 1 << (cells.bit_length() - 3) // 2
        return cls(device, rows, cells // rows // rows * rows, precision)

    def load(self, vectors: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.require(vectors, requirements=("C", "W"))).to(self.device)

    def coarse(self, vectors: torch.Tensor) -> torch.Tensor:
        """A copy in the precision used for screening, padded with rows of zeros to fill its last tile."""
        copy = vectors.new_empty((self.padded(len(vectors)), vectors.shape[1]), dtype=self.precision)
        copy[: len(vectors)], copy[len(vectors) :] = vectors, 0
        return copy

    def padded(self, count: int) -> int:
        return count + -count % min(_SIZE_STEP, self.rows)


def free_memory(device: str) -> int:
    """A GPU's free memory, including what torch has reserved but is not using."""
    free, _ = torch.cuda.mem_get_info(device)
    try:
        return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    except RuntimeError:  # another allocator, such as RMM's, keeps no statistics
        return free


def earliest_similar(
    queries: np.ndarray,
    keys: np.ndarray,
    before: np.ndarray,
    wanted: np.ndarray,
    threshold: float,
    tiling: Tiling,
    tick: Callable[[], None] = lambda: None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each query `n`, the first `wanted[n]` of `keys[:before[n]]` with a cosine of `threshold` or more.

    Returns the query, key and cosine of each pair. One query's pairs come in the order of their keys.
    """
    found = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32))]
    search = _TileSearch(queries, keys, before.clip(0, len(keys)), wanted, threshold, tiling)
    # With few keys, much of a tall tile would lie beyond `before` and be wasted.
    rows = tiling.rows // 2 if len(keys) < 8 * tiling.rows and tiling.rows > _SIZE_STEP else tiling.rows
    for first in range(0, len(queries), rows):
        found += search.rows(first, min(first + rows, len(queries)))
        tick()
    query, key, cosine = map(np.concatenate, zip(*found, strict=True))
    return query, key, cosine


class _TileSearch:
    def __init__(
        self,
        queries: np.ndarray,
        keys: np.ndarray,
        before: np.ndarray,
        wanted: np.ndarray,
        threshold: float,
        tiling: Tiling,
    ) -> None:
        self._tiling, self._before, self._wanted = tiling, before, wanted.astype(np.int64)
        self._threshold = min(threshold, 1 - _ROUNDING)
        # Half an epsilon each covers rounding both factors, the product and the floor; the sum gets the rest.
        floor = self._threshold - 3 * torch.finfo(tiling.precision).eps - 10 * _ROUNDING
        # Scores are compared as integers: positive floats sort like their bits, and integer `amax` is faster.
        self._bits = torch.int32 if tiling.precision == torch.float32 else torch.int16
        bits = int(torch.tensor(floor, dtype=tiling.precision).view(self._bits))
        self._floor = bits if floor > 0 else torch.iinfo(self._bits).min
        self._keys = tiling.load(keys)
        self._coarse_keys = tiling.coarse(self._keys)
        self._queries = self._keys if queries is keys else tiling.load(queries)
        self._coarse_queries = self._coarse_keys if queries is keys else tiling.coarse(self._queries)
        cells = min(tiling.rows, len(self._coarse_queries)) * min(tiling.columns, len(self._coarse_keys))
        self._tile = self._coarse_keys.new_empty(cells)

    def rows(self, first: int, last: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        tiling, wanted = self._tiling, self._wanted[first:last]
        queries = self._coarse_queries[first : first + tiling.padded(last - first)]
        before = self._before[first:last]
        limits, least, end = tiling.load(before)[:, None], int(before.min()), int(before.max())
        for start in range(0, end, tiling.columns):
            if not wanted.any():
                break
            stop = min(start + tiling.columns, end)
            keys = self._coarse_keys[start : start + tiling.padded(stop - start)]
            tile = self._tile[: len(queries) * len(keys)].view(len(queries), len(keys))
            scores = torch.mm(queries, keys.T, out=tile).view(self._bits)[: last - first, : stop - start]
            if (edge := max(least, start)) < stop:
                beyond = torch.arange(edge, stop, device=tiling.device) >= limits
                scores[:, edge - start :].masked_fill_(beyond, -1)
            near = np.flatnonzero((scores.amax(1) >= self._floor).cpu().numpy() & (wanted > 0))
            if len(near):
                yield self._recheck(scores[tiling.load(near)], first + near, start)

    def _recheck(
        self, scores: torch.Tensor, rows: np.ndarray, start: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        load = self._tiling.load
        columns = start + (scores.amax(0) >= self._floor).nonzero()[:, 0]
        exact = self._queries[load(rows)] @ self._keys[columns].T
        similar = (exact >= self._threshold) & (columns < load(self._before[rows])[:, None])
        similar &= similar.cumsum(1, dtype=torch.int32) <= load(self._wanted[rows])[:, None]
        row, column = similar.nonzero().T
        self._wanted[rows] -= similar.sum(1).cpu().numpy()
        cosines = exact[row, column].clamp(max=1)
        return rows[row.cpu().numpy()], columns[column].cpu().numpy(), cosines.cpu().numpy()


def _has_bfloat16() -> bool:
    """Without these instructions, bfloat16 is slower than float32."""
    if capabilities := getattr(torch.cpu, "get_capabilities", None):
        return bool(capabilities().get("avx512_bf16"))
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
