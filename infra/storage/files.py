"""File operations that take an absolute path or an s3:// URI, so that callers need not tell them apart."""

import contextlib
import errno
import hashlib
import io
import os
import re
import stat
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import fsspec
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

from ..errors import InputError

_WRITE_BEHIND = 16 << 20  # bytes after which a durable file is passed on to the disk
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_TRANSIENT = {errno.EAGAIN, errno.EBUSY, errno.ETIMEDOUT, errno.ECONNRESET}

Progress = Callable[[int], None]  # is given the number of stored bytes consumed since its last call


def no_progress(size: int) -> None: ...


def is_transient(error: BaseException) -> bool:
    """Whether the same call may succeed a moment later."""
    return isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None) in _TRANSIENT


# For network file systems. S3 requests are retried one by one, in `s3`.
retry_transient = retry(
    retry=retry_if_exception(is_transient),
    wait=wait_random_exponential(0.2, max=10),
    stop=stop_after_attempt(6),
    reraise=True,
)


@dataclass(frozen=True)
class FileInfo:
    uri: str
    size: int
    fingerprint: str  # changes when the content does
    modified: float


def is_local(uri: str) -> bool:
    return not _SCHEME.match(uri)


def absolute(location: str) -> str:
    """The canonical form of a location: an absolute path, or a URI without a trailing slash."""
    location = location.removeprefix("file://")
    if not (scheme := _SCHEME.match(location)):
        return os.path.abspath(os.path.expanduser(location))
    if scheme[1] != "s3":
        raise InputError(f"{scheme[0]} locations are not supported; give a local path or an s3:// URI.")
    bucket = location.removeprefix("s3://").partition("/")[0]
    if ":" in bucket and "@" in location:
        raise InputError("An s3:// URI cannot hold keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    if not re.fullmatch(r"[\w.-]+", bucket):
        raise InputError(
            f"{location} names no bucket. Write s3://BUCKET/KEY; AWS_ENDPOINT_URL sets the server."
        )
    return location.rstrip("/")


def is_within(uri: str, root: str) -> bool:
    """Whether an absolute location is `root` or lies in it, once symbolic links are followed."""
    if is_local(uri) and is_local(root):
        uri, root = os.path.realpath(uri), os.path.realpath(root)
    elif is_local(uri) or is_local(root) or {".", ".."} & set(re.split(r"[/\\]", uri)):
        return False  # S3 takes "." and ".." for plain names, but some servers and proxies resolve them
    return f"{uri}/".startswith(f"{root.rstrip('/')}/")


def join(base: str, *names: str) -> str:
    return "/".join([base.rstrip("/"), *names])


def filesystem(uri: str) -> fsspec.AbstractFileSystem:
    if is_local(uri):
        return fsspec.filesystem("file", auto_mkdir=True)
    from . import s3  # slow to import

    return s3.connect()


def object_info(uri: str, details: dict[str, Any]) -> FileInfo:
    tag = details["ETag"].strip('"')
    # Cut to whole seconds, since a listing may be more precise than the object's own headers.
    modified = int(details["LastModified"].timestamp())
    return FileInfo(uri, details["size"], f"{details['size']}-{tag}", modified)


@retry_transient
def info(uri: str) -> FileInfo | None:
    """The file at `uri`, or None when there is nothing there, or something other than a file."""
    try:
        if is_local(uri):
            # fsspec rounds the time to a float, which can miss a rewrite within the same microsecond.
            status = os.stat(uri)
            file = FileInfo(uri, status.st_size, f"{status.st_size}-{status.st_mtime_ns}", status.st_mtime)
            return file if stat.S_ISREG(status.st_mode) else None
        if uri.count("/") == 2:  # a bucket
            return None
        details = filesystem(uri).call_object("head_object", uri)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        if not is_local(uri) and is_folder(uri):  # a policy for `raw/*` does not cover the key `raw`
            return None
        raise
    return object_info(uri, details | {"size": details["ContentLength"]})


@retry_transient
def is_folder(uri: str) -> bool:
    if is_local(uri):
        return os.path.isdir(uri)
    try:
        return filesystem(uri).has_objects(uri)
    except FileNotFoundError:
        return False


@retry_transient
def unchanged_since(folder: str, moment: float) -> dict[str, int]:
    """The sizes of the files at any depth in a folder that nothing has written to after `moment`."""
    if is_local(folder):
        files = (info(join(parent, name)) for parent, _, found in os.walk(folder) for name in found)
    else:
        files = (object_info(uri, details) for uri, details in filesystem(folder).objects_under(folder))
    return {file.uri: file.size for file in files if file and file.modified <= moment}


@retry_transient
def list_folder(folder: str, detail: bool) -> list[Any]:
    """fsspec's `ls`, except that a folder which does not exist is empty."""
    try:
        return filesystem(folder).ls(folder, detail=detail)
    except FileNotFoundError:
        return []


def names(folder: str) -> list[str]:
    return sorted({path.rsplit("/", 1)[-1] for path in list_folder(folder, detail=False)} - {""})


@retry_transient
def open_read(uri: str) -> BinaryIO:
    if is_local(uri):
        # fsspec's local wrapper only slows the real file down, and hides `readinto` from type checks.
        return open(uri, "rb")
    return filesystem(uri).open(uri, "rb")


@retry_transient
def read_bytes(uri: str) -> bytes:
    return filesystem(uri).cat_file(uri)


@retry_transient
def read_ranges(uri: str, starts: list[int], stops: list[int]) -> list[bytes]:
    """Read several byte ranges. A range that passes the end of the file is an error."""
    if is_local(uri):
        # fsspec would open the file once for each range.
        with open(uri, "rb", buffering=0) as file:
            handle = file.fileno()
            found = [os.pread(handle, stop - start, start) for start, stop in zip(starts, stops, strict=True)]
    else:
        found = filesystem(uri).read_ranges(uri, starts, stops)
    if sum(map(len, found)) != sum(stops) - sum(starts):
        raise OSError(f"{uri} is shorter than it was written")
    return found


def read_blocks(uri: str, progress: Progress = no_progress, size: int = 1 << 20) -> Iterator[bytes]:
    with open_read(uri) as file:
        while block := file.read(size):
            progress(len(block))
            yield block


def checksum(uri: str, progress: Progress = no_progress) -> str:
    sha256 = hashlib.sha256()
    for block in read_blocks(uri, progress):
        sha256.update(block)
    return f"sha256:{sha256.hexdigest()}"


class Sink(io.RawIOBase):
    """A new file that tracks its own size and checksum. If `durable`, closing it syncs it to disk."""

    def __init__(self, uri: str, durable: bool = False) -> None:
        self.uri = uri
        self.size = 0
        self._durable = durable and is_local(uri)
        self._sha256 = hashlib.sha256()
        self._file: Any = None
        self._file = filesystem(uri).open(uri, "wb")

    @property
    def checksum(self) -> str:
        return f"sha256:{self._sha256.hexdigest()}"

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self._file.write(data)
        self._sha256.update(data)
        self.size += size
        if self._durable and self.size % _WRITE_BEHIND < size and hasattr(os, "posix_fadvise"):
            # This starts writing to disk and frees the cached pages that are already written. Reusing them
            # costs a quarter of the CPU time of taking new pages, and leaves the sources in the page cache.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return size

    def close(self) -> None:
        if self.closed or self._file is None:
            return
        super().close()
        with self._file:
            if self._durable:
                self._file.flush()
                os.fsync(self._file.fileno())


@retry_transient
def write_bytes(uri: str, data: bytes, scratch: str | None = None) -> None:
    """Replace a file atomically. A local file is first written in `scratch`, by default its own folder."""
    if not is_local(uri):
        filesystem(uri).pipe_file(uri, data)
        return
    partial = join(scratch or os.path.dirname(uri), f".{uuid.uuid4().hex}.partial")
    try:
        with Sink(partial, durable=True) as sink:
            sink.write(data)
        move(partial, uri)
    finally:
        remove(partial)


@retry_transient
def move(origin: str, target: str) -> None:
    """Move a file so that `target` appears whole or not at all."""
    if is_local(origin) and is_local(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        try:
            os.replace(origin, target)
            return
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
    if is_local(target):
        partial = join(os.path.dirname(target), f".{os.path.basename(target)}.partial")
        with Sink(partial, durable=True) as sink:
            sink.writelines(read_blocks(origin))
        os.replace(partial, target)
    elif is_local(origin):
        # s3fs's `put_file` would hold 100 MB in memory. An upload that is not completed leaves no object.
        upload = filesystem(target).open(target, "wb")
        try:
            for block in read_blocks(origin):
                upload.write(block)
        except BaseException:
            upload.closed = True  # otherwise garbage collection would complete the partial upload
            raise
        upload.close()
    else:
        filesystem(target).cp_file(origin, target)
    remove(origin)


@retry_transient
def remove(uri: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        filesystem(uri).rm_file(uri)


@retry_transient
def remove_folder(uri: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if is_local(uri):
            filesystem(uri).rm(uri, recursive=True)
        else:
            filesystem(uri).remove_under(uri)
