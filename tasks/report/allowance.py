"""How much of the compressed sources the report may decode to quote their records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...infra.sizes import GB, KB, MB
from ..read.sources import Readers, Source
from ..scan.corpus import Corpus

# This much of the new sources may always be read, so that a small run can quote whatever it likes.
_ALWAYS_READ = 128 * MB
# Beyond that, a run may read a fixed amount plus a share of its new sources, up to a limit.
_LEAST, _SHARE, _MOST = 16 * MB, 0.1, 8 * GB
_NEXT_TO_NOTHING = 256 * KB
_SMALL_ROW_GROUP = 4 * MB


class _SourceCost(NamedTuple):
    known: bool = True  # It is False in the rows of the table that have not been filled in.
    readable: bool = True
    is_stream: bool = False
    size: float = 0  # Its unpacked bytes, or 0 if no record costs anything.
    most: float = 0  # The highest cost of one record.
    granted: float = 0  # How many of its bytes may be decoded already.


_SOURCE = np.dtype(list(_SourceCost.__annotations__.items()))


class Allowance:
    """Limits the bytes that the report decodes to fetch its examples.

    A stream must be decoded from its start to the last record that is quoted, and so must a row group. So a
    record costs the unpacked bytes before it, less those that were granted for its source already.
    """

    def __init__(self, corpus: Corpus, first_new: int, readers: Readers) -> None:
        self._corpus, self._readers = corpus, readers
        self._sources = np.zeros(len(corpus.sources), _SOURCE)  # A row is filled in when it is first needed.
        new = np.arange(np.searchsorted(corpus.bounds, first_new), len(corpus.sources))
        sizes = self._look_up(new)["size"]
        self._sources["granted"][new] = np.clip(_ALWAYS_READ - (np.cumsum(sizes) - sizes), 0, sizes)
        self._left = min(_LEAST + _SHARE * float(sizes.sum()), _MOST)

    def cost_class(self, records: np.ndarray) -> np.ndarray:
        """0 for a record that costs next to nothing, and one more for each doubling of the cost."""
        return np.log2(1 + self._costs(records, measure=False) // _NEXT_TO_NOTHING).round()

    def grant(self, wanted: Sequence[int]) -> bool:
        """Allow all of these records or none. They may cost half of what is left, so others get some too."""
        records = np.unique(wanted)
        costs = self._costs(records, measure=True)
        sources, which = np.unique(self._corpus.source_of(records), return_inverse=True)
        by_source = np.zeros(len(sources))
        np.maximum.at(by_source, which, costs)
        if by_source.sum() > self._left / 2:
            return False
        self._sources["granted"][sources] += by_source
        self._left -= by_source.sum()
        return True

    def _costs(self, records: np.ndarray, measure: bool) -> np.ndarray:
        """The bytes to decode for each record.

        `measure` reads where the records of streams really end. Without it, the records of a source are
        assumed to be all of one size.
        """
        bounds, numbers = self._corpus.bounds, self._corpus.source_of(records)
        sources = self._look_up(numbers)
        depths = sources["size"] * (records + 1 - bounds[numbers]) / (bounds[numbers + 1] - bounds[numbers])
        if measure and (streamed := sources["is_stream"]).any():
            depths[streamed] = self._corpus.rows.take(records[streamed])["stop"]
        return np.where(sources["readable"], np.clip(depths - sources["granted"], 0, sources["most"]), _MOST)

    def _look_up(self, numbers: np.ndarray) -> np.ndarray:
        for n in np.unique(numbers[~self._sources["known"][numbers]]).tolist():
            self._sources[n] = self._row_of(self._corpus.sources[n])
        return self._sources[numbers]

    def _row_of(self, source: Source) -> _SourceCost:
        if source.reference:  # Its records are named but never quoted, so they cost nothing.
            return _SourceCost()
        if not self._readers.can_read(source):
            return _SourceCost(readable=False)
        if not self._readers.is_seekable(source):
            return _SourceCost(is_stream=True, size=source.size, most=np.inf)
        has_large_row_groups = source.format.direct and source.stretch > _SMALL_ROW_GROUP
        return _SourceCost(size=source.size if has_large_row_groups else 0, most=source.stretch)
