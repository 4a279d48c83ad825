"""All that Shardwise uses of s3fs's internals. test_s3fs_internals.py fails when one of them changes.

No public hook can take their place. s3fs's retry hooks are global, so they would also change a user's own
S3 access. botocore's retries end before an object's body is read. Neither can replace the final error.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

import s3fs
from fsspec.asyn import sync_wrapper


class _ReceivedBody(NamedTuple):
    """Replaces the stream in a response. s3fs calls only these two methods on it."""

    content: bytes

    async def read(self) -> bytes:
        return self.content

    def close(self) -> None: ...


class InterceptedS3(s3fs.S3FileSystem):
    """Passes every request to `intercept`, including those that s3fs makes for listings and uploads."""

    retries = 1  # s3fs counts attempts, so this turns its retries off

    async def intercept(self, send: Callable[[], Awaitable[Any]], request: dict[str, Any]) -> Any:
        """Return the response. Each call of `send` makes one attempt, and receives the whole body."""
        raise NotImplementedError

    async def _call_s3(self, method: str, *defaults: Any, **request: Any) -> Any:
        return await self.intercept(partial(self._send_once, method, *defaults, **request), request)

    call_s3 = sync_wrapper(_call_s3)  # the inherited one would bypass the override

    async def _send_once(self, method: str, *defaults: Any, **request: Any) -> Any:
        response = await super()._call_s3(method, *defaults, **request)
        if method == "get_object":
            async with response["Body"] as stream:
                response["Body"] = _ReceivedBody(await stream.read())
        return response
