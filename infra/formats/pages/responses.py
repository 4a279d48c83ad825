"""An HTTP response as a crawler stored it."""

import io
import re
import zlib
from dataclasses import dataclass
from typing import Any

from ..streams import compression_of, zstd

_STATUS = re.compile(rb"\s*HTTP/[\d.]+ +(\d{3})")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_HEADER = re.compile(rb"\n(content-type|content-encoding|transfer-encoding)[ \t]*:([^\n]*)", re.IGNORECASE)
_FIRST_CHUNK = re.compile(rb"[0-9a-fA-F]+[ \t]*(;[^\n]*)?\r?\n")
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]")


class BrokenBody(Exception):
    """The message is the reason for rejecting the page."""


@dataclass(frozen=True)
class Head:
    status: int
    headers: dict[str, str]  # Those that say how to read the body.
    size: int = 0


def parse_head(start: bytes) -> Head | None:
    """None if these bytes do not begin with a status line and headers."""
    if not (status := _STATUS.match(start)):
        return None
    size = end.end() if (end := _END_OF_HEAD.search(start, status.end())) else len(start)
    found = _HEADER.findall(start, 0, size)
    return Head(int(status[1]), {k.decode().lower(): v.decode("latin-1").strip() for k, v in found}, size)


def decode_body(body: bytes, head: Head, limit: int) -> bytes:
    """Undo chunking and compression. Of a body that is too large, little more than `limit` bytes come.

    Many crawlers store a body that they have decoded under the headers that it came with. So a header counts
    only if the body agrees with it.
    """
    transfer, content = (head.headers.get(f"{kind}-encoding", "").lower() for kind in ("transfer", "content"))
    if "chunked" in transfer and _FIRST_CHUNK.match(body):
        body = _without_chunks(body)
    for coding in reversed(re.findall(r"gzip|deflate|zstd|\bbr\b", f"{content} {transfer}")):
        if body and len(body) <= limit and _is_encoded(body, coding):
            body = _decompress(body, coding, limit + 1)
    return body


def _without_chunks(body: bytes) -> bytes:
    from fastwarc.stream_io import ChunkedReader

    try:
        return ChunkedReader(io.BytesIO(body)).read()
    except OSError:
        raise BrokenBody("its chunked HTTP body is cut short or corrupt") from None


def _is_encoded(body: bytes, coding: str) -> bool:
    """Deflate and Brotli have no magic number."""
    return compression_of(body) == coding if coding in ("gzip", "zstd") else not _MARKUP.match(body)


def _decompress(body: bytes, coding: str, most: int) -> bytes:
    from fastwarc.stream_io import BrotliReader

    try:
        if coding == "br":
            return BrotliReader(io.BytesIO(body)).read(most)
        decoder: Any = zstd.ZstdDecompressor() if coding == "zstd" else zlib.decompressobj(_window_bits(body))
        data: bytes = decoder.decompress(body, most)
        if decoder.eof or len(data) == most:
            return data
    except (OSError, zlib.error, zstd.ZstdError):
        pass
    raise BrokenBody(f"its HTTP body is cut short or corrupt ({coding})")


def _window_bits(body: bytes) -> int:
    """Servers send "deflate" both with zlib's header and without."""
    has_header = compression_of(body) == "gzip" or (body[0] & 15 == 8 and int.from_bytes(body[:2]) % 31 == 0)
    return 32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
