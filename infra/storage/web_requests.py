"""Requests to an HTTP server: logins, redirects, statuses and retries."""

import contextlib
import contextvars
import errno
import functools
import logging
import netrc
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import httpx
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

from ..errors import InputError
from .addresses import absolute, is_web, is_within

T = TypeVar("T")

RETRY_SECONDS = 120.0
FIRST_RETRY_SECONDS = 15.0  # A host that has never answered is more likely mistyped than down.

_BUSY_STATUSES = {408, 429, 500, 502, 503, 504}
_MOST_REDIRECTS = 10

_answered: set[str] = set()  # The hosts that have answered a request.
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


def address_of(url: str) -> str | None:
    """The canonical form of a link, without its query. None if it is nothing that a user could give."""
    try:
        return absolute(re.split("[?#]", url)[0]) if is_web(url) else None
    except InputError:
        return None


@contextlib.contextmanager
def get(uri: str, byte_range: str = "") -> Iterator[httpx.Response]:
    url = uri
    for _ in range(_MOST_REDIRECTS):
        with contextlib.closing(_send(url, byte_range)) as response:
            _answered.add(host_of(uri))
            if not response.next_request:
                if response.status_code not in (200, 206, 416):
                    raise _status_error(response.status_code, uri)
                yield response
                return
            url = str(response.next_request.url)
        target, roots = address_of(url), _roots.get()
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


def with_retries(uri: str, attempt: Callable[[], T]) -> T:
    """Retry passing faults. What is raised in the end has an errno that `files` does not retry again."""
    retrying = Retrying(
        retry=retry_if_exception(_is_transient),
        wait=wait_random_exponential(0.2, max=5),
        stop=stop_after_delay(RETRY_SECONDS if host_of(uri) in _answered else FIRST_RETRY_SECONDS),
        reraise=True,
    )
    try:
        return retrying(attempt)
    except (_Busy, httpx.HTTPError, httpx.InvalidURL) as error:
        raise OSError(errno.EIO, f"the request failed ({str(error) or type(error).__name__})", uri) from None


def _is_transient(error: BaseException) -> bool:
    passing = _Busy | httpx.TimeoutException | httpx.NetworkError | httpx.RemoteProtocolError
    return isinstance(error, passing) and "CERTIFICATE_VERIFY_FAILED" not in str(error)


def is_page(response: httpx.Response) -> bool:
    return response.headers.get("Content-Type", "").startswith(("text/html", "application/xhtml"))


def host_of(uri: str) -> str:
    return uri.split("/")[2]
