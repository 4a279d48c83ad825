"""Telling a slow function from a hung one."""

from collections.abc import Iterator, Sequence
from time import monotonic

from ...records.record import Record
from ...step import BatchContext

_MOST_GROWTH = 16
_SHARE_OF_TIMEOUT = 0.2


class Pacer:
    """Cuts batches into calls that each take a small part of the task timeout, and reports after each.

    The first call gets one record. Later calls grow or shrink by how long the last one took. Both records
    and characters are limited, since a function's time may depend on either.
    """

    def __init__(self) -> None:
        self._records, self._characters = 1.0, 0.0

    def calls(self, records: Sequence[Record], context: BatchContext) -> Iterator[Sequence[Record]]:
        start = 0
        while start < len(records):
            stop, size = start + 1, len(records[start].text)
            limit = min(len(records), start + int(self._records))
            while stop < limit and size + len(records[stop].text) <= self._characters:
                stop, size = stop + 1, size + len(records[stop].text)
            began = monotonic()
            yield records[start:stop]
            factor = min(_MOST_GROWTH, _SHARE_OF_TIMEOUT * context.timeout / (monotonic() - began + 1e-6))
            if factor < 1:  # A quick call never lowers the limits, as it may have been a batch's short end.
                self._records = self._characters = 0
            self._records = max(self._records, (stop - start) * factor)
            self._characters = max(self._characters, size * factor)
            context.alive()
            start = stop
