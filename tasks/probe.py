"""What a GPU worker must get right before it is given work: each kernel, on a small input, as on the CPU.

The driver imports this module too, so the kernels are imported late.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..infra.errors import ShardwiseError
from .step import Step

if TYPE_CHECKING:
    import numpy as np

# With `--device auto`, only these steps have stages that go to a GPU.
_PREFER_GPU = {"semantic"}


def gpu_steps(steps: Sequence[Step], device: str) -> list[str]:
    """The steps whose kernels would run on a GPU."""
    wanted = {"cpu": set(), "auto": _PREFER_GPU, "cuda": set(_KERNELS)}[device]
    return [step.name for step in steps if step.name in wanted]


def probe(steps: Sequence[str], device: str = "cuda") -> None:
    """Raises unless the device agrees with the CPU on the kernels of these steps."""
    for name, agrees in {name: check for step in steps for name, check in _KERNELS[step].items()}.items():
        if not agrees(device):
            raise ShardwiseError(f"its {name} kernel disagrees with the CPU's")


def _minhash(device: str) -> bool:
    import numpy as np

    from .kernels.dedup import minhash, minhash_cuda

    # Short texts of all lengths, in which every word counts, and one that spans many blocks.
    words = [f"{word}{n}" for n in range(600) for word in ["Word", "GRÖßE", "漢字", "ﬁ㌖", "हिन्दी", "𐐀, "]]
    texts = [" ".join(words[length : 2 * length]).encode() for length in [*range(60), 1800]]
    batch = np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)])
    signatures, unsure = minhash_cuda.signer().attempt(*batch)
    return not unsure.any() and np.array_equal(signatures, minhash.sign(*batch))


def _grouping(device: str) -> bool:
    import numpy as np

    from .match.files import ENTRY
    from .match.grouping import group

    rng, entries = np.random.default_rng(0), np.empty(5000, ENTRY)
    entries["key"] = rng.choice(rng.integers(2**64, size=3000, dtype=np.uint64), len(entries))
    entries["record"] = np.arange(len(entries))

    def members(device: str) -> list[tuple[int, int]]:
        shared, grouped, sizes = group([entries], device)
        return sorted(zip(np.repeat(shared, sizes).tolist(), grouped.tolist(), strict=True))

    return members(device) == members("cpu")


def _tiles(device: str) -> bool:
    import numpy as np

    from .kernels.vectors.tiles import Tiling, earliest_similar

    # Each query is a hair above or below the threshold with one key: far closer than half precision can tell.
    keys, across = np.split(_axes(300), 2)
    cosines = 0.95 + np.resize([2e-5, -2e-5], (len(keys), 1))
    queries = (cosines * keys + np.sqrt(1 - cosines**2) * across).astype(np.float32)
    every = np.full(len(keys), len(keys))
    (*pairs, scores), (*expected, exact) = (
        earliest_similar(queries, keys, every, every, 0.95, Tiling.of(where)) for where in (device, "cpu")
    )
    return np.array_equal(pairs, expected) and np.allclose(scores, exact, rtol=0, atol=1e-5)


def _kmeans(device: str) -> bool:
    import numpy as np

    from .kernels.vectors.kmeans import kmeans
    from .kernels.vectors.tiles import Tiling

    # Groups so far apart that rounding can move no vector to another.
    axes = _axes(300)
    vectors = 0.8 * np.resize(axes[:20], (280, 300)) + 0.6 * axes[20:]
    found, expected = (kmeans(lambda: [vectors], vectors[:20], Tiling.of(where)) for where in (device, "cpu"))
    return found.shape == expected.shape and np.allclose(found, expected, rtol=0, atol=1e-5)


def _axes(count: int) -> "np.ndarray":
    """Unit vectors at right angles to each other, in no special direction."""
    import numpy as np

    return np.linalg.qr(np.random.default_rng(0).normal(size=(count, count))).Q.astype(np.float32)


_KERNELS: dict[str, dict[str, Callable[[str], bool]]] = {
    "exact": {"grouping": _grouping},
    "fuzzy": {"MinHash": _minhash, "grouping": _grouping},
    "semantic": {"similarity": _tiles, "k-means": _kmeans},
}
