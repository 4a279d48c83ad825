"""All that Shardwise uses of s3fs's internals. test_s3fs_internals.py fails when one of them changes.

No public hook can take their place. s3fs's retry hooks are global, so they would also change a user's own
S3 access. botocore's retries end before an object's body is read. Neither can replace the final error.
"""

from collections import ChainMap
from typing import Any, NamedTuple

import s3fs
from fsspec.asyn import sync, sync_wrapper


class _ReceivedBody(NamedTuple):
    """Replaces the stream in a response. s3fs calls only these two methods on it."""

    content: bytes

    async def read(self) -> bytes:
        return self.content

    def close(self) -> None: ...


class InterceptedS3(s3fs.S3FileSystem):
    """Passes every request to `intercept`, including those that s3fs makes for listings and uploads."""

    retries = 1  # s3fs counts attempts, so this turns its retries off

    async def intercept(self, method: str, request: dict[str, Any]) -> Any:
        """Return the response, which `send_once` gets."""
        raise NotImplementedError

    async def _call_s3(self, method: str, *defaults: dict[str, Any], **request: Any) -> Any:
        return await self.intercept(method, dict(ChainMap(request, *reversed(defaults))))

    call_s3 = sync_wrapper(_call_s3)  # the inherited one would bypass the override

    async def send_once(self, method: str, request: dict[str, Any]) -> Any:
        """Make one attempt, and receive the whole body."""
        response = await super()._call_s3(method, **request)
        if method == "get_object":
            async with response["Body"] as stream:
                response["Body"] = _ReceivedBody(await stream.read())
        return response

    async def look_for_keys_again(self) -> None:
        """A client keeps the keys that it found when it was made, even if it found none."""
        await self.set_session(refresh=True)

    def copy_in_parts(self, origin: str, target: str, size: int, part_size: int) -> None:
        """`cp_file` does not document a way to choose the size of the parts."""
        sync(self.loop, self._copy_managed, origin, target, size, block=part_size)
