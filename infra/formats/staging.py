"""Any source as a stream of JSON Lines, and staging: copying it into pieces that can be read by range."""

import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from ..errors import ShardwiseError
from ..storage import Progress, no_progress
from .detect import Format
from .doubts import Doubt, Doubts
from .frames import FRAME_BYTES, write_frames
from .options import ReadOptions
from .registry import FORMATS
from .streams import BLOCK, read_blocks
from .tables.rechunk import rechunk
from .text.encoding import contradiction, to_utf8, with_lf


@dataclass(frozen=True)
class Copy:
    """What staging a source has produced."""

    size: int  # In bytes, unpacked.
    doubts: Doubts


def stage(
    uri: str, format: Format, options: ReadOptions, sink: IO[bytes], progress: Progress, shrink: int = 1
) -> Copy:
    """Write a table as an Arrow file, and anything else as JSON Lines in frames. The sink is left open.

    The pieces are `shrink` times smaller than usual.
    """
    doubts: Doubts = {}
    if format.tabular:
        size = rechunk(uri, format.name == "parquet", format.compression, sink, progress, shrink)
    else:
        lines = staged_lines(uri, format, options, progress, doubts)
        size = write_frames(lines, sink, max(1, FRAME_BYTES // shrink))
    return Copy(size, doubts)


def find_doubts(uri: str, format: Format, options: ReadOptions) -> Doubts:
    """The doubts about a source, with no copy made. A source that cannot be read is no error here."""
    doubts = dict(format.doubts)
    # JSON is judged by its start alone, since staging it would load Numba into the caller.
    if not format.tabular and format.name not in ("json", "jsonl"):
        with contextlib.suppress(ShardwiseError):
            deque(staged_lines(uri, format, options, no_progress, doubts), maxlen=0)
    return doubts


def staged_lines(
    uri: str, format: Format, options: ReadOptions, progress: Progress, doubts: Doubts | None = None
) -> Iterator[bytes]:
    """The source as JSON Lines in which line n is record n. A block may end in the middle of a line.

    What raises a doubt on the way is added to `doubts`.
    """
    entry = FORMATS[format.name]
    if doubts is None:
        doubts = {}
    blocks = read_blocks(uri, format.compression, progress)
    if options.encoding and not options.encoding.startswith("utf") and format.name != "warc":
        blocks = _watch_encoding(blocks, options.encoding, doubts)
    if not entry.holds_pages:
        blocks = to_utf8(blocks, format.encoding)
    if entry.wants_lf:
        blocks = with_lf(blocks, format.lone_cr)
    small_pieces = bytearray()
    for piece in entry.load().record_lines(uri, blocks, format.json or format.csv, options):
        if type(piece) is Doubt:
            doubts.setdefault(piece.kind, piece.detail)
        elif len(small_pieces) + len(piece) < BLOCK // 4:
            small_pieces += piece
        else:
            yield from (bytes(small_pieces), piece)
            small_pieces.clear()
    yield bytes(small_pieces)


def _watch_encoding(blocks: Iterator[bytes], encoding: str, doubts: Doubts) -> Iterator[bytes]:
    """Pass the blocks on, and add a doubt if any of them is UTF-8 rather than the named code page."""
    for block in blocks:
        if "other encoding" not in doubts and contradiction(block, encoding) == "UTF-8":
            doubts["other encoding"] = "UTF-8"
        yield block
