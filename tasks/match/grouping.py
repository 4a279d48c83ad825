"""Find the keys that several records share, within one range of keys: by NumPy, or on a GPU by dask-cudf."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...infra.storage.arrays import runs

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
    from dask.local import get_sync

    counts = entries.groupby("key").agg({"record": "count"}).reset_index()
    repeated = counts[counts["record"] > 1][["key"]]
    # In this thread: the range is one task's work, and must not go back to the cluster as more tasks.
    shared = entries.merge(repeated, on="key").sort_values("key").compute(scheduler=get_sync)
    keys = shared["key"].to_numpy()
    bounds = runs(keys)
    return keys[bounds[:-1]], shared["record"].to_numpy(), np.diff(bounds)
