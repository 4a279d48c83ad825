"""The lines that a corpus step cut out of texts, each with the earlier record that has them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...infra.shards import SpanResult
from ...infra.storage.arrays import gather, groups
from ..sort.pieces import read_keys
from ..sort.runs import SortedRows

CUT_ROWS, CUT_TEXTS = "cuts", "cut-texts"  # The names of a task's two files.
CUT = np.dtype(
    [
        ("record", "<i8"),
        ("twin", "<i8"),
        ("start", "<i8"),  # The place of the lines in the file CUT_TEXTS.
        ("stop", "<i8"),
        ("first_line", "<i4"),  # Counted from 1, in the text as the step found it.
        ("last_line", "<i4"),
        ("characters", "<i4"),
        ("reason", "<i4"),  # Its place in `Cuts.reasons`.
    ]
)


@dataclass(frozen=True)
class Cuts:
    reasons: Sequence[str]
    results: Sequence[SpanResult[Any]]  # Their values are `Decided`, in input order.

    @cached_property
    def rows(self) -> SortedRows:
        return SortedRows.of(CUT, self.results, lambda decided: decided.cuts)

    def batches(self, start: int, stop: int, batch_bytes: int) -> Iterator[tuple[np.ndarray, str]]:
        """The cuts in a range of records, in order. Each batch comes with the file that has its texts."""
        at_once = max(1, batch_bytes // CUT.itemsize // 8)
        for piece in self.rows.pieces:
            if piece.least < stop and piece.greatest >= start:
                texts = piece.file.removesuffix(CUT_ROWS) + CUT_TEXTS
                for rows in read_keys(piece, CUT, start, stop, at_once):
                    for _, part in groups(rows["start"] // batch_bytes):
                        yield rows[part], texts


def texts_of(rows: np.ndarray, file: str) -> list[str]:
    """The lines of these cuts. A lone surrogate, which no Parquet file can hold, is replaced."""
    return [text.decode(errors="replace") for text in gather(file, rows["start"], rows["stop"]).to_pylist()]
