"""The bytes of a source in blocks of bounded size, with any compression taken off."""

import bz2
import functools
import gzip
import io
import lzma
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from isal import igzip, isal_zlib

from .. import storage
from ..errors import DamagedSource
from ..storage import Progress, no_progress

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK = 1 << 20
_FED_AT_ONCE = 1 << 18

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # a frame, or a skippable one
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
_ANY_WINDOW: Any = {zstd.DecompressionParameter.window_log_max: 31}
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "zstd": functools.partial(zstd.ZstdDecompressor, options=_ANY_WINDOW),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}


def compression_of(head: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


def read_blocks(
    uri: str, compression: Sequence[str], progress: Progress = no_progress, size: int = BLOCK
) -> Iterator[bytes]:
    """Blocks of at most `size` bytes. `compression` lists the layers, the outermost first."""
    blocks = _stored(uri, min(size, _FED_AT_ONCE) if compression else size, progress, size)
    for layer in compression:
        blocks = _decompress(uri, layer, blocks, size)
    for block in blocks:
        progress(0)  # shows that the task is alive, since one stored block can take long to expand
        yield block


def _stored(uri: str, step: int, progress: Progress, size: int) -> Iterator[bytes]:
    """The stored bytes, read `size` at a time but yielded `step` at a time, so `progress` stays accurate."""
    for block in storage.read_blocks(uri, no_progress, size):
        for start in range(0, len(block), step):
            progress(len(piece := block[start : start + step]))
            yield piece


def read_head(uri: str, compression: Sequence[str], size: int) -> bytes:
    return as_file(read_blocks(uri, compression, size=1 << 16)).read(size)


def as_file(blocks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_BlockFile(blocks), 1 << 16)


def is_corruption(error: BaseException) -> bool:
    """Whether an error that was raised during decoding means bad data, rather than failing storage.

    Decoders report bad data as a bare OSError, while storage errors have an errno or a subclass.
    """
    return not isinstance(error, OSError) or (
        type(error) in (OSError, gzip.BadGzipFile) and error.errno is None
    )


def _decompress(uri: str, layer: str, blocks: Iterator[bytes], size: int) -> Iterator[bytes]:
    try:
        if layer == "gzip":
            with igzip.open(as_file(blocks)) as file:
                yield from iter(functools.partial(file.read, size), b"")
        else:
            yield from _members(_DECOMPRESSORS[layer], blocks, size)
    except EOFError:
        raise DamagedSource(uri, f"its {layer} data is cut short") from None
    except (OSError, isal_zlib.IsalError, zstd.ZstdError, lzma.LZMAError) as error:  # type: ignore[misc]
        if not is_corruption(error):
            raise
        raise DamagedSource(uri, f"its {layer} data is corrupt ({error})") from None


def _members(start: Callable[[], Any], blocks: Iterator[bytes], size: int) -> Iterator[bytes]:
    """Decompress concatenated members. `bz2.open` and `lzma.open` would take a corrupt one for the end."""
    member = None
    for data in blocks:
        while data:
            if member is None:
                if not (data := data.lstrip(b"\0")):  # padding
                    break
                member = start()
            while not member.eof and (data or not member.needs_input):
                if block := member.decompress(data, size):
                    yield block
                data = b""
            if member.eof:
                data, member = member.unused_data, None
    if member is not None:
        raise EOFError


class _BlockFile(io.RawIOBase):
    """An iterator of blocks as a file that can only be read forward."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(left))
        buffer[:size] = left[:size]
        self._left = left[size:]
        return size
