"""The `urls-index` stage, which reads the lists once. It sorts on disk, so a list may have any length."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ....infra import storage
from ....infra.budget import Budget
from ....infra.errors import InputError
from ....infra.shards import Extent, Job, Stage
from ....infra.storage.listing import Listed
from ...sort.pieces import in_key_order
from ...sort.runs import ALL_KEYS, SortedRows, SortingWriter
from .keys import BUCKETS, ENTRIES, FILTER, ROW, ROWS, KeyFilter, bucket_of, hash_rules, site_mark
from .lists import read_entries

_RUNS = "runs"
_CHARACTERS_AT_ONCE = 200_000
# With 5 million entries, the filter takes 8 MB and lets 1% of other keys pass, and a bucket is 1.2 KB.
_MOST_FILTER_WORDS = 1 << 20
_MOST_BUCKETS = 1 << 16
_MOST_WARNINGS = 10


@dataclass
class Indexed:
    entries: int = 0
    path_lengths: set[int] = field(default_factory=set)  # The lengths of the paths of the URL prefixes.
    warnings: list[str] = field(default_factory=list)


def index_stage(key: str, files: Sequence[Listed], budget: Budget) -> Stage[Indexed]:
    extent = Extent(key, "the block lists", 1, max(1, sum(listed.info.size for listed in files)))
    work = functools.partial(_index, files)
    sorted_at_once = budget.array_bytes // 2  # The filter and the detection of encodings need room too.
    return Stage("urls-index", [extent], work, Indexed, sorted_at_once, keep_after_publish=True)


def _index(files: Sequence[Listed], job: Job) -> list[Indexed]:
    indexed = Indexed()
    key_filter = KeyFilter(np.zeros(min(job.spans[0].size, _MOST_FILTER_WORDS), np.uint64))
    with job.create(ENTRIES) as sink, SortingWriter(job, _RUNS, job.batch_bytes) as runs:
        for batch in _batches(files, indexed, job):
            rows, sizes = np.empty(len(batch), ROW), np.fromiter(map(len, batch.values()), np.int64)
            rows["key"], rows["start"] = hash_rules(list(batch)), sink.size + np.cumsum(sizes) - sizes
            sink.write(b"".join(batch.values()))
            runs.write(rows)
            prefixes = [rule.partition("/") for rule in batch if "/" in rule]
            indexed.path_lengths.update(len(slash + path) for _, slash, path in prefixes)
            key_filter.add(rows["key"])
            key_filter.add(hash_rules([site_mark(site) for site, _, _ in prefixes]))
    if not indexed.entries:
        raise InputError(f"urls.block has no domain and no URL prefix: {indexed.warnings[0]}")
    with job.create(FILTER) as sink:
        sink.write(key_filter.words)
    runs_uri = storage.join(job.folder, _RUNS)
    _write_rows(SortedRows(ROW, [replace(piece, file=runs_uri) for piece in runs.pieces]), job)
    storage.remove(runs_uri)
    del job.files[_RUNS]
    if more := indexed.warnings[_MOST_WARNINGS:]:
        indexed.warnings[_MOST_WARNINGS:] = [f"there are {len(more):,} more such warnings about the lists."]
    return [indexed]


def _batches(files: Sequence[Listed], indexed: Indexed, job: Job) -> Iterator[dict[str, bytes]]:
    """Batches that map rules to their lines in `ENTRIES`. A batch has no repeats, so buckets stay small."""
    batch: dict[str, bytes] = {}
    characters = 0
    for file, listed in enumerate(files):
        for line, rule, entry in read_entries(listed, indexed.warnings.append, job.progress):
            indexed.entries += 1
            batch.setdefault(rule, f"{file} {line} {entry}\n".encode())
            if (characters := characters + len(entry)) > _CHARACTERS_AT_ONCE:
                yield batch
                batch, characters = {}, 0
    yield batch


def _write_rows(runs: SortedRows, job: Job) -> None:
    counts = np.zeros(min(len(runs), _MOST_BUCKETS), np.int64)
    with job.create(ROWS) as sink:
        for rows in map(in_key_order, runs.unsorted_batches(0, ALL_KEYS, job.batch_bytes, whole_keys=False)):
            sink.write(rows.view(np.uint8))
            counts += np.bincount(bucket_of(rows["key"], len(counts)), minlength=len(counts))
            job.progress(0)
    with job.create(BUCKETS) as sink:
        sink.write(np.concatenate([[0], np.cumsum(counts)]))
