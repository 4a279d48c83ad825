"""What a range reader yields."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .rejection import Rejection

Places = NDArray[np.int64]


class Lifted(Protocol):
    """One string taken out of each line, and the lines that remain, each as bytes and offsets."""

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
    records: list[dict[str, Any] | Rejection]
    # Each record's place: its bytes without byte-order mark and line ending, or its row and the next.
    starts: Places
    stops: Places
    numbers: Places  # from 0 at the first line or row that the range owns; blank lines count
    seen: int  # lines or rows that the range has owned so far
    size: int  # bytes that this batch took from the source
    lifted: Lifted | None = None  # the text of every record, in which it is then empty
