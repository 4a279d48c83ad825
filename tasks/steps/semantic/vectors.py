"""Stored vectors: a float32 row of length 1 for each record, or zeros for one that takes no part."""

import numpy as np

VECTORS = "vectors"  # their file, among the results of the scan or of `embed`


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
