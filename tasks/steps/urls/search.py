"""Looking pages up in the index, of which a worker holds at most 9 MB.

A filter in memory rules out nearly all rules that are not listed. For the others, a bucket of rows is read
from disk, and then the entry itself. So a page is only ever removed after a comparison of strings.
"""

import functools
import itertools
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ....infra import storage
from .addresses import Address
from .entries import rule_of
from .keys import BUCKETS, ENTRIES, FILTER, ROW, ROWS, KeyFilter, bucket_of, hash_rules, site_mark

_RULES_AT_ONCE = 8192


class Match(NamedTuple):
    """Matches sort in the order of the lists."""

    file: int
    line: int
    entry: str
    is_prefix: bool


class Index:
    def __init__(self, folder: str, path_lengths: Iterable[int], alive: Callable[[], None]) -> None:
        self._path_lengths = sorted(path_lengths)
        self._filter = KeyFilter(np.frombuffer(storage.read_bytes(storage.join(folder, FILTER)), np.uint64))
        self._buckets = np.frombuffer(storage.read_bytes(storage.join(folder, BUCKETS)), np.int64)
        self._rows = _LocalFile(storage.join(folder, ROWS), alive)
        self._entries = _LocalFile(storage.join(folder, ENTRIES), alive)

    def search(self, addresses: Sequence[Address]) -> dict[int, Match]:
        """The first line that covers each address, by the address's place. Most have none."""
        matches: dict[int, Match] = {}
        candidates = self._covering_rules(addresses)
        while batch := list(itertools.islice(candidates, _RULES_AT_ONCE)):
            keys = hash_rules([rule for _, rule in batch])
            likely = np.flatnonzero(self._filter.may_hold(keys))
            buckets = bucket_of(keys[likely], len(self._buckets) - 1)
            find = functools.cache(self._find)  # The pages of one site often come together.
            for n, key, bucket in zip(likely.tolist(), keys[likely].tolist(), buckets.tolist(), strict=True):
                place, rule = batch[n]
                if match := find(rule, key, bucket):
                    matches[place] = min(match, matches.get(place, match))
        return matches

    def _covering_rules(self, addresses: Sequence[Address]) -> Iterator[tuple[int, str]]:
        """The rules that would cover each address if they were listed."""
        for place, address in enumerate(addresses):
            for domain in address.domains():
                yield place, domain
        if not self._path_lengths:
            return
        marks = hash_rules([site_mark(address.site) for address in addresses])
        for place in np.flatnonzero(self._filter.may_hold(marks)).tolist():
            site, path = addresses[place].site, addresses[place].path
            for length in self._path_lengths:
                if length > len(path):
                    break
                yield place, site + path[:length]

    def _find(self, rule: str, key: int, bucket: int) -> Match | None:
        first, stop = self._buckets[bucket : bucket + 2].tolist()
        rows = np.frombuffer(self._rows.read(first * ROW.itemsize, (stop - first) * ROW.itemsize), ROW)
        for start in sorted(rows["start"][rows["key"] == key].tolist()):
            file, line, entry = self._entries.line_at(start).decode().split(" ")
            if rule_of(entry) == rule:
                return Match(int(file), int(line), entry, "/" in rule)
        return None


class _LocalFile:
    """A file for many small reads. One on S3 is first copied to a temporary file."""

    def __init__(self, uri: str, alive: Callable[[], None]) -> None:
        is_local = storage.is_local(uri)
        self._file = storage.open_read(uri) if is_local else tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        if not is_local:
            self._file.writelines(storage.read_blocks(uri, lambda size: alive()))
            self._file.flush()

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, start)

    def line_at(self, start: int) -> bytes:
        self._file.seek(start)
        return self._file.readline().removesuffix(b"\n")


_opened: dict[str, Index] = {}


def open_index(folder: str, path_lengths: Iterable[int], alive: Callable[[], None]) -> Index:
    """A worker keeps the index that it used last. No two indexes ever have the same folder."""
    if (index := _opened.get(folder)) is None:
        _opened.clear()
        index = _opened[folder] = Index(folder, path_lengths, alive)
    return index
