"""The vocabulary of work: what a stage must cover, the shards it is cut into, and what they leave behind."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, Generic, TypeVar

import msgspec

from . import storage
from .errors import DamagedSource
from .storage import checksums

T = TypeVar("T")
Json = str | int | float | bool | Sequence["Json"] | Mapping[str, "Json"] | None

# Positions in an extent this long count neither bytes nor records, so they are shown as percentages.
_SHORTEST_UNITLESS_EXTENT = 1 << 50

POSTPONED: Any = object()  # What work returns for a span that it leaves for a later run of the stage.


def cache_key(*inputs: Json) -> str:
    """Name a result by all that it depends on. Only plain data is accepted, so no rename can change a key."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Extent:
    """Something that a stage covers from 0 to `length`: a source's bytes or rows, records, or key space."""

    key: str  # Equal keys give equal results.
    label: str
    length: int
    size: int  # The bytes of work in all of it.
    payload: Any = field(default=None, compare=False)  # What a worker needs to know about it.
    # Planning does not cut it, since each part would read all before it.
    in_one_piece: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Span:
    """A range of an extent."""

    extent: Extent
    start: int
    stop: int

    @property
    def size(self) -> int:
        """Its share of the extent's bytes of work, rounded up."""
        return -(-self.extent.size * (self.stop - self.start) // self.extent.length)

    def __str__(self) -> str:
        label, length = self.extent.label, self.extent.length
        if (self.start, self.stop) == (0, length):
            return label
        if length >= _SHORTEST_UNITLESS_EXTENT:
            return f"{label} [{self.start / length:.1%}:{self.stop / length:.1%}]"
        return f"{label} [{self.start}:{self.stop}]"


@dataclass
class Shard:
    """The work of one task. It has several spans where sources are small."""

    spans: Sequence[Span]
    halvings: int = 0
    id: int = 0  # The state database assigns it.
    was_rejected: bool = False  # It is a single record that killed the workers of an earlier run.

    @cached_property
    def size(self) -> int:
        return sum(span.size for span in self.spans)

    def __str__(self) -> str:
        more = len(self.spans) - 1
        if not more:
            return str(self.spans[0])
        return f"{self.spans[0]} and {more} more, up to {self.spans[-1]}"


@dataclass(frozen=True)
class StoredFile:
    """A file that a task wrote."""

    size: int
    checksum: str
    published: str | None = None  # Where publishing moves it, relative to the output folder.
    records: int = 0


@dataclass(frozen=True)
class ShardResult:
    """A finished shard, as it travels to the driver and is kept in the state database."""

    folder: str
    files: dict[str, StoredFile]
    # For each span: its `value` as plain data, or why it is `damaged`, or nothing if it was postponed.
    facts: list[dict[str, Any]]

    @classmethod
    def of(cls, job: "Job", values: Sequence[object]) -> "ShardResult":
        return cls(job.folder, job.files, list(map(_facts, values)))


def _facts(value: object) -> dict[str, Any]:
    if isinstance(value, DamagedSource):
        return {"damaged": value.cause}
    return {} if value is POSTPONED else {"value": msgspec.to_builtins(value)}


@dataclass(frozen=True)
class SpanResult(Generic[T]):
    """One finished span. It shares its files with the other spans of its shard."""

    span: Span
    value: T
    folder: str
    files: dict[str, StoredFile]
    damage: str | None = None  # Set when its source proved damaged. It then has no value and is not cached.

    def uri(self, name: str) -> str:
        return storage.join(self.folder, name)


@dataclass
class Job:
    """What a stage's function is handed on a worker."""

    spans: Sequence[Span]
    batch_bytes: int
    folder: str  # Each attempt has its own. Prefect's retries of one attempt share it.
    inputs: Sequence[SpanResult[Any]] = ()  # The results of the stage that this one needs.
    reject_reason: str | None = None  # Set when the shard is a single record that keeps killing its worker.
    progress: Callable[[int], None] = lambda size: None  # Takes bytes done; 0 says that the task is not hung.
    device: str = "cpu"  # It is "cuda" on a worker that has a GPU.
    earlier: Sequence[SpanResult[Any]] = ()  # In a stage that runs `in_order`: its results before this span.
    files: dict[str, StoredFile] = field(default_factory=dict)
    memo: dict[str, Any] = field(default_factory=dict)  # A cache for this job, as for an open stream.
    # The rows that models gave, by text. Only `curate_table` keeps them, for its later results.
    model_rows: dict[bytes, Any] | None = None

    @contextlib.contextmanager
    def create(self, name: str, durable: bool = False) -> Iterator[storage.Sink]:
        """A file that may be published must be `durable`, which also gives it a manifest's checksum."""
        algorithm = checksums.PUBLISHED if durable else checksums.SCRATCH
        with storage.Sink(storage.join(self.folder, name), durable, algorithm=algorithm) as sink:
            yield sink
        self.files[name] = StoredFile(sink.size, sink.checksum)

    def link(self, name: str, result: SpanResult[Any], its_name: str) -> bool:
        """Make a file of another task one of ours too, without copying it. Returns whether that worked.

        It does not on an object store, or on a file system without hard links.
        """
        if not storage.is_local(self.folder):
            return False
        # An earlier try may have left this link, and a copy written through it would empty the original.
        storage.remove(target := storage.join(self.folder, name))
        try:
            os.makedirs(self.folder, exist_ok=True)
            os.link(result.uri(its_name), target)
        except OSError:
            return False
        self.files[name] = result.files[its_name]
        return True

    def scratch_file(self) -> IO[bytes]:
        """A local file that is deleted when it is closed. Call `create` first, which makes the folder."""
        # The system's temporary folder is often in memory, so the task's own is preferred.
        return tempfile.TemporaryFile(dir=self.folder if storage.is_local(self.folder) else None)


# Says where to halve a span, given the stage's inputs, or None if it cannot be halved.
Cut = Callable[[Span, Sequence[SpanResult[Any]]], int | None]


@dataclass(frozen=True)
class Stage(Generic[T]):
    """Extents and a function. The shard loop adds retries, splitting, caching and progress."""

    name: str
    extents: Sequence[Extent]
    # It returns a small value for each span, which is stored in the state database. Bulk data goes in files.
    work: Callable[[Job], Sequence[T | DamagedSource]]
    value_type: type[T] | None = None
    batch_bytes: int = 2 << 20
    largest_shard: int | None = None  # For work that holds its whole shard in memory.
    smallest_shard: int = 0  # For work that small shards would make wasteful. It overrides --shard-size.
    large_values: bool = False  # A span's value may be many kilobytes, so a shard gets fewer spans.
    # Gives the stage to run first, for the spans that are not cached. Its results become `Job.inputs`.
    needs: Callable[[Sequence[Span]], "Stage[Any]"] | None = None
    # Gives the function to use in place of `work`, for the spans that are not cached. It may run stages.
    prepare: Callable[[Sequence[Span]], Callable[[Job], Sequence[T | DamagedSource]]] | None = None
    cut: Cut | None = None  # It runs on a worker, so it may read. Without it, a span is halved in its middle.
    preferred_shards: Iterable[Iterable[Span]] = ()  # Each is used as it is, unless part of it is cached.
    keep_after_publish: bool = False
    reuse_whole_shard_only: bool = False
    in_order: bool = False  # The shards of its one extent run one after the other: see `Job.earlier`.
    may_reject_record: bool = False
    prefers_gpu: bool = False
    # It is asked when the worker of a lone span dies. If it agrees, the span gets no result, and the caller
    # must run the stage again.
    postpone: Callable[[Span], bool] | None = None


def span_result(
    span: Span, result: ShardResult, facts: dict[str, Any], value_type: type[T] | None
) -> SpanResult[T]:
    value: Any = msgspec.convert(facts["value"], value_type, str_keys=True) if "value" in facts else None
    return SpanResult(span, value, result.folder, result.files, facts.get("damaged"))
