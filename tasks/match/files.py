"""What the matching stages know and hand to each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...infra.shards import SpanResult, cache_key
from ...infra.storage.arrays import Column
from ..scan.corpus import Corpus
from ..step import MatchStep
from ..steps.semantic.step import Semantic

# In a bucket of at most SMALL records every pair is verified. In a crowded one, a record is compared with
# the first SEATS members that were kept. SEATS is the larger, so a growing bucket changes no past decision.
SMALL = 8
SLOTS = 64

ENTRY = np.dtype([("key", "<u8"), ("record", "<i8")])
# With no seats, `other` is a similar earlier record; with some, it is the first seat of a crowded bucket.
# Seats of `UNSEARCHED - n` say that cluster n was searched only as far as `other`.
LINK = np.dtype([("record", "<i8"), ("other", "<i8"), ("score", "<f4"), ("slots", "<i4")])
DUPLICATE = np.dtype([("record", "<i8"), ("twin", "<i8"), ("score", "<f4")])


def column(piece: SpanResult, name: str, dtype: np.dtype) -> Column:
    return Column.of_file(dtype, piece.uri(name), piece.files[name].size)


@dataclass(frozen=True)
class Duplicates:
    """The records that one step removed, in input order."""

    step: MatchStep | Semantic
    piece: SpanResult

    def between(self, start: int, stop: int) -> np.ndarray:
        return column(self.piece, "duplicates", DUPLICATE).between("record", start, stop)

    def digest(self, source: int) -> str | None:
        """Names what was removed from a source and why, whatever the other sources hold."""
        return self.piece.facts["digests"].get(str(source))


def not_removed_mask(removals: Sequence[Duplicates], start: int, stop: int) -> np.ndarray:
    """For each record of a range, whether none of these steps removed it."""
    present = np.ones(stop - start, bool)
    for duplicates in removals:
        present[duplicates.between(start, stop)["record"] - start] = False
    return present


@dataclass(frozen=True)
class Match:
    step: MatchStep
    corpus: Corpus
    earlier: Sequence[Duplicates]  # what earlier steps removed takes no part
    array_bytes: int

    @property
    def key(self) -> str:
        earlier = [duplicates.piece.span.extent.key for duplicates in self.earlier]
        return cache_key(self.corpus.key, self.step.name, self.step.banding(), earlier)

    @property
    def size(self) -> int:
        """At most this many bytes of keys."""
        records = len(self.corpus) - sum(duplicates.piece.facts["removed"] for duplicates in self.earlier)
        return records * self.step.banding().bands * ENTRY.itemsize
