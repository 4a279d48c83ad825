"""Made-up embeddings for the `semantic` step, and its answer by brute force. Tests use these too."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_BLOCK = 2048


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def scattered(chance: np.random.Generator, count: int, width: int) -> np.ndarray:
    """Without any structure, which is the hardest case for clustering."""
    return unit(chance.standard_normal((count, width), np.float32))


def near(chance: np.random.Generator, vectors: np.ndarray, cosines: np.ndarray | float) -> np.ndarray:
    """For each unit vector, another at exactly that cosine."""
    noise, along = scattered(chance, *vectors.shape), np.reshape(cosines, (-1, 1))
    across = unit(noise - (noise * vectors).sum(axis=1, keepdims=True) * vectors)
    return unit(along * vectors + np.sqrt(1 - along**2) * across)


def write_parquet(path: Path, batches: Iterable[np.ndarray], first: int = 0) -> Path:
    """Records with an `id` that counts from `first`, a `text`, and the `vector`."""
    writer = None
    for batch in batches:
        ids = pa.array(np.arange(first, first + len(batch)))
        vectors = pa.FixedSizeListArray.from_arrays(pa.array(batch.ravel()), batch.shape[1])
        table = pa.table({"id": ids, "text": ids.cast(pa.string()), "vector": vectors})
        writer = writer or pq.ParquetWriter(path, table.schema, compression="none", use_dictionary=False)
        writer.write_table(table)
        first += len(batch)
    assert writer
    writer.close()
    return path


def twins_in(out: Path) -> dict[int, int]:
    """The twin of each record that `semantic` removed from such a file."""
    twins: dict[int, int] = {}
    for file in sorted(out.glob("removed/*")):
        table = pq.read_table(file, columns=["id", "twin_id"], filters=[("step", "=", "semantic")])
        twins.update(zip(*(column.cast(pa.int64()).to_pylist() for column in table.columns), strict=True))
    return twins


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
