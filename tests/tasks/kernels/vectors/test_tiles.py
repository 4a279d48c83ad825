import dataclasses
import itertools

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the semantic extra")

from semantic_vectors import near, scattered  # noqa: E402

from shardwise.tasks.kernels.vectors import tiles  # noqa: E402
from shardwise.tasks.kernels.vectors.tiles import Tiling, earliest_similar  # noqa: E402

PRECISIONS = [torch.float32, torch.float16, torch.bfloat16]


def pairs(queries, keys, before, wanted, threshold, tiling):
    query, key, cosine = earliest_similar(queries, keys, before, wanted, threshold, tiling)
    np.testing.assert_allclose(cosine, (queries[query] * keys[key]).sum(axis=1), atol=2e-6)
    return [key[query == n].tolist() for n in range(len(queries))]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("seed", range(8))
def test_any_tile_finds_the_first_similar_keys(torch_device, precision, seed):
    rng = np.random.default_rng(seed)
    width, threshold = rng.choice([2, 3, 8]), rng.choice([0.001, 0.8, 0.95])
    keys = scattered(rng, rng.integers(1, 300), width)
    queries = keys if seed % 2 else scattered(rng, rng.integers(1, 100), width)
    before, wanted = rng.integers(0, 320, len(queries)), rng.integers(0, 20, len(queries))
    rows = int(rng.choice([4, 16, 256]))
    tiling = Tiling(torch_device, rows, rows * int(rng.integers(2, 5)), precision)
    similar = queries.astype(np.float64) @ keys.T >= threshold
    expected = [
        np.flatnonzero(row[:end])[:most].tolist()
        for row, end, most in zip(similar, before, wanted, strict=True)
    ]
    assert pairs(queries, keys, before, wanted, threshold, tiling) == expected


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("width", [3, 384])
def test_pairs_closer_to_the_threshold_than_half_precision_can_tell(torch_device, precision, width):
    rng = np.random.default_rng(0)
    keys, above = scattered(rng, 400, width), np.arange(400) % 2 == 0
    queries = near(rng, keys, np.where(above, 0.95 + 2e-5, 0.95 - 2e-5))
    tiling = Tiling(torch_device, 128, 256, precision)
    found = pairs(queries, keys, np.full(400, 400), np.full(400, 400), 0.95, tiling)
    assert [n in similar for n, similar in enumerate(found)] == above.tolist()


@pytest.mark.parametrize(("queries", "keys"), [(0, 0), (0, 3), (3, 0)])
def test_nothing_to_compare(torch_device, queries, keys):
    vectors, limits = np.ones((3, 1), np.float32), np.full(queries, 3)
    assert (
        pairs(vectors[:queries], vectors[:keys], limits, limits, 0.5, Tiling.of(torch_device))
        == [[]] * queries
    )


def test_a_crowd_is_left_as_soon_as_each_query_has_enough(monkeypatch):
    crowd, products, multiply = np.ones((1024, 1), np.float32), [], torch.mm
    monkeypatch.setattr(torch, "mm", lambda *factors, out: products.append(1) or multiply(*factors, out=out))
    tiling = Tiling("cpu", 64, 64, torch.float32)
    assert pairs(crowd, crowd, np.arange(1024), np.full(1024, 2), 0.9, tiling)[2:] == [[0, 1]] * 1022
    assert len(products) == 1024 // 64


def test_each_halving_halves_the_tile(torch_device):
    tilings = [Tiling.of(torch_device, 0.5**n) for n in range(40)]
    cells = [tiling.rows * tiling.columns for tiling in tilings]
    assert all(0.4 * large <= small <= 0.6 * large for large, small in itertools.pairwise(cells[:10]))
    assert min(cells) > 0


def test_a_gpu_tile_is_half_precision_and_follows_free_memory(monkeypatch):
    for free in (300 << 20, 3 << 30):
        monkeypatch.setattr(tiles, "free_memory", lambda device, free=free: free)
        tiling = Tiling.of("cuda")
        assert free / 4 < tiling.rows * tiling.columns * tiles._BYTES_PER_CELL <= free / 2
        assert tiling.precision == torch.float16


@pytest.mark.gpu
def test_a_tile_of_similar_pairs_stays_within_its_bound():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    crowd, tiling = (
        np.ones((8192, 1), np.float32),
        dataclasses.replace(Tiling.of("cuda"), rows=2048, columns=8192),
    )
    earliest_similar(
        crowd, crowd, np.full(8192, 8192), np.full(8192, 1), 0.9, tiling
    )  # cuBLAS takes its room
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    earliest_similar(crowd, crowd, np.full(8192, 8192), np.full(8192, 1), 0.9, tiling)
    assert torch.cuda.max_memory_allocated() - held <= 2048 * 8192 * tiles._BYTES_PER_CELL
