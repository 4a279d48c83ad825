"""S3 through s3fs, with one layer of retries and with errors that are all `OSError`s."""

import errno
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import aiohttp
import botocore.exceptions as boto
from fsspec.caching import ReadAheadCache, register_cache
from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_random_exponential

from .s3fs_internals import InterceptedS3

RETRY_SECONDS = 120.0
FIRST_RETRY_SECONDS = 15.0  # an endpoint that has never answered is more likely mistyped than down

_CONNECTION_ERRORS = (
    ConnectionError,
    TimeoutError,
    aiohttp.ClientError,
    boto.ConnectionError,
    boto.HTTPClientError,
    boto.IncompleteReadError,
)
_BUSY_STATUSES = {408, 429, 500, 502, 503, 504}
_BUSY_CODES = {"SlowDown", "RequestTimeout", "InternalError", "ConditionalRequestConflict"}


class Conflict(OSError):
    """The object is not the version that a conditional request expected."""


class _GrowingReadAhead(ReadAheadCache):
    """Reads ahead by as much as it has already read, so a short read is cheap and a long one is quick."""

    name = "shardwise"

    @property
    def blocksize(self) -> int:
        return min(self._limit, max(1 << 16, self.total_requested_bytes))

    @blocksize.setter
    def blocksize(self, limit: int) -> None:
        self._limit = limit


register_cache(_GrowingReadAhead, clobber=True)


class S3(InterceptedS3):
    """Retries each request separately: one page of a listing, one part of an upload, one range of a read."""

    read_timeout = 60
    _has_answered = False

    async def intercept(self, send: Callable[[], Awaitable[Any]], request: dict[str, Any]) -> Any:
        retrying = AsyncRetrying(
            retry=retry_if_exception(_is_transient),
            wait=wait_random_exponential(0.2, max=5),
            stop=stop_after_delay(RETRY_SECONDS if self._has_answered else FIRST_RETRY_SECONDS),
            reraise=True,
        )
        try:
            response: Any = await retrying(send)
        except (OSError, aiohttp.ClientError, boto.BotoCoreError, ValueError) as error:
            uri = f"s3://{request.get('Bucket')}/{request.get('Key') or request.get('Prefix', '')}"
            raise _as_os_error(error, uri) from None
        self._has_answered = True
        return response

    def call_object(self, method: str, uri: str, **request: Any) -> dict[str, Any]:
        bucket, key, _ = self.split_path(uri)
        return self.call_s3(method, Bucket=bucket, Key=key, **request)

    def read_ranges(self, uri: str, starts: list[int], stops: list[int]) -> list[bytes]:
        # Empty ranges are not requested, because S3 would answer with the whole object.
        wanted = [n for n in range(len(starts)) if starts[n] < stops[n]]
        ranges = [uri] * len(wanted), [starts[n] for n in wanted], [stops[n] for n in wanted]
        blocks = [b""] * len(starts)
        for n, block in zip(wanted, self.cat_ranges(*ranges, batch_size=32, on_error="return"), strict=True):
            if isinstance(block, BaseException):
                raise block
            blocks[n] = block
        return blocks

    def has_objects(self, folder: str) -> bool:
        page = self.call_s3("list_objects_v2", **_list_request(folder), Delimiter="/", MaxKeys=2)
        return bool(page.get("Contents") or page.get("CommonPrefixes"))

    def objects_under(self, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """List a folder at every depth. Unlike s3fs's `find` and `rm`, this never takes a name for a glob."""
        request = _list_request(folder)
        while True:
            page = self.call_s3("list_objects_v2", **request)
            for found in page.get("Contents", []):
                yield f"s3://{request['Bucket']}/{found['Key']}", found | {"size": found["Size"]}
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def remove_under(self, folder: str) -> None:
        bucket = self.split_path(folder)[0]
        keys = [{"Key": found["Key"]} for _, found in self.objects_under(folder)]
        for first in range(0, len(keys), 1000):
            batch = {"Objects": keys[first : first + 1000], "Quiet": True}
            for failure in self.call_s3("delete_objects", Bucket=bucket, Delete=batch).get("Errors", []):
                raise OSError(errno.EIO, failure.get("Message"), f"s3://{bucket}/{failure.get('Key')}")


def connect() -> S3:
    """Keys, region and endpoint come from the usual AWS variables and files. fsspec keeps the instance."""
    return S3(
        use_listings_cache=False,
        default_block_size=8 << 20,  # one part of an upload, and the most that is read ahead
        default_cache_type=_GrowingReadAhead.name,
        max_concurrency=1,
        config_kwargs={"retries": {"total_max_attempts": 1}, "max_pool_connections": 32},
    )


def _list_request(folder: str) -> dict[str, str]:
    bucket, _, prefix = f"{folder.removeprefix('s3://')}/".partition("/")
    return {"Bucket": bucket, "Prefix": prefix}


def _status_and_code(error: BaseException) -> tuple[int | None, str | None]:
    """The HTTP status and S3's error code, if the server answered. s3fs keeps them in the error's cause."""
    if not isinstance(cause := error.__cause__, boto.ClientError):
        return None, None
    details: Any = cause.response
    return details.get("ResponseMetadata", {}).get("HTTPStatusCode"), details.get("Error", {}).get("Code")


def _is_transient(error: BaseException) -> bool:
    status, code = _status_and_code(error)
    if status:
        return status in _BUSY_STATUSES or code in _BUSY_CODES
    return isinstance(error, _CONNECTION_ERRORS) and not isinstance(error, boto.SSLError)


def _as_os_error(error: Exception, uri: str) -> OSError:
    """Always sets an errno, or decoders would report damaged data, but never one that `files` retries."""
    status, code = _status_and_code(error)
    if _is_transient(error):
        return OSError(errno.EIO, f"S3 kept failing ({code or str(error) or type(error).__name__})", uri)
    if isinstance(error, boto.NoCredentialsError):
        message = "no S3 keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        return PermissionError(errno.EACCES, message, uri)
    if isinstance(error, PermissionError):
        return PermissionError(errno.EACCES, f"S3 denied access ({code})", uri)
    if isinstance(error, FileNotFoundError):
        missing = "bucket" if code == "NoSuchBucket" else "key"
        return FileNotFoundError(errno.ENOENT, f"no such {missing}", uri)
    if status == 412:
        return Conflict(errno.ESTALE, "the object has changed", uri)
    return OSError(errno.EIO, getattr(error, "strerror", None) or str(error), uri)
