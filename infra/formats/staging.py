"""Streaming a source that cannot be entered in the middle into one file that can."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from .detect import Format
from .options import ReadOptions
from .streams import BLOCK, read_blocks
from .tables.rechunk import rechunk
from .text import delimited, plain_text, wet
from .text.encoding import to_utf8, with_last_line_ended, with_lf


def stage(
    uri: str, format: Format, options: ReadOptions, sink: BinaryIO, progress: Callable[[int], None]
) -> None:
    """Write a table as an Arrow file, and anything else as JSON Lines in which line n is record n.

    `progress` is told of each further number of stored bytes consumed. The sink is left open.
    """
    if format.tabular:
        rechunk(uri, format.name == "parquet", format.compression, sink, progress)
        return
    blocks = to_utf8(uri, read_blocks(uri, format.compression, progress), format.encoding, format.guessed)
    held = bytearray()
    for piece in _record_lines(uri, blocks, format, options):
        if len(held) + len(piece) < BLOCK // 4:
            held += piece
            continue
        sink.write(bytes(held))
        sink.write(piece)
        held.clear()
    sink.write(bytes(held))


def _record_lines(uri: str, blocks: Iterator[bytes], format: Format, options: ReadOptions) -> Iterator[bytes]:
    if format.json:
        from .json import arrays as json_array  # Numba takes long to load

        return json_array.record_lines(uri, blocks, format.json, key_given=options.records_key is not None)
    if format.csv:
        return delimited.record_lines(uri, blocks, format.csv, options)
    if format.name == "wet":
        return wet.record_lines(uri, blocks, options.max_record_size)
    blocks = with_lf(blocks, format.lone_cr)
    # JSON Lines pass through unparsed: the range reader judges each line, as it does in a plain file.
    return plain_text.record_lines(blocks, options) if format.name == "text" else with_last_line_ended(blocks)
