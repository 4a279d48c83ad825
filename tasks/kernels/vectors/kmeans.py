"""Spherical k-means, and the centroids nearest to a vector.

Memory: a few copies of the centroids, one batch of vectors, and the scores of one tile.
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch

from .tiles import Tiling, earliest_similar

_ROUNDS = 4
# This many more centroids than were asked for are ranked again in float32.
_EXTRA_CANDIDATES = 4
_MOST_NEIGHBOURS = 16


class Centroids:
    def __init__(self, vectors: np.ndarray, tiling: Tiling) -> None:
        self._tiling = tiling
        self._exact = tiling.load(vectors)
        # Subtracting the mean changes no ranking, and leaves the few bits of half precision for what differs.
        self._coarse = (self._exact - self._exact.mean(0)).to(tiling.precision)

    def nearest(self, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each vector, its `count` nearest centroids and their cosines, the nearest first."""
        tiling, (total, width) = self._tiling, self._exact.shape
        count, screened = min(count, total), min(count + _EXTRA_CANDIDATES, total)
        # Twice a tile's cells fit, since a cell here needs a fraction of the memory of one in `tiles`.
        cells = 2 * tiling.rows * tiling.columns // max(total, 4 * screened * width)
        rows = 1 << max(1, cells).bit_length() - 1
        which = np.empty((len(vectors), count), np.int64)
        cosines = np.empty((len(vectors), count), np.float32)
        for first in range(0, len(vectors), rows):
            batch = tiling.load(vectors[first : first + rows])
            scores = (tiling.coarse(batch) @ self._coarse.T)[: len(batch)]
            near = scores.topk(screened, sorted=False).indices.sort().values
            exact = self._exact.index_select(0, near.ravel()).view(len(batch), screened, width)
            best, order = exact.mul_(batch[:, None]).sum(2).sort(descending=True, stable=True)
            which[first : first + rows] = near.gather(1, order[:, :count]).cpu().numpy()
            cosines[first : first + rows] = best[:, :count].cpu().numpy()
        return which, cosines


def kmeans(sample: Callable[[], Iterable[np.ndarray]], seeds: np.ndarray, tiling: Tiling) -> np.ndarray:
    """Move `seeds` to the centres of the unit vectors that each call of `sample` yields in batches.

    A centroid that attracts nothing is dropped.
    """
    for _ in range(_ROUNDS):
        centroids, sums = Centroids(seeds, tiling), torch.zeros(seeds.shape)
        for batch in sample():
            # Summed on the CPU, where the order is fixed, so that the same seeds give the same centroids.
            nearest = torch.from_numpy(centroids.nearest(batch, 1)[0][:, 0])
            sums.index_add_(0, nearest, torch.tensor(batch))
        if (used := sums.norm(dim=1) > 1e-6).any():
            seeds = torch.nn.functional.normalize(sums[used]).numpy()
    return seeds


def distinct(centroids: np.ndarray, threshold: float, tiling: Tiling) -> np.ndarray:
    """Drop each centroid whose cosine with an earlier, kept centroid is `threshold` or more.

    K-means splits a large group of near-duplicates over many clusters, where they would never be compared.
    """
    order = np.arange(len(centroids))
    wanted = np.full(len(centroids), _MOST_NEIGHBOURS)
    later, earlier, _ = earliest_similar(centroids, centroids, order, wanted, threshold, tiling)
    stays = np.bincount(later, minlength=len(centroids)) < _MOST_NEIGHBOURS
    for pair in np.argsort(later, kind="stable").tolist():
        stays[later[pair]] &= not stays[earlier[pair]]
    return centroids[stays]
