"""Plain text as records with one field, `text`. The blocks are UTF-8 with LF line ends."""

import itertools
from collections.abc import Iterable, Iterator

import msgspec

from ..options import ReadOptions
from ..rejection import UNDECODABLE, rejection_line, too_large
from ..streams import BLOCK, as_file


def record_lines(uri: str, blocks: Iterator[bytes], layout: None, options: ReadOptions) -> Iterator[bytes]:
    """Of a text that is too large, only a little more than the limit is held."""
    limit = options.max_record_size

    def is_blank(text: bytes) -> bool:
        return len(text) <= limit and not text.strip()  # Of a longer one, only the start is known.

    texts: Iterable[bytes] = _lines(blocks, limit)
    if options.text_unit == "paragraph":
        runs = itertools.groupby(texts, is_blank)
        texts = (_joined(lines, b"\n", limit) for blank, lines in runs if not blank)
    elif options.text_unit == "file":
        texts = [_joined(blocks, b"", limit)]
    for text in texts:
        if len(text) > limit:
            yield rejection_line(too_large(limit), text)
        else:
            yield text_line(text, {}) if text.strip() else b"\n"


def text_line(text: bytes, fields: dict[str, str]) -> bytes:
    """The staged line for a text, which follows the other fields."""
    try:
        return msgspec.json.encode({**fields, "text": text.decode()}) + b"\n"
    except UnicodeDecodeError:
        return rejection_line(UNDECODABLE, text)


def _lines(blocks: Iterator[bytes], limit: int) -> Iterator[bytes]:
    file = as_file(blocks)
    while line := file.readline(limit + 1):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(BLOCK)
        yield line.removesuffix(b"\n")


def _joined(pieces: Iterable[bytes], separator: bytes, limit: int) -> bytes:
    text = bytearray()
    for piece in pieces:
        if len(text) <= limit:
            text += separator + piece if text else piece
    return bytes(text)
