"""An estimate of the space that a run needs on each local disk, to warn of it before the work."""

import heapq
import itertools
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..infra import storage
from ..infra.key_index import MISSING, KeyIndex
from ..infra.sizes import format_size
from ..tasks.read.sources import LARGEST_STREAM, Source, copy_size
from ..tasks.scan.results import RECORD
from .run import Run
from .scanning import is_too_large

_COMPRESSED_SHARE = 0.4  # About what gzip, zstd or Parquet leave of text.
_TEXT_SHARE = 0.1  # About how much of a web page is its main text.
_TABLE_GROWTH = 2  # A guess for a table inside gzip or the like, which is often compressed within as well.


class Use(NamedTuple):
    folder: str
    size: float
    purpose: str
    option: str  # The flag or variable that shrinks it or puts it on another disk.


def warn_of_small_disks(run: Run, sources: Sequence[Source]) -> None:
    """Warn of each local disk that may be too small.

    Before the survey, only the copies that the survey needs are counted. After it, the rest of the run is.
    """
    disks: dict[int, list[Use]] = defaultdict(list)
    for use in _uses(run, _unpublished(run, sources)):
        if use.size and storage.is_local(use.folder):
            disks[_disk_of(use.folder)].append(use)
    for uses in disks.values():
        needed, free = sum(use.size for use in uses), shutil.disk_usage(_nearest_folder(uses[0].folder)).free
        if needed > free:
            parts = ", ".join(f"{format_size(use.size)} for {use.purpose}" for use in uses)
            options = " and ".join(dict.fromkeys(use.option for use in uses))
            run.observer.warn(
                f"this run may need {format_size(needed)} of disk under {uses[0].folder}, "
                f"where {format_size(free)} is free ({parts}); see {options}"
            )


def _uses(run: Run, sources: Iterable[Source]) -> Iterator[Use]:
    """Estimate the space for each purpose. The output is counted as if no record were removed."""
    per_record = RECORD.itemsize + sum(needs.disk_per_record for needs in run.plan.needs)
    per_byte = sum(needs.disk_per_byte for needs in run.plan.needs)
    is_plain = run.plan.output_format == "jsonl"
    copies = working = output = 0.0
    temporary: list[int] = []  # The largest files in the temporary folder, one for each worker.
    for source in sources:
        stored, format = source.file.size, source.format
        if source.record_size:
            working += source.size * (per_byte + per_record / source.record_size)
            if not source.reference:
                output += _output_size(source, is_plain)
            limit = run.budget.shard_size or source.stream_limit(LARGEST_STREAM)
            if not source.is_copied and is_too_large(source, limit):
                copies += copy_size(source, source.size)
        elif source.is_copied and not source.length:
            copies += copy_size(source, stored)
            if format.compression or not storage.is_local(source.uri):
                unpacked = stored * (_TABLE_GROWTH if format.compression else 1)
                temporary = heapq.nlargest(run.budget.workers, [*temporary, unpacked])

    work, out = run.output.work, run.output.uri
    yield Use(work, copies, "copies of sources", "--work-dir")
    yield Use(work, working, "working files", "--work-dir")
    # The output is built in the work folder. On the same disk, publishing only renames it.
    yield Use(work, output, "the output", "--output-format" if is_plain else "--work-dir")
    if not (storage.is_local(work) and storage.is_local(out) and _disk_of(work) == _disk_of(out)):
        yield Use(out, output, "the output", "--output-format" if is_plain else "--output")
    if not run.recipe.scheduler:
        yield Use(tempfile.gettempdir(), sum(temporary), "unpacking tables", "TMPDIR")


def _output_size(source: Source, is_plain: bool) -> float:
    size: float
    if is_plain:
        size = source.size
    elif source.format.compression or source.format.name == "parquet":
        size = source.file.size
    else:
        size = source.size * _COMPRESSED_SHARE
    return size * _TEXT_SHARE if source.raw else size


def _unpublished(run: Run, sources: Sequence[Source]) -> Iterable[Source]:
    if not (manifest := run.output.manifest):
        return sources
    entries = itertools.chain(manifest.sources, manifest.references)
    known = KeyIndex.of(f"{entry.name} {entry.fingerprint}" for entry in entries)
    places = known.find(f"{source.file.name} {source.file.fingerprint}" for source in sources)
    return (sources[n] for n in np.flatnonzero(places == MISSING).tolist())


def _disk_of(folder: str) -> int:
    return os.stat(_nearest_folder(folder)).st_dev


def _nearest_folder(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path
