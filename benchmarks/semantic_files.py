"""Vectors into a Parquet file for the `semantic` step, and its verdicts out again. Tests use these too."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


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
