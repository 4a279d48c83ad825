"""Scanned records as their source has them, ready for their edits."""

from collections.abc import Iterator

import numpy as np

from ...infra.formats.ranges import Reader
from ...infra.output.writers import Chunk
from ..read.sources import Source
from .results import Fate


def fetch(source: Source, reader: Reader, rows: np.ndarray, batch_bytes: int) -> Iterator[Chunk]:
    """`rows` are the `RECORD` rows of ascending records. Those that are stored whole come empty."""
    if not (source.stored and (rows["fate"] == Fate.KEPT).all()):
        return reader.fetch(rows["start"], rows["stop"], batch_bytes)
    sizes = rows["notes_size"].astype(np.int64)
    _, counts = np.unique((np.cumsum(sizes) - sizes) // batch_bytes, return_counts=True)
    return (b"{}\n" * count for count in counts.tolist())
