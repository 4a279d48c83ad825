"""Find the keys that several records share, within one range of keys: by NumPy, or on a GPU by dask-cudf."""

from collections.abc import Iterable

import numpy as np

from ...infra.storage.arrays import runs
from .links import ENTRY


def group(parts: Iterable[np.ndarray], device: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Groups arrays of ENTRY. Returns the shared keys in order, their records, and how many each key has."""
    held = list(parts)
    keys = np.concatenate([entries["key"] for entries in held])
    records = np.concatenate([entries["record"] for entries in held])
    del held
    if device == "cuda" and len(keys):
        import cudf
        import dask
        import dask_cudf

        frame = dask_cudf.from_cudf(cudf.DataFrame({"key": keys, "record": records}), npartitions=1)
        counts = frame.groupby("key").agg({"record": "count"}).reset_index()
        repeated = counts[counts["record"] > 1][["key"]]
        # Compute in this thread, since one task's work must not go back to the cluster as more tasks.
        found = frame.merge(repeated, on="key").sort_values("key").compute(scheduler=dask.get)
        keys = found["key"].to_numpy()
        bounds = runs(keys)
        return keys[bounds[:-1]], found["record"].to_numpy(), np.diff(bounds)
    order = np.argsort(keys)
    keys = keys[order]
    bounds = runs(keys)
    sizes = np.diff(bounds)
    shared = sizes > 1
    return keys[bounds[:-1][shared]], records[order[np.repeat(shared, sizes)]], sizes[shared]


def agrees_with_cpu(device: str) -> bool:
    """Whether this device groups a sample of random keys as the CPU does."""
    rng, entries = np.random.default_rng(0), np.empty(5000, ENTRY)
    entries["key"] = rng.choice(rng.integers(2**64, size=3000, dtype=np.uint64), len(entries))
    entries["record"] = np.arange(len(entries))

    def members(device: str) -> list[tuple[int, int]]:
        shared, grouped, sizes = group([entries], device)
        return sorted(zip(np.repeat(shared, sizes).tolist(), grouped.tolist(), strict=True))

    return members(device) == members("cpu")
