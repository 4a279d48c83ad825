"""Files on an HTTP server, and folders where the server has index pages.

fsspec's own HTTP file system is not used. It reports a failing server as a missing file, cannot seek where
a server ignores ranges, and takes any link on a page for a file of the folder.
"""

import contextlib
import contextvars
import errno
import functools
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

import httpx

from .addresses import parent
from .file_info import FileInfo, remote_info
from .ranged_file import RangedFile
from .web_index import read_index
from .web_requests import get, host_of, is_page, with_retries

DATE_SECONDS = 1.1  # After this long, another write gives a file another Last-Modified.

_DEEPEST_FOLDER = 40
_PROBES_AT_ONCE = 8

# A gzip or zstd answer is read like a compressed file. These cannot be told by their first bytes.
_UNREADABLE_ENCODINGS = {"br", "deflate", "compress"}
# A file with such a name is read as plain text, whatever it holds.
_TEXT_NAME = re.compile(r".*/([^/.]*|[^/]*\.txt(\.\w+)?)", re.IGNORECASE)
_PAGE_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)

_without_ranges: set[str] = set()  # The hosts that have sent a whole file instead of a range.


def ignores_ranges(uri: str) -> bool:
    """Whether the host has answered a request of this process for a range with a whole file."""
    return host_of(uri) in _without_ranges


def info(uri: str) -> FileInfo | None:
    if not parent(uri) or not (head := _probe(uri)) or head.is_folder:
        return None
    version = head.etag or head.modified
    if head.is_fresh and not head.etag:
        # The date is in whole seconds, and some servers always give the present time.
        time.sleep(DATE_SECONDS)
        if not (head := _probe(uri)):
            return None
        if version != head.modified:
            version = None
    size = head.size
    if size is None and version:
        size = _size_of_version(uri, version)
    return remote_info(uri, size, version, functools.partial(_download, uri))


def is_folder(uri: str) -> bool:
    try:
        return bool(read_index(uri).children)
    except OSError as error:
        if error.errno == errno.EIO:
            raise
        return False  # Many servers refuse their folders in some way, and serve the files.


def entries(folder: str) -> Iterator[tuple[str, FileInfo | None]]:
    def describe(context: contextvars.Context, uri: str) -> tuple[str, FileInfo | None]:
        if children[uri]:
            return uri, None
        if (found := context.copy().run(info, uri)) or context.copy().run(is_folder, uri):
            return uri, found
        raise FileNotFoundError(errno.ENOENT, "its folder's page links to it, but it is not there", uri)

    if folder.count("/") > _DEEPEST_FOLDER:
        raise OSError(errno.ELOOP, "the server's index pages lead on without end; name the files", folder)
    index = read_index(folder)
    if index.has_more_pages:
        raise OSError(errno.EIO, "its index has several pages; name the files", folder)
    children = index.children
    with ThreadPoolExecutor(_PROBES_AT_ONCE) as threads:
        yield from threads.map(functools.partial(describe, contextvars.copy_context()), children)


def open_read(uri: str) -> RangedFile:
    if not (head := _probe(uri)):
        raise FileNotFoundError(errno.ENOENT, "the server has no such file", uri)
    if (size := head.size) is None:
        version = head.etag or (None if head.is_fresh else head.modified)
        size = _size_of_version(uri, version) if version else sum(map(len, _download(uri)))
    reader = _Reader(uri, ranged=head.size is not None)
    file = RangedFile(uri, size, reader.fetch, reader.close)
    # Some servers call every file HTML, so the content decides.
    if (
        size
        and head.is_page
        and _TEXT_NAME.fullmatch(uri)
        and _PAGE_START.match(reader.fetch(0, min(size, 512)))
    ):
        file.close()
        raise OSError(errno.EIO, "the server sent a web page, such as a sign-in form, instead of a file", uri)
    return file


@dataclass(frozen=True)
class _Head:
    """What a server's response headers say about an address."""

    size: int | None
    etag: str | None
    modified: str | None
    is_fresh: bool  # It was modified within a second of the answer.
    is_page: bool  # The server calls it HTML.
    is_folder: bool


def _probe(uri: str) -> _Head | None:
    """Ask for the first byte. Unlike HEAD, every server supports that, and it shows whether ranges work."""

    def probe() -> _Head:
        with get(uri, "0-0") as response:
            headers = response.headers
            if headers.get("Content-Length") == "1":
                list(response.iter_raw())  # The connection can then be used again.
        size = _size_of_file(response)
        if (response.status_code == 416 or not _is_range(response)) and size != 0 and not is_page(response):
            _without_ranges.add(host_of(uri))
        modified, now = _seconds(headers.get("Last-Modified")), _seconds(headers.get("Date"))
        has_no_suffix = "." not in uri.rpartition("/")[2]
        return _Head(
            size,
            etag=headers.get("ETag", "").removeprefix("W/").strip('"') or None,
            modified=None if modified is None else str(modified),
            is_fresh=modified is not None and abs((now or time.time()) - modified) <= 1,
            is_page=is_page(response),
            is_folder=is_page(response)
            and (response.url.path.endswith("/") or (has_no_suffix and is_folder(uri))),
        )

    try:
        return with_retries(uri, probe)
    except FileNotFoundError:
        return None


def _is_range(response: httpx.Response) -> bool:
    """Some servers send a range with the status of a whole file."""
    return response.status_code != 200 or "Content-Range" in response.headers


def _size_of_file(response: httpx.Response) -> int | None:
    """None if the file must be downloaded whole, and its bytes counted."""
    header = "Content-Range" if _is_range(response) else "Content-Length"
    length = response.headers.get(header, "").rpartition("/")[2]
    if response.status_code == 416:  # The file is empty, or the server refuses all ranges.
        return 0 if length == "0" else None
    return int(length) if length.isdecimal() else None


@functools.lru_cache(maxsize=1024)
def _size_of_version(uri: str, version: str) -> int:
    """Download a file to count its bytes. `version` serves only as part of the cache's key."""
    return sum(map(len, _download(uri)))


def _download(uri: str) -> Iterator[bytes]:
    with contextlib.closing(_Reader(uri, ranged=False)) as reader:
        start = 0
        while block := reader.fetch(start, start + (1 << 20)):
            start += len(block)
            yield block


class _Reader:
    """Fetches ranges. A server that ignores them sends the whole file, which is kept open and read on."""

    def __init__(self, uri: str, ranged: bool) -> None:
        self._uri, self._ranged = uri, ranged
        self._response = contextlib.ExitStack()
        self._blocks: Iterator[bytes] | None = None
        self._left = b""  # What has been received and not used.
        self._place = 0  # Where that starts in the file.

    def fetch(self, start: int, stop: int) -> bytes:
        return with_retries(self._uri, functools.partial(self._fetch_once, start, stop))

    def close(self) -> None:
        self._blocks = None
        self._response.close()

    def _fetch_once(self, start: int, stop: int) -> bytes:
        try:
            must_ask = self._blocks is None or start < self._place
            is_range = must_ask and self._request(start, stop)
            assert self._blocks is not None
            found = bytearray()
            while self._place < stop and (block := self._left or next(self._blocks, b"")):
                used, self._left = block[: stop - self._place], block[stop - self._place :]
                found += used[max(0, start - self._place) :]
                self._place += len(used)
            if is_range:
                next(self._blocks, None)  # Reaching the end lets the connection be used again.
                self.close()
            return bytes(found)
        except BaseException:
            self.close()
            raise

    def _request(self, start: int, stop: int) -> bool:
        """Request a range, and return whether the server sends only that rather than the whole file."""
        self.close()
        response = self._response.enter_context(get(self._uri, f"{start}-{stop - 1}" if self._ranged else ""))
        if (encoding := response.headers.get("Content-Encoding", "").lower()) in _UNREADABLE_ENCODINGS:
            raise OSError(
                errno.EIO, f"the server compresses it with {encoding}; download it first", self._uri
            )
        is_range = _is_range(response)
        if is_range and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            raise OSError(errno.EIO, "the server sent another range than was asked for", self._uri)
        # These are the stored bytes even under a Content-Encoding, since ranges and lengths count those.
        self._blocks = filter(None, response.iter_raw())
        self._left, self._place = b"", start if is_range else 0
        return is_range


def _seconds(date: str | None) -> int | None:
    return mktime_tz(parsed) if date and (parsed := parsedate_tz(date)) else None
