"""Reading a remote file by ranges, as if it were a local one."""

import errno
from collections.abc import Callable

from fsspec.caching import ReadAheadCache, register_cache
from fsspec.spec import AbstractBufferedFile

MOST_READ_AHEAD = 8 << 20


class GrowingReadAhead(ReadAheadCache):
    """Reads ahead by as much as it has already read, so a short read is cheap and a long one is quick."""

    name = "shardwise"

    @property
    def blocksize(self) -> int:
        return min(self._limit, max(1 << 16, self.total_requested_bytes))

    @blocksize.setter
    def blocksize(self, limit: int) -> None:
        self._limit = limit


register_cache(GrowingReadAhead, clobber=True)


class RangedFile(AbstractBufferedFile):
    """`fetch(start, stop)` gives the bytes. Any other number of them is an error, never an end of file."""

    def __init__(
        self, uri: str, size: int, fetch: Callable[[int, int], bytes], release: Callable[[], None]
    ) -> None:
        self._fetch, self._release = fetch, release
        super().__init__(None, uri, block_size=MOST_READ_AHEAD, cache_type=GrowingReadAhead.name, size=size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        if start >= (end := min(end, self.size)):
            return b""
        if len(block := self._fetch(start, end)) != end - start:
            cause = f"the server sent {len(block):,} bytes where {end - start:,} were asked for"
            raise OSError(errno.EIO, cause, self.path)
        return block

    def close(self) -> None:
        self._release()
        super().close()
