import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the semantic extra")

from semantic_vectors import near, scattered, unit  # noqa: E402

from shardwise.tasks.kernels.vectors.kmeans import Centroids, distinct, kmeans  # noqa: E402
from shardwise.tasks.kernels.vectors.tiles import Tiling  # noqa: E402


@pytest.mark.parametrize("precision", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("common", [0, 3], ids=["scattered", "all alike"])
@pytest.mark.parametrize(("total", "count"), [(300, 6), (3, 6), (300, 1)])
def test_nearest_centroids_are_those_of_float32(torch_device, precision, common, total, count):
    rng = np.random.default_rng(0)
    vectors = unit(scattered(rng, 200 + total, 64) + common * scattered(rng, 1, 64))
    centroids, vectors = vectors[:total], vectors[total:]
    which, cosines = Centroids(centroids, Tiling(torch_device, 64, 128, precision)).nearest(vectors, count)
    scores = vectors @ centroids.T
    np.testing.assert_allclose(cosines, -np.sort(-scores)[:, :count], atol=1e-6)
    np.testing.assert_allclose(cosines, np.take_along_axis(scores, which, 1), atol=1e-6)


def test_centroids_move_to_the_centres_whatever_the_batches(torch_device):
    rng, tiling = np.random.default_rng(0), Tiling.of(torch_device)
    centres = scattered(rng, 10, 32)
    sample = near(rng, np.tile(centres, (100, 1)), 0.9)
    found = kmeans(lambda: [sample], sample[:10], tiling)
    assert ((found * centres).sum(axis=1) > 0.995).all()
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-6)
    in_batches = kmeans(lambda: np.array_split(sample, 7), sample[:10], Tiling.of(torch_device, 0.001))
    np.testing.assert_array_equal(in_batches, found)


def test_a_centroid_that_attracts_nothing_is_dropped(torch_device):
    axes = np.eye(3, dtype=np.float32)
    np.testing.assert_array_equal(kmeans(lambda: [axes[:2]], axes, Tiling.of(torch_device)), axes[:2])


def test_a_crowd_keeps_one_centroid_and_a_chain_is_not_merged(torch_device):
    angles = np.array([0, 0.25, 0.5, *np.linspace(2, 2.1, 40)])
    centroids = unit(np.column_stack([np.cos(angles), np.sin(angles)]))
    np.testing.assert_array_equal(distinct(centroids, 0.95, Tiling.of(torch_device)), centroids[[0, 2, 3]])
