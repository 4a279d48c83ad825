"""One attempt at one shard: what a worker is sent, and the ways in which the attempt can end.

Nothing here depends on Prefect or Dask, so every executor shares it.
"""

import logging
import pickle
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import storage
from .errors import ShardwiseError
from .output.disks import is_full
from .shards import Cut, Job, ShardResult, Span, SpanResult
from .storage import checksums

Work = Callable[[Job], Sequence[object]]

# Torch, RMM, cuBLAS and the C library report a failed allocation with these words, not with a MemoryError.
_OUT_OF_MEMORY = (
    "out of memory",
    "bad_alloc",
    "alloc_failed",
    "can't allocate memory",
    "cannot allocate memory",
)

# The reason of a record that was rejected for running out of memory begins with this.
TOO_LARGE = "too large for the memory budget"
_LARGEST_MESSAGE = 8 << 10
_LONGEST_ERROR_CHAIN = 10

logger = logging.getLogger(__name__)


class TaskError(ShardwiseError):
    """An unexpected exception, which may not happen on a second try."""


@dataclass(frozen=True)
class Death:
    """The loss of a worker, or a failed allocation, during an attempt."""

    kind: Literal["memory", "timeout", "crash"]
    cause: str
    peak_memory: int | None = None


@dataclass(frozen=True)
class Parcel:
    """A value that is sent to workers as a file, because it grows with the corpus."""

    uri: str
    checksum: str
    size: int

    @classmethod
    def write(cls, uri: str, value: object) -> "Parcel":
        with storage.Sink(uri) as sink:
            pickle.dump(value, sink)
        return cls(sink.uri, sink.checksum, sink.size)

    def read(self) -> Any:
        try:
            content = storage.read_bytes(self.uri)
        except FileNotFoundError:
            raise ShardwiseError(
                f"A worker cannot see {self.uri}. The output and work folders must be on storage that "
                "all workers share, and must not be deleted during a run."
            ) from None
        # Being able to write to the work folder must not be enough to run code on a worker.
        if not checksums.matches(self.checksum, [content]):
            raise ShardwiseError(f"{self.uri} was changed during the run. Run again.")
        return pickle.loads(content)


# A worker caches the payload of the current stage only, and frees it before it reads the next one.
_payloads: dict[Parcel, tuple[Work, Sequence[SpanResult[Any]]]] = {}


@dataclass(eq=False)
class ShardAttempt:
    """Everything that a worker needs to run a shard once."""

    name: str
    payload: Parcel  # The stage's function and its inputs.
    spans: Sequence[Span]
    batch_bytes: int
    folder: str
    reject_reason: str | None
    resident: int = 0  # The memory that a worker is expected to retain, such as a model's.
    device: str = "cpu"
    earlier: Sequence[SpanResult[Any]] = ()
    cut: Cut | None = None  # If it is set, the attempt only calls it for its one span.
    bulk: Parcel | None = None  # If it is set, `spans` and `earlier` travel in this file instead.

    def send_bulk_as_file(self, uri: str) -> None:
        """Move large `spans` and `earlier` into a file, because Dask keeps its last thousand messages."""
        if len(pickle.dumps(bulk := (self.spans, self.earlier))) > _LARGEST_MESSAGE:
            self.bulk = Parcel.write(uri, bulk)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"spans": (), "earlier": ()} if self.bulk else {})

    def run(self, progress: Callable[[int], None], model_rows: dict[bytes, Any] | None = None) -> ShardResult:
        if (payload := _payloads.get(self.payload)) is None:
            _payloads.clear()
            payload = _payloads[self.payload] = self.payload.read()
        work, inputs = payload
        spans, earlier = self.bulk.read() if self.bulk else (self.spans, self.earlier)
        job = Job(spans, self.batch_bytes, self.folder, inputs, self.reject_reason, progress, self.device)
        job.earlier, job.model_rows = earlier, model_rows
        values = [self.cut(spans[0], inputs)] if self.cut else work(job)
        return ShardResult.of(job, values)

    def explain(self, error: BaseException) -> ShardwiseError | Death:
        """Turn whatever `run` raised into plain text that says what to do. A failed allocation is a death."""
        if isinstance(error, ShardwiseError):
            return error.with_traceback(None)
        what = "".join(traceback.format_exception_only(error)).strip()[:1000]
        if is_out_of_memory(error):
            return Death("memory", f"out of memory ({what.splitlines()[0][:200]})")
        if isinstance(error, OSError) and is_full(error):
            return ShardwiseError(
                f"The disk is full: writing under {self.folder} failed ({error.strerror}). "
                "Free some space or choose another --work-dir, then run again."
            )
        if isinstance(error, PermissionError) and error.filename:
            return ShardwiseError(
                f"A worker cannot use {error.filename}: {error.strerror}. Allow it, and run again."
            )
        logger.error("%s failed", self.name, exc_info=error)
        place = traceback.extract_tb(error.__traceback__)[-1]
        return TaskError(f"{what} (raised in {place.name}, {place.filename} line {place.lineno})")


@dataclass(frozen=True)
class AttemptResult:
    """How an attempt ended."""

    attempt: ShardAttempt
    # None means that the worker left before the task began, so the shard is not to blame.
    outcome: ShardResult | Death | ShardwiseError | None
    peak_memory: int | None = None


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether an error, or one that it wraps, means that host or device memory ran out."""
    for _ in range(_LONGEST_ERROR_CHAIN):
        if error is None:
            break
        if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
            return True
        if isinstance(error, RuntimeError | OSError) and any(
            phrase in str(error).lower() for phrase in _OUT_OF_MEMORY
        ):
            return True
        error = error.__cause__ or error.__context__
    return False
