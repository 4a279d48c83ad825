"""Files on an HTTP server, and folders where the server has index pages.

fsspec's own HTTP file system is not used. It reports a failing server as a missing file, cannot seek where
a server ignores ranges, and takes any link on a page for a file of the folder.
"""

import contextlib
import contextvars
import errno
import functools
import html.parser
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar
from urllib.parse import urljoin

import httpx
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

from ..errors import InputError
from .addresses import absolute, is_web, is_within, parent
from .file_info import FileInfo, remote_info
from .ranged_file import RangedFile

T = TypeVar("T")

RETRY_SECONDS = 120.0
FIRST_RETRY_SECONDS = 15.0  # A host that has never answered is more likely mistyped than down.
DATE_SECONDS = 1.1  # After this long, another write gives a file another Last-Modified.

_BUSY_STATUSES = {408, 429, 500, 502, 503, 504}
_MOST_REDIRECTS = 10
_LARGEST_PAGE = 64 << 20
_DEEPEST = 40
_LOOKS_AT_ONCE = 8

_answered: set[str] = set()  # This and the next hold hosts.
_without_ranges: set[str] = set()
_roots: contextvars.ContextVar[Sequence[str] | None] = contextvars.ContextVar("roots", default=None)
_sending = contextvars.ContextVar("sending", default=False)

# httpx logs the address of each request, and one that a server redirects to often holds a signature.
logging.getLogger("httpx").addFilter(lambda record: not _sending.get())


@contextlib.contextmanager
def redirects_within(roots: Sequence[str]) -> Iterator[None]:
    """Inside this block, a redirect that leads outside `roots` is refused before it is followed."""
    token = _roots.set(roots)
    try:
        yield
    finally:
        _roots.reset(token)


def ignores_ranges(uri: str) -> bool:
    """Whether the host has answered a request of this process for a range with a whole file."""
    return _host(uri) in _without_ranges


def info(uri: str) -> FileInfo | None:
    if not parent(uri) or not (head := _look(uri)) or head.is_folder:
        return None
    version = head.etag or head.modified
    if head.is_fresh and not head.etag:
        # The date is in whole seconds, and some servers always give the present time.
        time.sleep(DATE_SECONDS)
        if not (head := _look(uri)):
            return None
        version = version if version == head.modified else None
    size = head.size if head.size is not None or not version else _size_of_version(uri, version)
    return remote_info(uri, size, version, functools.partial(_download, uri))


def is_folder(uri: str) -> bool:
    try:
        return bool(_children(uri))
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

    if folder.count("/") > _DEEPEST:
        raise OSError(errno.ELOOP, "the server's index pages lead on without end; name the files", folder)
    children = _children(folder)
    with ThreadPoolExecutor(_LOOKS_AT_ONCE) as threads:
        yield from threads.map(functools.partial(describe, contextvars.copy_context()), children)


def open_read(uri: str) -> RangedFile:
    if not (head := _look(uri)):
        raise FileNotFoundError(errno.ENOENT, "the server has no such file", uri)
    if (size := head.size) is None:
        version = head.etag or (None if head.is_fresh else head.modified)
        size = _size_of_version(uri, version) if version else sum(map(len, _download(uri)))
    reader = _Reader(uri, ranged=head.size is not None)
    return RangedFile(uri, size, reader.fetch, reader.close)


@dataclass(frozen=True)
class _Head:
    size: int | None
    etag: str | None
    modified: str | None
    is_fresh: bool  # It was modified within a second of the answer.
    is_folder: bool


def _look(uri: str) -> _Head | None:
    """Ask for the first byte. Unlike HEAD, every server supports that, and it shows whether ranges work."""

    def look() -> _Head:
        with _get(uri, "0-0") as response:
            headers, status = response.headers, response.status_code
            if status == 206 and int(headers.get("Content-Length", 1)) == 1:
                response.read()  # The connection can then be used again.
        length = headers.get("Content-Length" if status == 200 else "Content-Range", "").rpartition("/")[2]
        size = 0 if status == 416 else int(length) if length.isdecimal() else None
        if status == 200 and size != 0 and not _is_page(response):
            _without_ranges.add(_host(uri))
        modified, now = _seconds(headers.get("Last-Modified")), _seconds(headers.get("Date"))
        has_no_suffix = "." not in uri.rpartition("/")[2]
        return _Head(
            size,
            headers.get("ETag", "").removeprefix("W/").strip('"') or None,
            None if modified is None else str(modified),
            modified is not None and abs((now or time.time()) - modified) <= 1,
            _is_page(response) and (response.url.path.endswith("/") or (has_no_suffix and is_folder(uri))),
        )

    try:
        return _patiently(uri, look)
    except FileNotFoundError:
        return None


@functools.lru_cache(maxsize=1024)
def _size_of_version(uri: str, version: str) -> int:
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
        return _patiently(self._uri, functools.partial(self._fetch_once, start, stop))

    def close(self) -> None:
        self._blocks = None
        self._response.close()

    def _fetch_once(self, start: int, stop: int) -> bytes:
        try:
            is_range = (self._blocks is None or start < self._place) and self._request(start, stop)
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
        """Returns whether the answer is the range alone."""
        self.close()
        response = self._response.enter_context(
            _get(self._uri, f"{start}-{stop - 1}" if self._ranged else "")
        )
        is_range = response.status_code != 200
        if is_range and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            raise OSError(errno.EIO, "the server sent another range than was asked for", self._uri)
        # These are the stored bytes even under a Content-Encoding, since ranges and lengths count those.
        self._blocks = filter(None, response.iter_raw())
        self._left, self._place = b"", start if is_range else 0
        return is_range


def _children(folder: str) -> dict[str, bool]:
    """What a folder's page links to inside that folder, and for each whether it is a folder itself."""

    def read_links() -> tuple[str, list[str]]:
        links = _Links()
        with _get(f"{folder}/") as response:
            for text in response.iter_text() if _is_page(response) else ():
                if response.num_bytes_downloaded > _LARGEST_PAGE:
                    raise OSError(errno.EIO, "its index page is over 64 MB; name the files", folder)
                links.feed(text)
        return str(response.url), links.found

    page, links = _patiently(folder, read_links)
    # Some servers send every unknown address to a page above it.
    if not (base := _address_of(page)) or (base != folder and is_within(folder, base)):
        return {}
    children: dict[str, bool] = {}
    for link in links:
        with contextlib.suppress(ValueError):  # The link is not an address.
            target = re.split("[?#]", urljoin(page, link.strip()))[0]
            if (uri := _address_of(target)) and uri != base and is_within(uri, base):
                name, deeper, _ = uri.removeprefix(f"{base}/").partition("/")
                children[f"{folder}/{name}"] = bool(deeper) or target.endswith("/")
    children.pop(f"{folder}/", None)
    return children


class _Links(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.found.append(link)


def _address_of(url: str) -> str | None:
    """The canonical form of a link, without its query. None if it is nothing that a user could give."""
    try:
        return absolute(re.split("[?#]", url)[0]) if is_web(url) else None
    except InputError:
        return None


@contextlib.contextmanager
def _get(uri: str, byte_range: str = "") -> Iterator[httpx.Response]:
    url = uri
    for _ in range(_MOST_REDIRECTS):
        with contextlib.closing(_send(url, byte_range)) as response:
            _answered.add(_host(uri))
            if not response.next_request:
                if response.status_code not in (200, 206, 416):
                    raise _status_error(response.status_code, uri)
                yield response
                return
            url = str(response.next_request.url)
        target, roots = _address_of(url), _roots.get()
        if roots is not None and not (target and any(is_within(target, root) for root in roots)):
            raise InputError(
                f"{uri} is not allowed: it redirects to {target or 'an address'}, "
                "outside the recipe's inputs and its allow.inputs."
            )
    raise OSError(errno.EIO, "the server redirects without end", uri)


def _send(url: str, byte_range: str) -> httpx.Response:
    client, token = _client(os.getpid()), _sending.set(True)
    try:
        headers = {"Range": f"bytes={byte_range}"} if byte_range else {}
        return client.send(client.build_request("GET", url, headers=headers), stream=True)
    finally:
        _sending.reset(token)


@functools.cache
def _client(process: int) -> httpx.Client:
    """Each process has its own, since a forked one must not share its parent's connections."""
    netrc = os.environ.get("NETRC") or os.path.expanduser("~/.netrc")
    auth: Any = httpx.NetRCAuth(netrc) if os.path.exists(netrc) else None
    limits = httpx.Limits(max_connections=None)
    return httpx.Client(auth=auth, headers={"Accept-Encoding": "identity"}, timeout=60, limits=limits)


class _Busy(Exception):
    """The server may answer differently a moment later."""


def _status_error(status: int, uri: str) -> Exception:
    cause = f"the server answered {status}"
    if status in _BUSY_STATUSES:
        return _Busy(cause)
    if status in (404, 410):
        return FileNotFoundError(errno.ENOENT, cause, uri)
    if status in (401, 403):
        return PermissionError(errno.EACCES, f"{cause} (a password belongs in ~/.netrc)", uri)
    return OSError(errno.EINVAL if status < 500 else errno.EIO, cause, uri)


def _patiently(uri: str, attempt: Callable[[], T]) -> T:
    """Retry passing faults. What is raised in the end has an errno that `files` does not retry again."""
    retrying = Retrying(
        retry=retry_if_exception(_is_transient),
        wait=wait_random_exponential(0.2, max=5),
        stop=stop_after_delay(RETRY_SECONDS if _host(uri) in _answered else FIRST_RETRY_SECONDS),
        reraise=True,
    )
    try:
        return retrying(attempt)
    except (_Busy, httpx.HTTPError, httpx.InvalidURL) as error:
        raise OSError(errno.EIO, f"the request failed ({str(error) or type(error).__name__})", uri) from None


def _is_transient(error: BaseException) -> bool:
    passing = _Busy | httpx.TimeoutException | httpx.NetworkError | httpx.RemoteProtocolError
    return isinstance(error, passing) and "CERTIFICATE_VERIFY_FAILED" not in str(error)


def _is_page(response: httpx.Response) -> bool:
    return response.headers.get("Content-Type", "").startswith(("text/html", "application/xhtml"))


def _seconds(date: str | None) -> int | None:
    return mktime_tz(parsed) if date and (parsed := parsedate_tz(date)) else None


def _host(uri: str) -> str:
    return uri.split("/")[2]
