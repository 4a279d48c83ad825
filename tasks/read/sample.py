"""Reading a source without the `unpack` stage: benchmark files, and the samples of a trial."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from ...infra.formats import ranges, staging
from ...infra.formats.doubts import Doubts
from ...infra.storage import no_progress
from .sources import Source


@dataclass(frozen=True)
class Peek:
    reader: ranges.Reader
    share: float  # The share of the source that the reader covers.
    doubts: Doubts  # The doubts that came up while the source was copied.


@contextlib.contextmanager
def peek(source: Source, limit: int | None = None) -> Iterator[Peek]:
    """Open a source, through a temporary copy if it is not seekable.

    Unless the source is a table, the copy ends after about `limit` stored bytes.
    """
    tabular, share = source.format.tabular, 1.0
    if source.format.direct:
        yield Peek(ranges.reader(source.uri, tabular, source.options), share, {})
        return
    doubts: Doubts = {}
    with tempfile.NamedTemporaryFile() as copy:
        if tabular or limit is None:
            doubts = staging.stage(source.uri, source.format, source.options, copy, no_progress).doubts
            is_staged = True
        else:
            share = _copy_first_lines(source, limit, copy, doubts)
            is_staged = False  # These are plain lines, not frames.
        copy.flush()
        yield Peek(ranges.reader(copy.name, tabular, source.options, is_staged), share, doubts)


def _copy_first_lines(source: Source, limit: int, copy: IO[bytes], doubts: Doubts) -> float:
    """Stop at the first line end after `limit` stored bytes, and return the share that was copied."""
    reads: list[int] = []
    copied = latest = 0  # Both count stored bytes.
    for block in source.lines(reads.append, doubts):
        # The latest read counts as copied only once another follows, since its lines are still to come.
        if any(reads):
            copied, latest = copied + latest, sum(reads)
        reads.clear()
        if copied >= limit and (end := block.find(b"\n") + 1):
            copy.write(block[:end])
            return copied / source.file.size
        copy.write(block)
    return 1.0
