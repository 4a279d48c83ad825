"""S3 through s3fs, with one layer of retries and with errors that are all `OSError`s."""

import asyncio
import errno
import itertools
from collections.abc import Iterator
from typing import Any

import aiohttp
import botocore.exceptions as boto
import s3fs
from fsspec.asyn import sync_wrapper
from fsspec.caching import ReadAheadCache, register_cache
from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_random_exponential

# Seconds of retrying. An endpoint that has never answered is more likely mistyped than down.
PATIENCE = 120.0
FIRST_PATIENCE = 15.0

_PART = 8 << 20
_DROPPED = (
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
    """Reads ahead as much as it has read, so a look at a file's head is small and a long read is quick."""

    name = "shardwise"

    def _fetch(self, start: int | None, end: int | None) -> bytes:
        self.blocksize = min(_PART, max(1 << 16, self.total_requested_bytes))
        return super()._fetch(start, end)


register_cache(_GrowingReadAhead, clobber=True)


class _Body:
    """A response's body that has arrived whole."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    async def read(self) -> bytes:
        return self.content

    def close(self) -> None:
        self.content = b""


class S3(s3fs.S3FileSystem):
    """Every request is retried by itself: a page of a listing, a part of an upload, a range of a read."""

    retries = 1
    read_timeout = 60
    _answered = False

    async def _call_s3(self, method: str, *arguments: Any, **request: Any) -> Any:
        retrying = AsyncRetrying(
            retry=retry_if_exception(_is_transient),
            wait=wait_random_exponential(0.2, max=5),
            stop=stop_after_delay(PATIENCE if self._answered else FIRST_PATIENCE),
            sleep=asyncio.sleep,
            reraise=True,
        )
        try:
            return await retrying(self._call_once, method, *arguments, **request)
        except (OSError, aiohttp.ClientError, boto.BotoCoreError, ValueError) as error:
            uri = f"s3://{request.get('Bucket')}/{request.get('Key') or request.get('Prefix', '')}"
            raise _explained(error, uri) from None

    call_s3 = sync_wrapper(_call_s3)  # s3fs binds this to its own method

    async def _call_once(self, method: str, *arguments: Any, **request: Any) -> Any:
        response = await super()._call_s3(method, *arguments, **request)
        self._answered = True
        if method == "get_object":  # a connection can drop in the middle of the body too
            async with response["Body"]:
                content = await response["Body"].read()
            response["Body"] = _Body(content)
        return response

    def ask(self, method: str, uri: str, **request: Any) -> dict[str, Any]:
        bucket, key, _ = self.split_path(uri)
        return self.call_s3(method, Bucket=bucket, Key=key, **request)

    def read_ranges(self, uri: str, starts: list[int], stops: list[int]) -> list[bytes]:
        # S3 answers an empty range with the whole object.
        ranges = list(zip(starts, stops, strict=True))
        asked = [(uri, start, stop) for start, stop in ranges if start < stop]
        columns = map(list, zip(*asked, strict=True))
        found = iter(self.cat_ranges(*columns, batch_size=32, on_error="return") if asked else [])
        blocks = [next(found) if start < stop else b"" for start, stop in ranges]
        for block in blocks:
            if isinstance(block, BaseException):
                raise block
        return blocks

    def has_objects(self, folder: str) -> bool:
        page = self.call_s3("list_objects_v2", **_listing_of(folder), Delimiter="/", MaxKeys=2)
        return bool(page.get("Contents") or page.get("CommonPrefixes"))

    def objects_under(self, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """At any depth. Unlike s3fs's own `find` and `rm`, this reads no name as a pattern."""
        request = _listing_of(folder)
        while True:
            page = self.call_s3("list_objects_v2", **request)
            for found in page.get("Contents", []):
                yield f"s3://{request['Bucket']}/{found['Key']}", found | {"size": found["Size"]}
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def remove_under(self, folder: str) -> None:
        bucket = self.split_path(folder)[0]
        keys = iter([{"Key": found["Key"]} for _, found in self.objects_under(folder)])
        while batch := list(itertools.islice(keys, 1000)):
            answer = self.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": batch, "Quiet": True})
            for failure in answer.get("Errors", []):
                raise OSError(errno.EIO, failure.get("Message"), f"s3://{bucket}/{failure.get('Key')}")


def connect() -> S3:
    """Keys, region and endpoint come from the usual AWS variables and files. fsspec keeps the instance."""
    return S3(
        use_listings_cache=False,
        default_block_size=_PART,
        default_cache_type=_GrowingReadAhead.name,
        max_concurrency=1,
        config_kwargs={"retries": {"total_max_attempts": 1}, "max_pool_connections": 32},
    )


def _listing_of(folder: str) -> dict[str, str]:
    bucket, _, prefix = f"{folder.removeprefix('s3://')}/".partition("/")
    return {"Bucket": bucket, "Prefix": prefix}


def _answer(error: BaseException) -> tuple[int | None, str | None]:
    """The HTTP status and S3's code, if the server answered at all."""
    if not isinstance(cause := error.__cause__, boto.ClientError):
        return None, None
    details: Any = cause.response
    return details.get("ResponseMetadata", {}).get("HTTPStatusCode"), details.get("Error", {}).get("Code")


def _is_transient(error: BaseException) -> bool:
    status, code = _answer(error)
    if status:
        return status in _BUSY_STATUSES or code in _BUSY_CODES
    return isinstance(error, _DROPPED) and not isinstance(error, boto.SSLError)


def _explained(error: Exception, uri: str) -> OSError:
    """Each has a number, or a decoder would take it for damage, and none invites another retry."""
    status, code = _answer(error)
    if _is_transient(error):
        return OSError(errno.EIO, f"S3 kept failing ({code or str(error) or type(error).__name__})", uri)
    if isinstance(error, boto.NoCredentialsError):
        return PermissionError(
            errno.EACCES, "no S3 keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", uri
        )
    if isinstance(error, PermissionError):
        return PermissionError(errno.EACCES, f"S3 denied access ({code})", uri)
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(
            errno.ENOENT, f"no such {'bucket' if code == 'NoSuchBucket' else 'key'}", uri
        )
    if status == 412:
        return Conflict(errno.ESTALE, "the object has changed", uri)
    return OSError(errno.EIO, getattr(error, "strerror", None) or str(error), uri)
