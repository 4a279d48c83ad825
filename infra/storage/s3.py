"""S3 through s3fs, with one layer of retries and with errors that are all `OSError`s."""

import errno
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import aiohttp
import botocore.exceptions as boto
from tenacity import (
    AsyncRetrying,
    Retrying,
    retry_if_exception,
    retry_if_exception_type,
    stop_after_delay,
    wait_random_exponential,
)

from .ranged_file import MOST_READ_AHEAD, GrowingReadAhead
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
    boto.CredentialRetrievalError,
)
_BUSY_STATUSES = {408, 429, 500, 502, 503, 504}
_BUSY_CODES = {"SlowDown", "RequestTimeout", "InternalError", "ConditionalRequestConflict"}
_BUSY_KEY_CODES = {*_BUSY_CODES, "ServiceUnavailable", "OperationAborted"}
_READS = {"get_object", "head_object", "list_objects_v2"}
_LOOKS_FOR_KEYS = 3  # Looking up the keys of a machine's role times out after one second.

_SMALLEST_PART = 8 << 20
_MOST_PARTS = 10_000
_SMALLEST_COPIED_PART = 50 << 20
_LARGEST_SINGLE_COPY = 150 << 20


class Conflict(OSError):
    """The object is not the version that a conditional request expected."""


class _BusyKeys(OSError):
    """Some keys of a batch were not deleted, for a reason that may pass."""


class S3(InterceptedS3):
    """Retries each request separately: one page of a listing, one part of an upload, one range of a read.

    A read that is denied, or for which there are no keys, is tried without a signature, as a public bucket
    allows. Writes are always signed, so one run can read a public bucket and write to a private one.
    """

    read_timeout = 60
    _has_answered = False

    async def intercept(self, method: str, request: dict[str, Any]) -> Any:
        retrying = AsyncRetrying(
            retry=retry_if_exception(_is_transient),
            wait=wait_random_exponential(0.2, max=5),
            stop=stop_after_delay(RETRY_SECONDS if self._has_answered else FIRST_RETRY_SECONDS),
            reraise=True,
        )
        try:
            response: Any = await retrying(self._send_with_keys, method, request)
        except (OSError, aiohttp.ClientError, boto.BotoCoreError, ValueError) as error:
            uri = f"s3://{request.get('Bucket')}/{request.get('Key') or request.get('Prefix', '')}"
            may_charge = method in _READS and not self.requester_pays
            raise _as_os_error(error, uri, may_charge) from None
        self._has_answered = True
        return response

    async def _send_with_keys(self, method: str, request: dict[str, Any]) -> Any:
        send = self._read if method in _READS else self.send_once
        for _ in range(_LOOKS_FOR_KEYS - 1):
            try:
                return await send(method, request)
            except boto.NoCredentialsError:
                await self.look_for_keys_again()
        return await send(method, request)

    async def _read(self, method: str, request: dict[str, Any]) -> Any:
        """Try with and without a signature, beginning with the way that last worked for the bucket."""
        bucket, refusals = request["Bucket"], {}
        for signed in (False, True) if bucket in self._public_buckets else (True, False):
            try:
                if signed:
                    response = await self.send_once(method, request)
                else:
                    response = await self._unsigned.send_once(method, request | {"RequestPayer": None})
            except (PermissionError, boto.NoCredentialsError) as error:
                refusals[signed] = error
            except OSError as error:
                # Some servers call an unsigned request bad, or hide from it a bucket that is there.
                status, code = _status_and_code(error)
                is_hidden = code == "NoSuchBucket" and isinstance(refusals.get(True), PermissionError)
                if signed or _is_transient(error) or not (status in (400, 401) or is_hidden):
                    raise
            else:
                if signed:
                    self._public_buckets.discard(bucket)
                else:
                    self._public_buckets.add(bucket)
                return response
        raise refusals[True]

    @functools.cached_property
    def _public_buckets(self) -> set[str]:
        return set()

    @functools.cached_property
    def _unsigned(self) -> InterceptedS3:
        return InterceptedS3(**self.storage_options | {"anon": True, "skip_instance_cache": True})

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
        # A page can be empty and still have a next one, as after many deletions.
        pages = self._pages(folder, Delimiter="/", MaxKeys=2)
        return any(page.get("Contents") or page.get("CommonPrefixes") for page in pages)

    def children(self, folder: str) -> Iterator[tuple[str, dict[str, Any] | None]]:
        """List a folder's objects with their details, and its folders with None."""
        bucket = self.split_path(folder)[0]
        for page in self._pages(folder, Delimiter="/"):
            for found in page.get("CommonPrefixes", []):
                # A key with two slashes in a row makes a folder with no name.
                if (uri := f"s3://{bucket}/{found['Prefix']}".rstrip("/")) != folder:
                    yield uri, None
            for found in page.get("Contents", []):
                if not found["Key"].endswith("/"):  # Consoles mark a folder with such an object.
                    yield f"s3://{bucket}/{found['Key']}", found | {"size": found["Size"]}

    def objects_under(self, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """List a folder at every depth. Unlike s3fs's `find` and `rm`, this never takes a name for a glob."""
        bucket = self.split_path(folder)[0]
        for page in self._pages(folder):
            for found in page.get("Contents", []):
                yield f"s3://{bucket}/{found['Key']}", found | {"size": found["Size"]}

    def _pages(self, folder: str, **options: Any) -> Iterator[dict[str, Any]]:
        request = _list_request(folder) | options
        while True:
            yield (page := self.call_s3("list_objects_v2", **request))
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def remove_under(self, folder: str) -> None:
        bucket = self.split_path(folder)[0]
        keys = (found["Key"] for _, found in self.objects_under(folder))
        while batch := list(itertools.islice(keys, 1000)):
            retrying = Retrying(
                retry=retry_if_exception_type(_BusyKeys),
                wait=wait_random_exponential(0.2, max=5),
                stop=stop_after_delay(RETRY_SECONDS),
                reraise=True,
            )
            retrying(self._delete, bucket, batch)

    def _delete(self, bucket: str, keys: list[str]) -> None:
        """Delete a batch of keys, and leave in `keys` only those that failed, for the next attempt.

        S3 answers with status 200 even if some of the keys fail.
        """
        batch = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        failures = self.call_s3("delete_objects", Bucket=bucket, Delete=batch).get("Errors", [])
        keys[:] = [failure["Key"] for failure in failures]
        lasting = [failure for failure in failures if failure.get("Code") not in _BUSY_KEY_CODES]
        if failures:
            kind, first = (OSError, lasting[0]) if lasting else (_BusyKeys, failures[0])
            raise kind(
                errno.EIO, f"S3 did not delete it ({first.get('Code')})", f"s3://{bucket}/{first['Key']}"
            )

    def create(self, uri: str, expected_size: int = 0) -> Any:
        """Open a new object. One part of it is held in memory."""
        return self.open(uri, "wb", block_size=part_size(expected_size))

    def copy_object(self, origin: str, target: str) -> None:
        """Copy on the server. s3fs's `cp_file` uses parts of a fixed size, and so fails above 524 GB."""
        if (size := self.call_object("head_object", origin)["ContentLength"]) > _LARGEST_SINGLE_COPY:
            self.copy_in_parts(origin, target, size, max(_SMALLEST_COPIED_PART, part_size(size)))
        else:
            self.call_object("copy_object", target, CopySource=origin.removeprefix("s3://"))


def part_size(total: int) -> int:
    """The size of the parts of an upload, of which S3 takes only so many."""
    return max(_SMALLEST_PART, math.ceil(total / _MOST_PARTS))


def connect() -> S3:
    """Keys, region and endpoint come from the usual AWS variables and files. fsspec keeps the instance."""
    return S3(
        anon=False,  # fsspec's setting would apply to the output too. `S3` finds the public buckets itself.
        use_listings_cache=False,
        default_block_size=MOST_READ_AHEAD,
        default_cache_type=GrowingReadAhead.name,
        fixed_upload_size=True,  # Cloudflare R2 refuses parts of unequal size.
        max_concurrency=1,
        config_kwargs={"retries": {"total_max_attempts": 1}, "max_pool_connections": 32},
    )


def _list_request(folder: str) -> dict[str, Any]:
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


def _as_os_error(error: Exception, uri: str, may_charge: bool) -> OSError:
    """The error to raise once retrying has failed.

    It always has an errno, or decoders would take it for damaged data. That errno is never one for which
    `files` would retry again.
    """
    status, code = _status_and_code(error)
    if _is_transient(error):
        return OSError(errno.EIO, f"S3 kept failing ({code or str(error) or type(error).__name__})", uri)
    if isinstance(error, boto.NoCredentialsError):
        message = "no S3 keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        return PermissionError(errno.EACCES, message, uri)
    if isinstance(error, PermissionError):
        hint = "; a requester-pays bucket needs FSSPEC_S3_REQUESTER_PAYS=true" if may_charge else ""
        return PermissionError(errno.EACCES, f"S3 denied access ({code}{hint})", uri)
    if isinstance(error, FileNotFoundError):
        missing = "bucket" if code == "NoSuchBucket" else "key"
        return FileNotFoundError(errno.ENOENT, f"no such {missing}", uri)
    if status == 412:
        return Conflict(errno.ESTALE, "the object has changed", uri)
    return OSError(errno.EIO, getattr(error, "strerror", None) or str(error), uri)
