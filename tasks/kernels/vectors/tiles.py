"""Cosine similarity of unit vectors, a tile at a time, on a CPU or a GPU.

A tile is a block of the similarity matrix. It is screened in half precision where the hardware has it, with a
margin for the worst rounding error. Pairs that pass are computed again in float32, so precision never changes
the result. Memory: a copy of each argument, and `_BYTES_PER_CELL` for each cell of one tile.
"""

from collections.abc import Callable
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

_Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]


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
) -> _Pairs:
    """For each query `n`, the first `wanted[n]` of `keys[:before[n]]` with a cosine of `threshold` or more.

    Returns the query, key and cosine of each pair. One query's pairs come in the order of their keys.
    """
    before, wanted = before.clip(0, len(keys)), wanted.astype(np.int64)
    threshold, load = min(threshold, 1 - _ROUNDING), tiling.load
    bits, floor = _screening_floor(threshold, tiling.precision)
    exact_keys = load(keys)
    coarse_keys = tiling.coarse(exact_keys)
    exact_queries = exact_keys if queries is keys else load(queries)
    coarse_queries = coarse_keys if queries is keys else tiling.coarse(exact_queries)
    cells = min(tiling.rows, len(coarse_queries)) * min(tiling.columns, len(coarse_keys))
    buffer = coarse_keys.new_empty(cells)

    def recheck(scores: torch.Tensor, rows: np.ndarray, start: int) -> _Pairs:
        columns = start + (scores.amax(0) >= floor).nonzero()[:, 0]
        exact = exact_queries[load(rows)] @ exact_keys[columns].T
        similar = (exact >= threshold) & (columns < load(before[rows])[:, None])
        similar &= similar.cumsum(1, dtype=torch.int32) <= load(wanted[rows])[:, None]
        row, column = similar.nonzero().T
        wanted[rows] -= similar.sum(1).cpu().numpy()
        cosines = exact[row, column].clamp(max=1)
        return rows[row.cpu().numpy()], columns[column].cpu().numpy(), cosines.cpu().numpy()

    found = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32))]
    # With few keys, much of a tall tile would lie beyond `before` and be wasted.
    height = tiling.rows // 2 if len(keys) < 8 * tiling.rows and tiling.rows > _SIZE_STEP else tiling.rows
    for first in range(0, len(queries), height):
        rows = slice(first, last := min(first + height, len(queries)))
        left = coarse_queries[first : first + tiling.padded(last - first)]
        limits, least, end = load(before[rows])[:, None], int(before[rows].min()), int(before[rows].max())
        for start in range(0, end, tiling.columns):
            if not wanted[rows].any():
                break
            stop = min(start + tiling.columns, end)
            right = coarse_keys[start : start + tiling.padded(stop - start)]
            tile = buffer[: len(left) * len(right)].view(len(left), len(right))
            scores = torch.mm(left, right.T, out=tile).view(bits)[: last - first, : stop - start]
            if (edge := max(least, start)) < stop:
                beyond = torch.arange(edge, stop, device=tiling.device) >= limits
                scores[:, edge - start :].masked_fill_(beyond, -1)
            near = np.flatnonzero((scores.amax(1) >= floor).cpu().numpy() & (wanted[rows] > 0))
            if len(near):
                found.append(recheck(scores[load(near)], first + near, start))
        tick()
    query, key, cosine = map(np.concatenate, zip(*found, strict=True))
    return query, key, cosine


def _screening_floor(threshold: float, precision: torch.dtype) -> tuple[torch.dtype, int]:
    """The integer type as which scores are compared, and the least score that a similar pair can have."""
    # Half an epsilon each covers rounding both factors, the product and the floor; the sum gets the rest.
    floor = threshold - 3 * torch.finfo(precision).eps - 10 * _ROUNDING
    # Positive floats sort like their bits, and `amax` is faster on integers.
    bits = torch.int32 if precision == torch.float32 else torch.int16
    return bits, int(torch.tensor(floor, dtype=precision).view(bits)) if floor > 0 else torch.iinfo(bits).min


def _has_bfloat16() -> bool:
    """Without these instructions, bfloat16 is slower than float32."""
    if capabilities := getattr(torch.cpu, "get_capabilities", None):
        return bool(capabilities().get("avx512_bf16"))
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
