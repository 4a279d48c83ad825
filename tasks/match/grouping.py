"""Find the keys that several records share, within one range of keys: by NumPy, or on a GPU by dask-cudf."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...infra.storage.arrays import runs
from .files import ENTRY

# The shared keys in ascending order, their records key by key (in no order within one), and their counts.
Groups = tuple[np.ndarray, np.ndarray, np.ndarray]


def group(parts: Iterable[np.ndarray], device: str) -> Groups:
    """Each part is an array of ENTRY."""
    held = list(parts)
    keys = np.concatenate([entries["key"] for entries in held])
    records = np.concatenate([entries["record"] for entries in held])
    del held
    if device == "cuda" and len(keys):
        import cudf
        import dask_cudf

        frame = cudf.DataFrame({"key": keys, "record": records})
        return group_frame(dask_cudf.from_cudf(frame, npartitions=1))
    order = np.argsort(keys)
    keys = keys[order]
    bounds = runs(keys)
    sizes = np.diff(bounds)
    shared = sizes > 1
    return keys[bounds[:-1][shared]], records[order[np.repeat(shared, sizes)]], sizes[shared]


def group_frame(entries: Any) -> Groups:
    """`entries` is a Dask DataFrame of `key` and `record`, on any back end, in one partition."""
    import dask

    counts = entries.groupby("key").agg({"record": "count"}).reset_index()
    repeated = counts[counts["record"] > 1][["key"]]
    # It is computed in this thread, since one task's work must not go back to the cluster as more tasks.
    shared = entries.merge(repeated, on="key").sort_values("key").compute(scheduler=dask.get)
    keys = shared["key"].to_numpy()
    bounds = runs(keys)
    return keys[bounds[:-1]], shared["record"].to_numpy(), np.diff(bounds)


def agrees_with_cpu(device: str) -> bool:
    rng, entries = np.random.default_rng(0), np.empty(5000, ENTRY)
    entries["key"] = rng.choice(rng.integers(2**64, size=3000, dtype=np.uint64), len(entries))
    entries["record"] = np.arange(len(entries))

    def members(device: str) -> list[tuple[int, int]]:
        shared, grouped, sizes = group([entries], device)
        return sorted(zip(np.repeat(shared, sizes).tolist(), grouped.tolist(), strict=True))

    return members(device) == members("cpu")
