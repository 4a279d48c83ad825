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
import netrc
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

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

# A gzip or zstd answer is read like a compressed file. These cannot be told by their first bytes.
_UNREADABLE_ENCODINGS = {"br", "deflate", "compress"}
# A file with such a name is read as plain text, whatever it holds.
_TEXT_NAME = re.compile(r".*/([^/.]*|[^/]*\.txt(\.\w+)?)", re.IGNORECASE)
_PAGE_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)
_PAGE_NUMBER = re.compile(r"(^|&)(page|p|offset|start|marker|cursor)=(?![01]?(&|\Z))", re.IGNORECASE)

_answered: set[str] = set()  # The hosts that have answered a request.
_without_ranges: set[str] = set()  # The hosts that have sent a whole file instead of a range.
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
        return bool(_read_index(uri).children)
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
    index = _read_index(folder)
    if index.has_more_pages:
        raise OSError(errno.EIO, "its index has several pages; name the files", folder)
    children = index.children
    with ThreadPoolExecutor(_LOOKS_AT_ONCE) as threads:
        yield from threads.map(functools.partial(describe, contextvars.copy_context()), children)


def open_read(uri: str) -> RangedFile:
    if not (head := _look(uri)):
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
    size: int | None
    etag: str | None
    modified: str | None
    is_fresh: bool  # It was modified within a second of the answer.
    is_page: bool  # The server calls it HTML.
    is_folder: bool


def _look(uri: str) -> _Head | None:
    """Ask for the first byte. Unlike HEAD, every server supports that, and it shows whether ranges work."""

    def look() -> _Head:
        with _get(uri, "0-0") as response:
            headers = response.headers
            if headers.get("Content-Length") == "1":
                list(response.iter_raw())  # The connection can then be used again.
        size = _size_of_file(response)
        if (response.status_code == 416 or not _is_range(response)) and size != 0 and not _is_page(response):
            _without_ranges.add(_host(uri))
        modified, now = _seconds(headers.get("Last-Modified")), _seconds(headers.get("Date"))
        has_no_suffix = "." not in uri.rpartition("/")[2]
        return _Head(
            size,
            etag=headers.get("ETag", "").removeprefix("W/").strip('"') or None,
            modified=None if modified is None else str(modified),
            is_fresh=modified is not None and abs((now or time.time()) - modified) <= 1,
            is_page=_is_page(response),
            is_folder=_is_page(response)
            and (response.url.path.endswith("/") or (has_no_suffix and is_folder(uri))),
        )

    try:
        return _patiently(uri, look)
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
        """Returns whether the answer is the range alone."""
        self.close()
        response = self._response.enter_context(
            _get(self._uri, f"{start}-{stop - 1}" if self._ranged else "")
        )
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


@dataclass(frozen=True)
class _Index:
    """What a folder's page links to inside that folder."""

    children: dict[str, bool]  # Each address, and whether it is a folder itself.
    has_more_pages: bool = False


def _read_index(folder: str) -> _Index:
    def read_links() -> tuple[str, _Links]:
        links = _Links()
        with _get(f"{folder}/") as response:
            for text in response.iter_text() if _is_page(response) else ():
                if response.num_bytes_downloaded > _LARGEST_PAGE:
                    raise OSError(errno.EIO, "its index page is over 64 MB; name the files", folder)
                links.feed(text)
        links.has_next |= "next" in response.links
        return str(response.url), links

    page, links = _patiently(folder, read_links)
    # Some servers send every unknown address to a page above it.
    if not (base := _address_of(page)) or (base != folder and is_within(folder, base)):
        return _Index({})
    children: dict[str, bool] = {}
    has_more_pages = links.has_next
    for link in links.found:
        with contextlib.suppress(ValueError):  # The link is not an address.
            target = urlsplit(urljoin(page, link.strip()))
            if (uri := _address_of(target.geturl())) == base:
                has_more_pages |= bool(_PAGE_NUMBER.search(target.query))
            elif uri and is_within(uri, base):
                name, deeper, _ = uri.removeprefix(f"{base}/").partition("/")
                children[f"{folder}/{name}"] = bool(deeper) or target.path.endswith("/")
    children.pop(f"{folder}/", None)
    return _Index(children, has_more_pages)


class _Links(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []
        self.has_next = False  # Whether a link is marked as leading to the next page.

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        self.has_next |= attributes.get("rel") == "next"
        if tag == "a" and (link := attributes.get("href")):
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
    logins = os.environ.get("NETRC") or os.path.expanduser("~/.netrc")
    try:
        auth: Any = httpx.NetRCAuth(logins) if os.path.exists(logins) else None
    except netrc.NetrcParseError as error:  # Its message quotes a word, which may be part of a password.
        raise InputError(
            f"{logins} cannot be understood near line {error.lineno}. "
            "Write each entry as: machine HOST login NAME password SECRET"
        ) from None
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
