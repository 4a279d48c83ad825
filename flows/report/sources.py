"""What the report and the card say of the sources, from one pass in which only a few of them are held."""

import bisect
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ...infra.output.manifest import SPLITS, SourceEntry, Totals
from .tables import Largest

_LISTED = 30
_WARNED_OF = 5


@dataclass(frozen=True)
class SourceRow:
    entry: SourceEntry
    losses: list[tuple[str, int]]  # "rejected" or a step, and the records lost to it, the most first.


class SourceSummary:
    def __init__(self, sources: Iterable[tuple[SourceEntry, Mapping[str, int]]] = ()) -> None:
        self.count = self.size = 0
        self.worst: list[SourceRow] = []  # The sources that kept the smallest share of their records.
        self.largest = Largest()  # The sources that gave the most records.
        self.folder = ""  # The folder that holds all sources, with its last slash.
        self._heaviest: list[SourceRow] = []  # Of the sources that lost over half, those that lost the most.
        self._heavy = 0  # How many sources lost over half of their records.
        for entry, fates in sources:
            self.add(entry, fates)

    def add(self, entry: SourceEntry, fates: Mapping[str, int]) -> None:
        """`fates` counts the source's records as kept, as rejected, or under the step that removed them."""
        if not (self.count and entry.uri.startswith(self.folder)):
            shared = os.path.commonprefix([self.folder, entry.uri]) if self.count else entry.uri  # noqa: RUF071
            self.folder = shared[: shared.rfind("/") + 1]
        self.count += 1
        self.size += entry.size
        self.largest.add(entry.uri, entry.totals or {SPLITS[0]: Totals(records=entry.counts.kept)})
        row = SourceRow(
            entry, Counter({fate: n for fate, n in fates.items() if n and fate != "kept"}).most_common()
        )
        bisect.insort(self.worst, row, key=_share_kept)
        del self.worst[_LISTED:]
        if entry.counts.read > max(1, 2 * entry.counts.kept):  # A source of one record loses all or none.
            self._heavy += 1
            bisect.insort(self._heaviest, row, key=lambda row: row.entry.counts.kept - row.entry.counts.read)
            del self._heaviest[_WARNED_OF:]

    def relative(self, text: str, most: int = 500) -> str:
        """The text without the sources' folder at its start."""
        return (text if self.folder == "/" else text.removeprefix(self.folder))[:most]

    def warnings(self) -> Iterator[str]:
        for row in self._heaviest:
            counts, (cause, most) = row.entry.counts, row.losses[0]
            lost, fate = counts.read - counts.kept, cause if cause == "rejected" else f"removed by {cause}"
            yield (
                f"{row.entry.uri} lost {lost:,} of its {counts.read:,} records ({lost / counts.read:.0%}); "
                f"{most:,} were {fate}"
            )
        if self._heavy > _WARNED_OF:
            yield f"{self._heavy - _WARNED_OF:,} more sources lost most of their records"


def _share_kept(row: SourceRow) -> float:
    counts = row.entry.counts
    return counts.kept / counts.read if counts.read else 1
