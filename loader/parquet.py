"""Reads rows of a Parquet data file. A file's name changes with its content, so caches never go stale."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..infra import storage
from ..infra.formats.tables import values
from ..infra.formats.tables.reader import take
from .dataset import by_file


@functools.lru_cache(maxsize=4)
def _footer(uri: str) -> tuple[pq.FileMetaData, np.ndarray]:
    with storage.open_read(uri) as file:
        footer = pq.read_metadata(file)
    return footer, np.cumsum([0, *(footer.row_group(n).num_rows for n in range(footer.num_row_groups))])


@functools.lru_cache(maxsize=1)  # makes reading consecutive records cheap
def _row_group(uri: str, group: int) -> list[pa.RecordBatch]:
    with storage.open_read(uri) as file:
        table = pq.ParquetFile(
            file, metadata=_footer(uri)[0], pre_buffer=False, page_checksum_verification=True
        )
        # A forked worker would wait forever for Arrow's threads, which do not survive the fork.
        return table.read_row_group(group, use_threads=False).to_batches()


def take_rows(uri: str, numbers: np.ndarray) -> list[dict[str, Any]]:
    """The rows with these ascending numbers. Besides the result, it holds one row group in memory."""
    records = []
    for group, rows in by_file(_footer(uri)[1], numbers):
        batches = _row_group(uri, group)
        for batch, wanted in by_file(np.cumsum([0, *map(len, batches)]), rows):
            records += values.rows(take(batches[batch], wanted))
    return records
