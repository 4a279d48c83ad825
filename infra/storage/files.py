"""File operations that take an absolute path or an address, so that callers need not tell them apart.

Local disks and S3 can be written to. Any other address is only read, by `web` or by `stores`.
"""

import contextlib
import errno
import functools
import io
import os
import stat
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, BinaryIO, ParamSpec, TypeVar

import fsspec
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

from ..sizes import MB
from . import checksums
from .addresses import is_local, is_s3, is_web, join, writable
from .file_info import FileInfo

P = ParamSpec("P")
T = TypeVar("T")

_WRITE_BEHIND = 16 << 20  # bytes after which a durable file is passed on to the disk
_SLOW_WITHOUT_RANGES = 64 * MB
_TRANSIENT = {errno.EAGAIN, errno.EBUSY, errno.ETIMEDOUT, errno.ECONNRESET}

Progress = Callable[[int], None]  # is given the number of stored bytes consumed since its last call


def no_progress(size: int) -> None: ...


def is_transient(error: BaseException) -> bool:
    """Whether the same call may succeed a moment later."""
    return isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None) in _TRANSIENT


def retry_transient(function: Callable[P, T]) -> Callable[P, T]:
    """Retry a file operation after a passing fault of a network file system.

    Requests to S3 or a web server are not retried here, but one by one where they are made.
    """
    with_retries = retry(
        retry=retry_if_exception(is_transient),
        wait=wait_random_exponential(0.2, max=10),
        stop=stop_after_attempt(5),
        reraise=True,
    )(function)

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)  # Tenacity would cost more than a local `stat`.
        except OSError as error:
            if not is_transient(error):
                raise
        return with_retries(*arguments, **options)

    return call


def filesystem(uri: str) -> fsspec.AbstractFileSystem:
    """The file system of a location that can be written to."""
    if is_local(uri):
        return fsspec.filesystem("file", auto_mkdir=True)
    if not is_s3(uri):
        writable(uri, "destination")
    from . import s3  # slow to import

    return s3.connect()


def _read_only_backend(uri: str) -> ModuleType | None:
    """The module that reads a location, unless that is local or on S3."""
    if is_local(uri) or is_s3(uri):
        return None
    from . import stores, web  # slow to import

    return web if is_web(uri) else stores


def object_info(uri: str, details: dict[str, Any]) -> FileInfo:
    tag = details["ETag"].strip('"')
    # Cut to whole seconds, since a listing may be more precise than the object's own headers.
    modified = int(details["LastModified"].timestamp())
    return FileInfo(uri, details["size"], f"{details['size']}-{tag}", modified)


@retry_transient
def info(uri: str) -> FileInfo | None:
    """The file at `uri`, or None when there is nothing there, or something other than a file."""
    if reader := _read_only_backend(uri):
        return reader.info(uri)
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
    if reader := _read_only_backend(uri):
        return reader.is_folder(uri)
    try:
        return filesystem(uri).has_objects(uri)
    except FileNotFoundError:
        return False


def remote_entries(folder: str) -> Iterator[tuple[str, FileInfo | None]]:
    """What a folder that is not local holds, in any order: files with their info, and folders with None."""
    if reader := _read_only_backend(folder):
        yield from reader.entries(folder)
        return
    with contextlib.suppress(FileNotFoundError):  # no such bucket
        for uri, details in filesystem(folder).children(folder):
            yield uri, object_info(uri, details) if details else None


def source_warnings(files: Iterable[FileInfo]) -> list[str]:
    """What a user must know about the servers of these files, which this process has just listed."""
    first: dict[str, str] = {}
    counts = Counter[str]()
    for file in files:
        causes = []
        if file.hides_changes:
            causes.append(
                "Shardwise cannot tell whether the content of {} changes, because the server gives no ETag, "
                "hash or date. A change that keeps the size goes unnoticed, and a rerun publishes the old "
                "records. If that can happen, download the files first."
            )
        if file.size > _SLOW_WITHOUT_RANGES and is_web(file.uri):
            from .web import ignores_ranges

            if ignores_ranges(file.uri):
                causes.append(
                    "The server of {} ignores requests for ranges, so each shard downloads all that comes "
                    "before it. That is slow, and can pass --task-timeout. Download the files first."
                )
        for cause in causes:
            first.setdefault(cause, file.uri)
            counts[cause] += 1
    return [
        cause.format(first[cause] + (f" and {count - 1:,} more" if count > 1 else ""))
        for cause, count in counts.items()
    ]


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
    if _read_only_backend(folder):
        return sorted(uri.rpartition("/")[2] for uri, _ in remote_entries(folder))
    return sorted({path.rsplit("/", 1)[-1] for path in list_folder(folder, detail=False)} - {""})


@retry_transient
def open_read(uri: str) -> BinaryIO:
    if is_local(uri):
        # fsspec's local wrapper only slows the real file down, and hides `readinto` from type checks.
        return open(uri, "rb")
    if reader := _read_only_backend(uri):
        return reader.open_read(uri)
    return filesystem(uri).open(uri, "rb")


@retry_transient
def read_bytes(uri: str) -> bytes:
    if _read_only_backend(uri):
        return b"".join(read_blocks(uri))
    return filesystem(uri).cat_file(uri)


@retry_transient
def read_ranges(uri: str, starts: list[int], stops: list[int]) -> list[bytes]:
    """Read several byte ranges. A range that passes the end of the file is an error."""
    if is_local(uri):
        # fsspec would open the file once for each range.
        with open(uri, "rb", buffering=0) as file:
            handle = file.fileno()
            found = [os.pread(handle, stop - start, start) for start, stop in zip(starts, stops, strict=True)]
    elif is_s3(uri):
        found = filesystem(uri).read_ranges(uri, starts, stops)
    else:
        found = []
        with open_read(uri) as remote:
            for start, stop in zip(starts, stops, strict=True):
                remote.seek(start)
                found.append(remote.read(stop - start))
    if sum(map(len, found)) != sum(stops) - sum(starts):
        raise OSError(f"{uri} is shorter than it was written")
    return found


def drop_cached_pages(uri: str, start: int, stop: int) -> None:
    """Tell the system that it need not keep this range of a local file in memory.

    The next reads and writes then reuse those pages, which takes a quarter of the CPU time of new ones.
    """
    if is_local(uri) and hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError), open(uri, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)


def read_blocks(uri: str, progress: Progress = no_progress, size: int = 1 << 20) -> Iterator[bytes]:
    with open_read(uri) as file:
        while block := file.read(size):
            progress(len(block))
            yield block


def checksum(uri: str, progress: Progress = no_progress) -> str:
    return checksums.of_blocks(read_blocks(uri, progress))


class Sink(io.RawIOBase):
    """A new file that tracks its own size and checksum. If `durable`, closing it syncs it to disk.

    A file on S3 can have at most 84 GB, or `expected_size` if that is more.
    """

    def __init__(
        self, uri: str, durable: bool = False, expected_size: int = 0, algorithm: str = checksums.PUBLISHED
    ) -> None:
        self.uri = uri
        self.size = 0
        self._durable = durable and is_local(uri)
        self._checksum = checksums.Checksum(algorithm)
        self._file: Any = None  # `close` is called on collection even if opening fails.
        self._file = (
            filesystem(uri).create(uri, expected_size) if is_s3(uri) else filesystem(uri).open(uri, "wb")
        )

    @property
    def checksum(self) -> str:
        return str(self._checksum)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self._file.write(data)
        self._checksum.update(data)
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
    if is_local(uri):
        write_blocks(uri, [data], scratch)
    else:
        filesystem(uri).pipe_file(uri, data)


def write_blocks(
    uri: str, blocks: Iterable[bytes], scratch: str | None = None, expected_size: int = 0
) -> None:
    """Like `write_bytes`, for content that should not be in memory all at once."""
    if not is_local(uri):
        # s3fs's `put_file` would hold 100 MB in memory. An upload that is not completed leaves no object.
        upload = filesystem(uri).create(uri, expected_size)
        try:
            for block in blocks:
                upload.write(block)
        except BaseException:
            upload.closed = True  # otherwise garbage collection would complete the partial upload
            raise
        upload.close()
        return
    partial = join(scratch or os.path.dirname(uri), f".{uuid.uuid4().hex}.partial")
    try:
        with Sink(partial, durable=True) as sink:
            sink.writelines(blocks)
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
        try:
            with Sink(partial, durable=True) as sink:
                sink.writelines(read_blocks(origin))
            os.replace(partial, target)
        finally:
            remove(partial)
    elif is_local(origin):
        write_blocks(target, read_blocks(origin), expected_size=os.path.getsize(origin))
    else:
        filesystem(target).copy_object(origin, target)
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
