"""The requests and bytes that the stages of `semantic` take for N ready vectors, and for ten times as many.

The tasks run in this process on local files, but choose their reads as if the work folder were on S3, unless
`--local` is given. Each range that is read counts as a request, and so does each 8 MB of a file written.
"""

import argparse
import contextlib
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from semantic_files import write_parquet
from semantic_vectors import near, scattered

from shardwise.flows import Recipe
from shardwise.flows.engine.in_process import InProcessExecutor
from shardwise.flows.observer import Observer
from shardwise.flows.pipeline import run_stages
from shardwise.flows.run import open_run
from shardwise.infra import storage
from shardwise.infra.attempts import AttemptResult, ShardAttempt
from shardwise.infra.shards import ShardResult
from shardwise.infra.storage import arrays
from shardwise.tasks.sort import merging

PART_BYTES = 8 << 20
MOST_GROWTH = 12


@dataclass
class Traffic:
    tasks: int = 0
    requests: int = 0
    read: int = 0
    written: int = 0


class CountingExecutor(InProcessExecutor):
    """Counts what the tasks of each stage read and write. Tests use it too."""

    def __init__(self, remote: bool) -> None:
        super().__init__()
        self.stages: dict[str, Traffic] = defaultdict(Traffic)
        self._remote, self._current = remote, Traffic()

    def total(self) -> Traffic:
        rows = [vars(row).values() for stage, row in self.stages.items() if stage.startswith("semantic")]
        return Traffic(*map(sum, zip(*rows, strict=True)))

    def submit(self, worker: str, attempt: ShardAttempt) -> None:
        self._current = self.stages[attempt.name.split()[0]]
        self._current.tasks += 1
        super().submit(worker, attempt)

    def wait(self) -> list[AttemptResult]:
        (result,) = super().wait()
        for file in result.outcome.files.values() if isinstance(result.outcome, ShardResult) else ():
            self._current.requests += 1 + file.size // PART_BYTES
            self._current.written += file.size
        self._current = Traffic()
        return [result]

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        read_ranges = storage.read_ranges

        def counted(uri: str, starts: list[int], stops: list[int]) -> list[bytes]:
            self._current.requests += len(starts)
            self._current.read += sum(stops) - sum(starts)
            return read_ranges(uri, starts, stops)

        seen = SimpleNamespace(
            **vars(storage) | {"read_ranges": counted, "is_local": lambda uri: not self._remote}
        )
        with (
            mock.patch.object(storage, "read_ranges", counted),
            mock.patch.object(arrays, "storage", seen),
            mock.patch.object(merging, "storage", seen),
        ):
            yield


def measure(
    inputs: list[Path], out: Path, remote: bool, options: dict, **settings: object
) -> CountingExecutor:
    steps = {"semantic": {"embedding_field": "vector", **options}}
    recipe, executor = Recipe(inputs=inputs, output=out, steps=steps, **settings), CountingExecutor(remote)
    with executor.counting(), open_run(recipe, Observer()) as run:
        run_stages(run, executor)
    return executor


def with_copies(count: int, width: int) -> np.ndarray:
    """A tenth are near copies of others."""
    rng = np.random.default_rng(count)
    originals = scattered(rng, count - count // 10, width)
    return rng.permutation(np.concatenate([originals, near(rng, originals[: count // 10], 0.98)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=40_000, help="the smaller number")
    parser.add_argument("--width", type=int, default=96)
    parser.add_argument("--shard-size", default="1MB")
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--local", action="store_true")
    parser.add_argument("--folder", help="where the files go")
    arguments = parser.parse_args()
    settings = {"shard_size": arguments.shard_size, "memory": arguments.memory, "workers": 1}
    totals = []
    for count in (arguments.vectors, 10 * arguments.vectors):
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            blocks = np.array_split(with_copies(count, arguments.width), max(1, count // 1000))
            source = write_parquet(Path(folder, "vectors.parquet"), blocks)
            executor = measure([source], Path(folder, "out"), not arguments.local, {}, **settings)
        totals.append(executor.total())
        print(f"{count:<22,}{'tasks':>8}{'requests':>10}{'MB read':>10}{'written':>10}")
        for stage, row in (*executor.stages.items(), ("semantic, in all", totals[-1])):
            if stage.startswith("semantic"):
                sizes = f"{row.read / 1e6:10,.0f}{row.written / 1e6:10,.0f}"
                print(f"{stage:22}{row.tasks:8,}{row.requests:10,}{sizes}", flush=True)
    few, many = totals
    requests, moved = many.requests / few.requests, (many.read + many.written) / (few.read + few.written)
    print(f"Ten times the vectors took {requests:.1f} times the requests and {moved:.1f} times the bytes.")
    print("holds" if max(requests, moved) <= MOST_GROWTH else "DOES NOT HOLD")


if __name__ == "__main__":
    main()
