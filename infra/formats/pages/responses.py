"""An HTTP response as a crawler stored it."""

import contextlib
import io
import re
import zlib
from dataclasses import dataclass
from typing import Any

from ..streams import compression_of, zstd

_STATUS = re.compile(rb"\s*HTTP\S*[ \t]+(\d{3})", re.IGNORECASE)
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_HEADER = re.compile(
    rb"\n(content-(?:type|encoding|length)|transfer-encoding)[ \t]*:((?:[^\n]|\n[ \t])*+)", re.IGNORECASE
)
_FIRST_CHUNK = re.compile(rb"\s*[0-9a-fA-F]+[ \t]*(;[^\n]*)?\r?\n")
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]")
_WITH_MAGIC_NUMBER = ("gzip", "zstd")


class BrokenBody(Exception):
    """The message is the reason for rejecting the page."""


@dataclass(frozen=True)
class Head:
    """The status line and headers of a response, which together take `size` bytes."""

    status: int
    headers: dict[str, str]  # Those that say how to read the body. Their names are in lower case.
    size: int = 0

    def promises_more_than(self, stored: int) -> bool:
        """Whether Content-Length exceeds the stored body. Not every crawler notes a broken connection."""
        length = self.headers.get("content-length", "")
        is_plain = not (self.headers.get("transfer-encoding") or self.headers.get("content-encoding"))
        return is_plain and length.isdecimal() and float(length) > stored


def parse_head(start: bytes) -> Head | None:
    """None if these bytes do not begin with a status line and headers."""
    if not (status := _STATUS.match(start)):
        return None
    size = end.end() if (end := _END_OF_HEAD.search(start, status.end())) else len(start)
    headers: dict[str, str] = {}
    for raw_name, raw_value in _HEADER.findall(start, 0, size):
        name, value = raw_name.decode().lower(), " ".join(raw_value.decode("latin-1").split())
        is_list = name.endswith("-encoding") and name in headers
        headers[name] = f"{headers[name]}, {value}" if is_list else value
    return Head(int(status[1]), headers, size)


def decode_body(body: bytes, head: Head, limit: int) -> bytes:
    """Undo chunking and compression. Decompression stops once the body is longer than `limit`.

    Many crawlers store a body that they have decoded under the headers that it came with, and some drop a
    header but leave the body as it was. So the body's own first bytes count for more than its headers.
    """
    transfer, content = (head.headers.get(f"{kind}-encoding", "").lower() for kind in ("transfer", "content"))
    if _FIRST_CHUNK.match(body):
        body = _without_chunks(body, "chunked" in transfer)
    for named in [*reversed(re.findall(r"gzip|deflate|zstd|\bbr\b", f"{content} {transfer}")), None]:
        if len(body) <= limit and (coding := _coding_of(body, named)):
            body = _decompress(body, coding, limit + 1)
    return body


def _without_chunks(body: bytes, is_declared: bool) -> bytes:
    """Join the chunks. If no header declares them, a failure means that the body just begins like one."""
    from fastwarc.stream_io import ChunkedReader

    with contextlib.suppress(OSError):
        if (joined := ChunkedReader(io.BytesIO(body.lstrip())).read()) or not body.lstrip(b"0\r\n"):
            return joined
    if is_declared:
        raise BrokenBody("its chunked HTTP body is cut short or corrupt")
    return body


def _coding_of(body: bytes, named: str | None) -> str | None:
    """How the body is compressed. Deflate and Brotli have no magic number, so they must be `named`."""
    if (found := compression_of(body)) in _WITH_MAGIC_NUMBER:
        return found
    return None if not body or named in _WITH_MAGIC_NUMBER or _MARKUP.match(body) else named


def _decompress(body: bytes, coding: str, most: int) -> bytes:
    from fastwarc.stream_io import BrotliReader

    with contextlib.suppress(EOFError, OSError, zlib.error, zstd.ZstdError):
        if coding == "br":
            return BrotliReader(io.BytesIO(body)).read(most)
        return _members(body, coding, most)
    raise BrokenBody(f"its HTTP body is cut short or corrupt ({coding})")


def _members(body: bytes, coding: str, most: int) -> bytes:
    """A server may compress a page in several pieces. Other bytes after them are ignored, as browsers do."""
    data = bytearray()
    while True:
        decoder: Any = zstd.ZstdDecompressor() if coding == "zstd" else zlib.decompressobj(_window_bits(body))
        data += decoder.decompress(body, most - len(data))
        if len(data) < most and not decoder.eof:
            raise EOFError
        if len(data) == most or compression_of(body := decoder.unused_data) != coding:
            return bytes(data)


def _window_bits(body: bytes) -> int:
    """The `wbits` argument for zlib. Servers send "deflate" both with zlib's header and without it."""
    has_header = compression_of(body) == "gzip" or (body[0] & 15 == 8 and int.from_bytes(body[:2]) % 31 == 0)
    return 32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
