"""Time, memory and disk of `exact,fuzzy` on each corpus, with CPU time relative to the first."""

import argparse
import contextlib
import os
import tempfile
import threading
from pathlib import Path

from usage import run_shardwise


class DiskWatch(threading.Thread):
    """The most that an output folder holds, sampled every second."""

    def __init__(self, out: Path) -> None:
        super().__init__(daemon=True)
        self.stop, self._out = threading.Event(), out
        self.total = 0
        self.scratch = 0  # It leaves out the files that are or will be published.

    def run(self) -> None:
        while not self.stop.wait(1):
            work = list(self._out.glob(".shardwise/work/*"))
            scratch = sum(size_of(folder) for folder in work if not folder.name.startswith("write-"))
            self.scratch, self.total = max(self.scratch, scratch), max(self.total, size_of(self._out))


def size_of(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                size += Path(parent, name).stat().st_size
    return size


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path, help="in any input format")
    parser.add_argument("--memory", default="2GB")
    parser.add_argument("--output-format", default="jsonl")
    given = parser.parse_args()
    first = None
    for corpus in given.corpora:
        with tempfile.TemporaryDirectory(dir=corpus.parent) as folder:
            (disk := DiskWatch(out := Path(folder))).start()
            flags = "--memory", given.memory, "--output-format", given.output_format
            usage, manifest = run_shardwise(corpus, out, *flags)
            disk.stop.set()
            disk.join()
            cached = size_of(out / ".shardwise")
            sizes = {"scratch": disk.scratch, "output": size_of(out) - cached, "cache left": cached}
        first = first or usage
        print(f"{corpus.name}: {usage}, {usage.cpu / first.cpu:.1f} times the first's CPU time")
        print("  MB of disk:", *(f"{name} {size / 1e6:,.0f}," for name, size in sizes.items()), end=" ")
        print(f"at most {disk.total / 1e6:,.0f} in all")
        print(f"  {manifest['counts']} {manifest['run']}", flush=True)
