"""Staging: copying a source that is not seekable into a file that can be read by range."""

from collections.abc import Iterator
from typing import IO

from ..storage import Progress
from .detect import Format
from .options import ReadOptions
from .registry import FORMATS
from .streams import BLOCK, read_blocks
from .tables.rechunk import rechunk
from .text.encoding import to_utf8, with_lf


def stage(uri: str, format: Format, options: ReadOptions, sink: IO[bytes], progress: Progress) -> None:
    """Write a table as an Arrow file, and anything else as JSON Lines. The sink is left open."""
    if format.tabular:
        rechunk(uri, format.name == "parquet", format.compression, sink, progress)
    else:
        sink.writelines(staged_lines(uri, format, options, progress))


def staged_lines(uri: str, format: Format, options: ReadOptions, progress: Progress) -> Iterator[bytes]:
    """The source as JSON Lines in which line n is record n. A block may end in the middle of a line."""
    entry = FORMATS[format.name]
    blocks = to_utf8(read_blocks(uri, format.compression, progress), format.encoding)
    if entry.wants_lf:
        blocks = with_lf(blocks, format.lone_cr)
    small_pieces = bytearray()
    for piece in entry.load().record_lines(uri, blocks, format.json or format.csv, options):
        if len(small_pieces) + len(piece) < BLOCK // 4:
            small_pieces += piece
        else:
            yield from (bytes(small_pieces), piece)
            small_pieces.clear()
    yield bytes(small_pieces)
