"""What the survey reads of a stream: its start, to estimate its size, and sometimes later samples."""

import functools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from ...infra.formats.json.line_stream import Stream
from ...infra.formats.streams import BLOCK
from ...infra.sizes import MB
from ...infra.storage import Progress
from .sources import LARGEST_STREAM, Source

HEAD_BYTES = 8 * MB
# The compression ratio is trusted after this many stored bytes, or this many unpacked ones. It takes some
# megabytes, because a decoder reads up to half a megabyte ahead of what it has returned.
_LEAST_STORED = 2 * MB
_ENOUGH_UNPACKED = 64 * MB
_MOST_PLACES = 8


@dataclass(frozen=True)
class Head:
    source: Source
    lines: bytes  # The first lines of the stream. The last of them is complete.
    is_whole: bool  # Whether they are the whole stream.
    size: int  # The stream's unpacked size. It is an estimate, unless the stream was read to its end.

    def all_lines(self, progress: Progress) -> Iterator[bytes]:
        """The whole stream. Its file is opened again only if more than the head is asked for."""
        yield self.lines
        if not self.is_whole:
            rest = Stream(lambda: self.source.lines(lambda size: progress(0)))
            rest.seek(len(self.lines))
            yield from iter(functools.partial(rest.read, BLOCK), b"")


def read_head(source: Source, progress: Progress) -> Head:
    stored = 0

    def count(size: int) -> None:
        nonlocal stored
        stored += size
        progress(0)

    stream = Stream(lambda: source.lines(count))
    if len(data := stream.read(HEAD_BYTES)) < HEAD_BYTES:
        return Head(source, data, True, len(data))
    limit = source.stream_limit(LARGEST_STREAM)
    while not _is_enough(stored, stream.position, source.file.size, limit):
        if not stream.read(BLOCK):
            break
    return Head(source, data[: data.rfind(b"\n") + 1], False, stream.position * source.file.size // stored)


def spaced_lines(source: Source, size: int, longest_line: int, progress: Progress) -> list[bytes]:
    """About `size` bytes of lines from each of a few evenly spaced places, and from the end.

    The stream's length shows only at its end, so every other place is dropped whenever there are too many.
    """
    stream, spacing = Stream(lambda: source.lines(lambda size: progress(0))), 1
    places: dict[int, bytes] = {}
    last: deque[tuple[int, bytes]] = deque(maxlen=2)  # The very last block may be short.
    for number, block in enumerate(iter(lambda: stream.read_lines(size, longest_line), b"")):
        last.append((number, block))
        if number % spacing == 0:
            places[number] = block
        if len(places) > _MOST_PLACES:
            spacing *= 2
            places = {n: lines for n, lines in places.items() if n % spacing == 0}
    return list((places | dict(last)).values())


def _is_enough(stored: int, unpacked: int, size: int, limit: int) -> bool:
    """Whether what was read of a file of this `size` is enough to estimate the rest from.

    A start that compresses unusually well must not get an ordinary source staged. So one that looks too large
    to stream is read on, until it looks ordinary or is too large even if the rest is not compressed at all.
    """
    if stored < _LEAST_STORED and unpacked < _ENOUGH_UNPACKED:
        return False
    looks_ordinary = unpacked * size <= stored * limit
    is_surely_too_large = unpacked + size - stored > limit
    return looks_ordinary or is_surely_too_large
