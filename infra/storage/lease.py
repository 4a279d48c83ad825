"""One run at a time on S3, which has no locks: an object that its holder keeps rewriting.

Every write is conditional on the version last seen, so of two runs that race, one is refused. Ages are
read off the server's clock, so the hosts' clocks need not agree.
"""

import contextlib
import json
import socket
import threading
import time
import uuid
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from ..errors import InputError, ShardwiseError
from . import s3

LIFETIME = 60.0  # seconds without renewal after which another run may take over
_RENEWALS = 6  # in a lifetime


@dataclass(frozen=True)
class _Found:
    tag: str
    age: float
    host: str | None
    lock: str | None
    run: str | None


def is_held(uri: str) -> bool:
    found = _read(uri)
    return found is not None and found.age <= LIFETIME


class Lease(contextlib.AbstractContextManager["Lease"]):
    def __init__(self, uri: str, output: str, lock: str) -> None:
        """`lock` names a local lock that the caller holds: whoever held the lease under it has ended."""
        self._uri, self._output = uri, output
        self._holder = {"host": socket.gethostname(), "lock": lock, "run": uuid.uuid4().hex}
        self._tag: str | None = None
        self._writing = threading.Lock()
        self._ended = threading.Event()

    def __enter__(self) -> "Lease":
        if found := _read(self._uri):
            ours = (found.host, found.lock) == (self._holder["host"], self._holder["lock"])
            if found.age <= LIFETIME and not ours:
                raise self._in_use(found.host)
            self._tag = found.tag
        if not self._write():
            raise self._in_use(None)
        threading.Thread(target=self._keep, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        with contextlib.suppress(OSError), self._writing:  # else it expires
            if self._write():
                s3.connect().ask("delete_object", self._uri)

    def confirm(self) -> None:
        """Renew now, before a step that only the holder may take."""
        with self._writing:
            if not self._write():
                raise ShardwiseError(
                    f"Another run took over {self._output} while this one could not reach S3. "
                    "Let it finish, then run again."
                )

    def _keep(self) -> None:
        while not self._ended.wait(LIFETIME / _RENEWALS):
            with contextlib.suppress(OSError), self._writing:
                if self._ended.is_set() or not self._write():
                    return

    def _write(self) -> bool:
        """Whether the lease is ours."""
        # The tag is a hash of the content, so each renewal must differ from the last.
        content = json.dumps(self._holder | {"renewed": time.time_ns()}).encode()
        condition = {"IfMatch": self._tag} if self._tag else {"IfNoneMatch": "*"}
        try:
            self._tag = s3.connect().ask("put_object", self._uri, Body=content, **condition)["ETag"]
        except (s3.Conflict, FileNotFoundError) as error:
            if not (self._tag or isinstance(error, s3.Conflict)):
                raise  # no such bucket
            # A write whose answer was lost is sent again, and then conflicts with itself.
            found = _read(self._uri)
            if found is None or found.run != self._holder["run"]:
                return False
            self._tag = found.tag
        return True

    def _in_use(self, host: str | None) -> InputError:
        return InputError(
            f"Another run is using {self._output}{f', on {host}' if host else ''}. Wait for it, or stop it. "
            f"If it was killed, its lease expires within {LIFETIME:.0f} seconds."
        )


def _read(uri: str) -> _Found | None:
    try:
        answer = s3.connect().ask("get_object", uri)
    except FileNotFoundError:
        return None
    now = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"])
    age = (now - answer["LastModified"]).total_seconds()
    try:
        holder = json.loads(answer["Body"].content)
        return _Found(answer["ETag"], age, holder["host"], holder["lock"], holder["run"])
    except (ValueError, KeyError, TypeError):  # damaged, but it expires like any other
        return _Found(answer["ETag"], age, None, None, None)
