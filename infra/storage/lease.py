"""S3 has no locks, so a run claims an output with a lease: an object that the run keeps rewriting.

Every write is conditional on the ETag last seen, so when two runs race, one is refused. A lease's age is
measured on the server's clock, so the hosts' clocks need not agree.
"""

import contextlib
import json
import socket
import threading
import time
import uuid
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from ..errors import InputError, ShardwiseError
from . import s3

LIFETIME = 60.0  # seconds without renewal after which another run may take over
_RENEWALS_PER_LIFETIME = 6


class _StoredLease(NamedTuple):
    etag: str
    age: float
    host: str | None = None
    lock: str | None = None
    run: str | None = None


def is_held(uri: str) -> bool:
    found = _read(uri)
    return found is not None and found.age <= LIFETIME


class Lease(contextlib.AbstractContextManager["Lease"]):
    def __init__(self, uri: str, output: str, lock: str) -> None:
        """`lock` names a local lock that the caller holds, so an earlier run with that lock has ended."""
        self._uri, self._output = uri, output
        self._holder = {"host": socket.gethostname(), "lock": lock, "run": uuid.uuid4().hex}
        self._etag: str | None = None
        self._writing = threading.Lock()
        self._ended = threading.Event()

    def __enter__(self) -> "Lease":
        if found := _read(self._uri):
            ours = (found.host, found.lock) == (self._holder["host"], self._holder["lock"])
            if found.age <= LIFETIME and not ours:
                raise self._in_use_error(found.host)
            self._etag = found.etag
        if not self._write():
            raise self._in_use_error(None)
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        with contextlib.suppress(OSError), self._writing:  # a lease that cannot be deleted will expire
            if self._write():
                s3.connect().call_object("delete_object", self._uri)

    def confirm(self) -> None:
        """Renew now, before a step that only the holder may take."""
        with self._writing:
            if not self._write():
                raise ShardwiseError(
                    f"Another run took over {self._output} while this one could not reach S3. "
                    "Let it finish, then run again."
                )

    def _keep_renewing(self) -> None:
        while not self._ended.wait(LIFETIME / _RENEWALS_PER_LIFETIME):
            with contextlib.suppress(OSError), self._writing:
                if self._ended.is_set() or not self._write():
                    return

    def _write(self) -> bool:
        """Take or renew the lease. Returns False if another run has it."""
        # The ETag is a hash of the content, so each renewal must differ from the last.
        content = json.dumps(self._holder | {"renewed": time.time_ns()}).encode()
        condition = {"IfMatch": self._etag} if self._etag else {"IfNoneMatch": "*"}
        try:
            self._etag = s3.connect().call_object("put_object", self._uri, Body=content, **condition)["ETag"]
        except (s3.Conflict, FileNotFoundError) as error:
            if not (self._etag or isinstance(error, s3.Conflict)):
                raise  # no such bucket
            # If a response was lost, the retry conflicts with our own first attempt.
            found = _read(self._uri)
            if found is None or found.run != self._holder["run"]:
                return False
            self._etag = found.etag
        return True

    def _in_use_error(self, host: str | None) -> InputError:
        return InputError(
            f"Another run is using {self._output}{f', on {host}' if host else ''}. Wait for it, or stop it. "
            f"If it was killed, its lease expires within {LIFETIME:.0f} seconds."
        )


def _read(uri: str) -> _StoredLease | None:
    try:
        response = s3.connect().call_object("get_object", uri)
    except FileNotFoundError:
        return None
    now = parsedate_to_datetime(response["ResponseMetadata"]["HTTPHeaders"]["date"])
    age = (now - response["LastModified"]).total_seconds()
    try:
        holder = json.loads(response["Body"].content)
        return _StoredLease(response["ETag"], age, holder["host"], holder["lock"], holder["run"])
    except (ValueError, KeyError, TypeError):  # a damaged lease expires like any other
        return _StoredLease(response["ETag"], age)
