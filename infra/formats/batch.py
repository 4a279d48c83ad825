"""What a range reader yields."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .rejection import Rejection

Places = NDArray[np.int64]


class Lifted(Protocol):
    """The text string cut out of each JSON line (`data`), and what is left of the lines (`rests`)."""

    @property
    def data(self) -> NDArray[np.uint8]: ...
    @property
    def offsets(self) -> Places: ...
    @property
    def characters(self) -> Places: ...
    @property
    def rests(self) -> NDArray[np.uint8]: ...
    @property
    def rest_offsets(self) -> Places: ...


@dataclass(frozen=True)
class Batch:
    """Consecutive records of one range. The arrays have an item for each record."""

    records: list[dict[str, Any] | Rejection]
    # Where each record is: its bytes without byte-order mark and line ending, or its row as [row, row + 1).
    starts: Places
    stops: Places
    numbers: Places  # from 0 at the first line or row that the range owns; blank lines count
    seen: int  # lines or rows that the range has owned so far
    size: int  # bytes that this batch took from the source
    lifted: Lifted | None = None  # if set, it holds the texts, and the records have empty strings instead
