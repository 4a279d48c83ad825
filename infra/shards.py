"""The vocabulary of work: what a stage must cover, the shards it is cut into, and what they leave behind."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import storage

Facts = dict[str, Any]  # small and JSON-serialisable: facts pass through the driver and the state database
UNCACHED = "uncached"  # a fact that has the next run do the span again


def cache_key(*causes: object) -> str:
    """Name a result by everything that made it. Each cause needs a stable `repr`."""
    return hashlib.sha256(repr(causes).encode(errors="backslashreplace")).hexdigest()[:32]


@dataclass(frozen=True)
class Extent:
    """Something that a stage covers from 0 to `length`: a source's bytes or rows, records, or key space."""

    key: str  # equal keys give equal results
    label: str
    length: int
    size: int  # bytes of work in all of it
    payload: Any = field(default=None, compare=False)  # what the worker needs to know about it


@dataclass(frozen=True)
class Span:
    extent: Extent
    start: int
    stop: int

    @property
    def size(self) -> int:
        return -(-self.extent.size * (self.stop - self.start) // self.extent.length)

    def __str__(self) -> str:
        whole = (self.start, self.stop) == (0, self.extent.length)
        return self.extent.label + ("" if whole else f" [{self.start}:{self.stop}]")


@dataclass
class Shard:
    """The work of one task: adjacent spans, of which there are several where sources are small."""

    spans: tuple[Span, ...]
    halvings: int = 0
    id: int = 0  # given by the state database

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)

    def __str__(self) -> str:
        more = len(self.spans) - 1
        return f"{self.spans[0]}" + (f" and {more} more, up to {self.spans[-1]}" if more else "")


@dataclass(frozen=True)
class Stored:
    """A file that a task wrote."""

    size: int
    checksum: str
    published: str | None = None  # where publishing moves it, relative to the output folder
    records: int = 0


@dataclass(frozen=True)
class Result:
    folder: str
    files: dict[str, Stored]
    facts: list[Facts]  # one for each span


@dataclass(frozen=True)
class SpanResult:
    """One finished span. Its files are shared with the other spans of its shard."""

    span: Span
    facts: Facts
    folder: str
    files: dict[str, Stored]

    def uri(self, name: str) -> str:
        return storage.join(self.folder, name)


@dataclass
class Job:
    """What a stage's function is handed on a worker."""

    spans: Sequence[Span]
    batch_bytes: int
    folder: str  # this attempt's own, so that a task running twice harms nothing
    given: Sequence[SpanResult] = ()  # the results of the stage that this one needs
    reject_reason: str | None = None  # set for a lone record that keeps killing its worker: how it does
    progress: Callable[[int], None] = lambda size: None
    device: str = "cpu"  # "cuda" on a worker that has a GPU
    files: dict[str, Stored] = field(default_factory=dict)

    @contextlib.contextmanager
    def create(self, name: str, durable: bool = False) -> Iterator[storage.Sink]:
        with storage.Sink(storage.join(self.folder, name), durable) as sink:
            yield sink
        self.files[name] = Stored(sink.size, sink.checksum)


Work = Callable[[Job], list[Facts]]


def middle(span: Span) -> int | None:
    return (span.start + span.stop) // 2 if span.stop - span.start > 1 else None


@dataclass(frozen=True)
class Stage:
    """Extents and a function. The shard loop adds retries, splitting, caching and progress."""

    name: str
    extents: Sequence[Extent]
    work: Work
    batch_bytes: int = 2 << 20
    largest_shard: int | None = None  # for work that holds its whole shard in memory
    needs: Callable[[Sequence[Span]], "Stage"] | None = None  # run first, for the spans that are not cached
    cut: Callable[[Span, Sequence[SpanResult]], int | None] | None = (
        None  # where to halve; default: the middle
    )
    keep_after_publish: bool = False  # results outlive publishing
    reuse_whole_shard_only: bool = (
        False  # a shard's spans share their files so that none can be reused without the others
    )
    may_reject_record: bool = False
    prefers_gpu: bool = False
