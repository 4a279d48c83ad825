"""Plain text as records with one field, `text`. The blocks are UTF-8 with LF line ends."""

from collections.abc import Iterator

from ..options import ReadOptions
from .buffer import BoundedBuffer, text_line
from .encoding import with_last_line_ended


def record_lines(uri: str, blocks: Iterator[bytes], layout: None, options: ReadOptions) -> Iterator[bytes]:
    split = {"line": _by_line, "paragraph": _by_paragraph, "file": _whole}[options.text_unit]
    return split(blocks, options.max_record_size)


def _by_line(blocks: Iterator[bytes], limit: int) -> Iterator[bytes]:
    text = BoundedBuffer(limit)
    for block in with_last_line_ended(blocks):
        *lines, rest = block.split(b"\n")
        for line in lines:
            if text.size or len(line) > limit or not line.strip():
                text.add(line)
                yield text.take()
            else:
                yield text_line(line)
        text.add(rest)


def _by_paragraph(blocks: Iterator[bytes], limit: int) -> Iterator[bytes]:
    text = BoundedBuffer(limit)
    indent = b""  # the line so far, while it is blank
    in_line = False
    for block in with_last_line_ended(blocks):
        for index, piece in enumerate(block.split(b"\n")):
            if index:  # a line has ended
                if text.size and not in_line:
                    yield text.take()
                indent, in_line = b"", False
            if in_line:
                text.add(piece)
            elif piece.strip():
                text.add((b"\n" if text.size else b"") + indent + piece)
                in_line = True
            elif len(indent) <= limit:
                indent += piece
    if text.size:
        yield text.take()


def _whole(blocks: Iterator[bytes], limit: int) -> Iterator[bytes]:
    text = BoundedBuffer(limit)
    for block in blocks:
        text.add(block)
    yield text.take()
