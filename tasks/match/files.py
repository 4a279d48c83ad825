"""What the matching stages know and hand to each other."""

from dataclasses import dataclass

import numpy as np

from ...infra.storage.arrays import Column
from ..scan.corpus import Corpus

# In a bucket of at most SMALL records every pair is verified. In a crowded one, a record is compared with
# the first SLOTS members that were kept. SLOTS is the larger, so a growing bucket changes no past decision.
SMALL = 8
SLOTS = 64

ENTRY = np.dtype([("key", "<u8"), ("record", "<i8")])
# The kernel `keep_first` explains the kinds. CROWDED links have `slots`, and UNSEARCHED ones a `cluster`.
LINK = np.dtype(
    [
        ("record", "<i8"),
        ("other", "<i8"),
        ("score", "<f4"),
        ("kind", "u1"),
        ("slots", "u1"),
        ("cluster", "<u2"),
    ]
)


@dataclass(frozen=True)
class Match:
    name: str  # Of the step, and of its signatures among the scan's columns.
    key: str
    corpus: Corpus
    lanes: int
    # Records are compared when all `rows` lanes of any of their `bands` agree.
    bands: int
    rows: int
    least: int  # The lanes that must agree, out of all, to make a duplicate.
    array_bytes: int

    @property
    def signatures(self) -> Column:
        return self.corpus.column(self.name, np.dtype(("<u2", (self.lanes,))))

    @property
    def size(self) -> int:
        """The band keys take at most this many bytes."""
        removed = sum(decisions.result.value.removed for decisions in self.corpus.decisions)
        return (len(self.corpus) - removed) * self.bands * ENTRY.itemsize
