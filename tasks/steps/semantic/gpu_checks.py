"""Whether a GPU gives the CPU's results with the vector kernels and the embedding model, on small inputs."""

import numpy as np

from ...kernels.vectors.kmeans import kmeans
from ...kernels.vectors.tiles import Tiling, earliest_similar
from ...models.batches import PROBE_TEXTS
from ...models.finding import Model


def tiles_agree(device: str) -> bool:
    # Each query is just above or below the threshold with one key, far closer than half precision can tell.
    keys, across = np.split(_axes(300), 2)
    cosines = 0.95 + np.resize([2e-5, -2e-5], (len(keys), 1))
    queries = (cosines * keys + np.sqrt(1 - cosines**2) * across).astype(np.float32)
    every = np.full(len(keys), len(keys))
    (*pairs, scores), (*expected, exact) = (
        earliest_similar(queries, keys, every, every, 0.95, Tiling.of(where)) for where in (device, "cpu")
    )
    return np.array_equal(pairs, expected) and np.allclose(scores, exact, rtol=0, atol=1e-5)


def kmeans_agrees(device: str) -> bool:
    # The groups are so far apart that rounding can move no vector to another.
    axes = _axes(300)
    vectors = 0.8 * np.resize(axes[:20], (280, 300)) + 0.6 * axes[20:]
    found, expected = (kmeans(lambda: [vectors], vectors[:20], Tiling.of(where)) for where in (device, "cpu"))
    return found.shape == expected.shape and np.allclose(found, expected, rtol=0, atol=1e-5)


def model_agrees(model: Model, device: str) -> bool:
    """The model needs its own check, since it uses further kernels, which a GPU or its driver may lack."""
    from .encoder import Encoder, encoder_of

    # The CPU's copy of the model is gone before the device's is loaded, which the worker then keeps.
    expected = Encoder(model, "cpu").encode(PROBE_TEXTS, 2, 1, lambda size: None)
    found = encoder_of(model, device).encode(PROBE_TEXTS, 2, 1, lambda size: None)
    return found.shape == expected.shape and bool(np.all(np.linalg.norm(found - expected, axis=1) < 0.01))


def _axes(count: int) -> np.ndarray:
    """Unit vectors at right angles to each other, in no special direction."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(count, count))).Q.astype(np.float32)
