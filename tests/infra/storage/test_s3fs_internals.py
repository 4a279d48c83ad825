"""What infra/storage/s3fs_internals.py assumes of s3fs, checked against a stand-in client and no server."""

import contextlib
import inspect

import aiobotocore.client
import botocore.exceptions
import fsspec
import pytest
import s3fs

from shardwise.infra.storage import s3
from shardwise.infra.storage.s3fs_internals import InterceptedS3

CHANGED = (
    f"s3fs {s3fs.__version__} differs from what infra/storage/s3fs_internals.py assumes. "
    "Compare that file with `S3FileSystem._call_s3` and `_error_wrapper` in s3fs/core.py: "
)


class Stream(contextlib.AbstractAsyncContextManager):
    async def read(self):
        return b"abc"

    async def __aexit__(self, *error):
        pass


class Recording(InterceptedS3):
    cachable = False
    intercepted = 0

    async def intercept(self, method, request):
        self.intercepted += 1
        return await self.send_once(method, request)


@pytest.fixture
def sent(monkeypatch):
    """The operations that reached botocore. A request for the key `busy` is throttled."""
    operations = []

    async def respond(client, operation, request):
        operations.append(operation)
        if request.get("Key") == "busy":
            response = {"Error": {"Code": "SlowDown"}, "ResponseMetadata": {"HTTPStatusCode": 503}}
            raise botocore.exceptions.ClientError(response, operation)
        listed = [{"Key": "folder/key", "Size": 3}]
        upload = {"UploadId": "u", "CopyPartResult": {"ETag": "e"}}
        return {"Body": Stream(), "ContentLength": 3, "ETag": "e", "Contents": listed, **upload}

    monkeypatch.setattr(aiobotocore.client.AioBaseClient, "_make_api_call", respond)
    return operations


@pytest.fixture
def filesystem(sent):
    return Recording(anon=True, endpoint_url="http://127.0.0.1", max_concurrency=1, use_listings_cache=False)


def upload_in_parts(filesystem):
    with filesystem.open("bucket/key", "wb", block_size=5 << 20) as file:
        file.write(bytes(6 << 20))


OPERATIONS = {
    "GetObject": lambda filesystem: filesystem.cat_file("bucket/key"),
    "HeadObject": lambda filesystem: filesystem.open("bucket/key").read(),
    "ListObjectsV2": lambda filesystem: filesystem.ls("bucket/folder"),
    "PutObject": lambda filesystem: filesystem.pipe_file("bucket/key", b"abc"),
    "UploadPart": upload_in_parts,
    "CopyObject": lambda filesystem: filesystem.cp_file("bucket/key", "bucket/other"),
    "UploadPartCopy": lambda filesystem: filesystem.copy_in_parts("bucket/a", "bucket/b", 6 << 20, 5 << 20),
    "DeleteObject": lambda filesystem: filesystem.rm_file("bucket/key"),
}


def test_the_overridden_method_exists():
    method = getattr(s3fs.S3FileSystem, "_call_s3", None)
    assert inspect.iscoroutinefunction(method), CHANGED + "`_call_s3` is gone, or is no longer a coroutine."


@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_request_is_intercepted(filesystem, sent, operation):
    try:
        OPERATIONS[operation](filesystem)
    except (AttributeError, TypeError) as error:
        pytest.fail(CHANGED + f"`_call_s3` is called differently, or `_ReceivedBody` lacks a method: {error}")
    assert operation in sent, CHANGED + f"it no longer sends {operation} for this call."
    assert filesystem.intercepted == len(sent), (
        CHANGED + f"one of {sent} bypasses `_call_s3` and its retries."
    )


def test_s3fs_does_not_retry_and_keeps_the_response_as_the_cause(filesystem, sent):
    with pytest.raises(OSError, match="SlowDown") as raised:
        filesystem.cat_file("bucket/busy")
    assert sent == ["GetObject"], CHANGED + "`retries = 1` no longer means one attempt."
    assert s3._status_and_code(raised.value) == (503, "SlowDown"), (
        CHANGED + "botocore's error is no longer the `__cause__`, where s3.py reads the HTTP status."
    )


def test_a_users_own_s3fs_is_unchanged(sent):
    s3.connect()
    own = fsspec.filesystem("s3", anon=True, endpoint_url="http://127.0.0.1", skip_instance_cache=True)
    assert type(own) is s3fs.S3FileSystem
    assert own.retries > 1
    assert own.default_cache_type != s3.connect().default_cache_type
    assert isinstance(own.call_s3("get_object", Bucket="bucket", Key="key")["Body"], Stream)
