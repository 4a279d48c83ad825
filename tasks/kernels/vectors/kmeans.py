"""Spherical k-means, and the centroids nearest to a vector.

Each holds a few copies of the centroids, one batch of vectors, and the scores of one tile.
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch

from .tiles import Tiling, earliest_similar

_ROUNDS = 4
# Beyond those asked for, this many centroids are ranked again in float32.
_SPARE = 4
_RIVALS = 16


class Centroids:
    def __init__(self, vectors: np.ndarray, tiling: Tiling) -> None:
        self._tiling = tiling
        self._exact = tiling.load(vectors)
        # What all have in common changes no ranking, and would use up the few bits of half precision.
        self._rough = (self._exact - self._exact.mean(0)).to(tiling.precision)

    def nearest(self, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each vector, its `count` nearest centroids and their cosines, the nearest first."""
        tiling, (total, width) = self._tiling, self._exact.shape
        count, screened = min(count, total), min(count + _SPARE, total)
        # Twice a tile's cells, since each costs a fraction of what a cell of similarity may.
        cells = 2 * tiling.rows * tiling.columns // max(total, 4 * screened * width)
        rows = 1 << max(1, cells).bit_length() - 1
        which, cosines = (
            np.empty((len(vectors), count), np.int64),
            np.empty((len(vectors), count), np.float32),
        )
        for first in range(0, len(vectors), rows):
            batch = tiling.load(vectors[first : first + rows])
            scores = (tiling.rough(batch) @ self._rough.T)[: len(batch)]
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
    """Drop each centroid that is within `threshold` of an earlier one which stays.

    K-means spends many centroids on a crowd of near-copies, and would so keep its members from meeting.
    """
    order = np.arange(len(centroids))
    wanted = np.full(len(centroids), _RIVALS)
    later, earlier, _ = earliest_similar(centroids, centroids, order, wanted, threshold, tiling)
    stays = np.bincount(later, minlength=len(centroids)) < _RIVALS
    for pair in np.argsort(later, kind="stable").tolist():
        stays[later[pair]] &= not stays[earlier[pair]]
    return centroids[stays]
