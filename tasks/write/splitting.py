"""Dividing the kept records between the data files of their splits."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...infra.output.manifest import SPLITS
from ...infra.output.writers import Chunk
from ...infra.storage.arrays import groups


def by_split(splits: np.ndarray | None, count: int) -> Iterator[tuple[str | None, np.ndarray]]:
    """Each split that any of `count` records is in, with a mask of them. `splits` has places in SPLITS."""
    if splits is None:
        if count:
            yield None, np.ones(count, bool)
        return
    for number in np.unique(splits).tolist():
        yield SPLITS[number], splits == number


def select(chunk: Chunk, mask: np.ndarray) -> Chunk:
    """The lines or rows for which the mask is true. There is at least one."""
    if mask.all():
        return chunk
    stretches = [part for wanted, part in groups(mask) if wanted]
    if not isinstance(chunk, bytes):
        # Joining slices works for every type, while `filter` does not.
        return pa.concat_batches([chunk[part] for part in stretches])
    starts = [0, *(np.flatnonzero(np.frombuffer(chunk, np.uint8) == ord("\n")) + 1).tolist()]
    view = memoryview(chunk)
    return b"".join(view[starts[part.start] : starts[part.stop]] for part in stretches)
