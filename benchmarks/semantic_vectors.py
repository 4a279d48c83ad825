"""Made-up embeddings for the `semantic` step, and its answer by brute force. Tests use these too."""

import numpy as np

_BLOCK = 2048


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def scattered(rng: np.random.Generator, count: int, width: int) -> np.ndarray:
    """Without any structure, which is the hardest case for clustering."""
    return unit(rng.standard_normal((count, width), np.float32))


def near(rng: np.random.Generator, vectors: np.ndarray, cosines: np.ndarray | float) -> np.ndarray:
    """For each unit vector, another at exactly that cosine."""
    noise, along = scattered(rng, *vectors.shape), np.reshape(cosines, (-1, 1))
    across = unit(noise - (noise * vectors).sum(axis=1, keepdims=True) * vectors)
    return unit(along * vectors + np.sqrt(1 - along**2) * across)


def brute_force(vectors: np.ndarray, threshold: float) -> dict[int, int]:
    """The keep-first rule on all pairs: each removed record's twin. It shares no code with the step."""
    vectors, twins = unit(vectors), {}
    kept, count = np.empty(len(vectors), np.int64), 0
    kept_vectors = np.empty_like(vectors)
    for first in range(0, len(vectors), _BLOCK):
        block = vectors[first : first + _BLOCK]
        twin = np.full(len(block), -1)
        for start in range(0, count, _BLOCK):
            similar = block @ kept_vectors[start : min(start + _BLOCK, count)].T >= threshold
            found = np.flatnonzero(similar.any(axis=1) & (twin < 0))
            twin[found] = kept[start + similar[found].argmax(axis=1)]
        within = block @ block.T >= threshold
        for n in range(len(block)):
            if twin[n] >= 0:
                twins[first + n] = int(twin[n])
            else:
                kept[count], kept_vectors[count], count = first + n, block[n], count + 1
                twin[n + 1 :][within[n, n + 1 :] & (twin[n + 1 :] < 0)] = first + n
    return twins
