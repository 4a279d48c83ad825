"""Stored vectors: a float32 row of length 1 for each record, or zeros for one that takes no part."""

from typing import NamedTuple

import numpy as np

from ....infra.storage.arrays import Column

VECTORS = "vectors"  # Their file, among the results of the scan or of `embed`.


class Vectors(NamedTuple):
    column: Column
    keys: list[str]  # Names each source's vectors and which of them take part, whatever sources follow.


def row_type(width: int) -> np.dtype:
    return np.dtype(("<f4", (width,)))


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Each row scaled to length 1, or zeros if it has no direction."""
    with np.errstate(all="ignore"):
        # First to a largest value of 1, so that no square overflows or vanishes.
        rows = (vectors / np.abs(vectors).max(axis=1, keepdims=True)).astype(np.float32)
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        rows /= lengths[:, None]
    rows[~np.isfinite(lengths)] = 0
    return rows
