"""Inputs on any other file system of fsspec, such as hf://, gs:// and az://. They are only read."""

import contextlib
import errno
import hashlib
import re
from collections.abc import Iterator
from typing import Any

import fsspec
from fsspec.registry import known_implementations

from ..errors import InputError
from .addresses import join, parent, scheme_of
from .file_info import FileInfo, remote_info
from .ranged_file import RangedFile

_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs"}
# What file systems call a file's version, the best first: a hash of the content, a tag, and a time.
_VERSIONS = (
    *("blob_id", "xet_hash", "md5Hash", "crc32c", "sha", "checksum"),
    *("etag", "ETag", "generation"),
    *("mtime", "last_modified", "LastModified", "modify", "modified", "modificationTime"),
)


def info(uri: str) -> FileInfo | None:
    details = _details(uri) if parent(uri) else None
    return _described(uri, details) if details and details["type"] == "file" else None


def is_folder(uri: str) -> bool:
    if parent(uri):
        return (details := _details(uri)) is not None and details["type"] == "directory"
    # One may be allowed to list a bucket, but not to ask about the bucket itself.
    return bool(_list(uri))


def entries(folder: str) -> Iterator[tuple[str, FileInfo | None]]:
    listed = _list(folder)
    with _plain_errors(folder):
        own_name = fsspec.core.strip_protocol(folder).strip("/")
    for details in listed:
        # A listing can hold the folder itself, as the empty object that marks it.
        if (path := details["name"].strip("/")) != own_name:
            uri = join(folder, path.rpartition("/")[2])
            if details["type"] == "link":  # A listing describes the link, and not what it leads to.
                if not (target := _details(uri)):
                    raise FileNotFoundError(errno.ENOENT, "it is a link to nothing", uri)
                details = target
            yield uri, None if details["type"] == "directory" else _described(uri, details)


def open_read(uri: str) -> RangedFile:
    if not (details := _details(uri)):
        raise FileNotFoundError(errno.ENOENT, "no such file", uri)
    size = details["size"] if details.get("size") is not None else sum(map(len, _download(uri)))
    with _plain_errors(uri):
        # Without the size, the Hub's client would list the file's whole folder.
        known = {"size": size} if scheme_of(uri) == "hf" else {}
        file = _connect(uri).open(uri, "rb", cache_type="none", **known)

    def fetch(start: int, stop: int) -> bytes:
        with _plain_errors(uri):
            file.seek(start)
            return file.read(stop - start)

    return RangedFile(uri, size, fetch, file.close)


def _connect(uri: str) -> fsspec.AbstractFileSystem:
    """Keys and endpoints come from each package's usual variables and files. fsspec keeps the instance."""
    scheme = scheme_of(uri) or ""
    try:
        fsspec.get_filesystem_class(scheme)
    except (ValueError, ImportError) as error:
        if package := _PACKAGES.get(scheme):
            raise InputError(f"Reading {scheme}:// needs {package}. Run: pip install {package}") from None
        if isinstance(error, ValueError):
            raise InputError(
                f"{scheme}:// locations are not supported: fsspec knows no such file system. "
                "Check the address, or install the package that provides it."
            ) from None
        advice = known_implementations.get(scheme, {}).get("err") or error
        raise InputError(f"Reading {scheme}:// needs a package that pip can install. {advice}") from None
    return fsspec.url_to_fs("/".join(uri.split("/")[:3]))[0]


def _details(uri: str) -> dict[str, Any] | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), _plain_errors(uri):
        filesystem = _connect(uri)
        if scheme_of(uri) == "hf":  # This asks about one path, and its answer has the hash.
            return filesystem.info(uri, refresh=True, expand_info=True)
        filesystem.invalidate_cache()
        return filesystem.info(uri)
    return None


def _list(folder: str) -> list[dict[str, Any]]:
    with contextlib.suppress(FileNotFoundError), _plain_errors(folder):
        filesystem = _connect(folder)
        filesystem.invalidate_cache()
        return filesystem.ls(folder, detail=True)
    return []


def _described(uri: str, details: dict[str, Any]) -> FileInfo:
    version = next((str(details[name]).strip('"') for name in _VERSIONS if details.get(name)), None)
    version = version and hashlib.sha256(version.encode()).hexdigest()[:32]
    return remote_info(uri, details.get("size"), version, lambda: _download(uri))


def _download(uri: str) -> Iterator[bytes]:
    with _plain_errors(uri), _connect(uri).open(uri, "rb") as file:
        yield from iter(lambda: file.read(1 << 20), b"")


@contextlib.contextmanager
def _plain_errors(uri: str) -> Iterator[None]:
    """Turn a package's own errors into an OSError with an errno, which decoders do not take for damage.

    The package has already retried, so the errno is not one that is retried again.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        # A message may quote the request, with a signature in its query or a password before its host.
        cause = re.sub(r"\?\S*=\S*|(?<=://)[^/\s]*@", "", " ".join(str(error).split()))[:300].rstrip(".")
        code = errno.EIO
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            code = errno.ENOENT
        elif isinstance(error, PermissionError):
            code = errno.EACCES
        raise OSError(code, cause or type(error).__name__, uri) from None
