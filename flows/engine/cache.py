"""Finished work from earlier runs: trusted only once checked, and deleted once nothing needs it."""

import contextlib
import os
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec

from ...infra import storage
from ...infra.output.folder import Output, name_hash
from ...infra.output.manifest import FileEntry
from ...infra.shards import Extent, Job, ShardResult, SpanResult, Stage, T
from ...infra.state.ledger import Ledger
from ...infra.storage import checksums
from .coverage import Coverage

# This file in the work folder is written after publishing, when all work beside it is known to be intact.
# It holds a hash of the folder's address, since its time says nothing about the files of a copy.
_CHECKED = "checked"


class Cache:
    def __init__(
        self, ledger: Ledger, output: Output, run: Callable[[Stage[bool]], Sequence[SpanResult[bool]]]
    ) -> None:
        self._ledger, self._output, self._run = ledger, output, run
        self._mark = name_hash(output.work).encode()
        self._trusted: set[int] = set()
        self._to_keep: set[int] = set()

    def add(self, stage: Stage[Any], shard: int) -> None:
        self._trusted.add(shard)
        if stage.keep_after_publish:
            self._to_keep.add(shard)

    def find(self, stage: Stage[T]) -> Coverage[T]:
        coverage = Coverage(stage)
        for finished in self._ledger.finished(stage.name):
            coverage.reuse(finished)
        found = coverage.results.shards
        damaged = self._damaged({shard: found[shard] for shard in found if shard not in self._trusted})
        self._ledger.forget(damaged)
        coverage.drop(sorted(damaged))
        for shard in coverage.results.shards:
            self.add(stage, shard)
        return coverage

    def damaged_files(self, published: Collection[FileEntry]) -> list[str]:
        """The paths of those of these published files that no longer match their checksums."""
        extents = [
            Extent(
                uuid.uuid4().hex, storage.join(self._output.uri, file.path), 1, file.size or 1, file.checksum
            )
            for file in published
        ]
        checked = self._run(Stage("check", extents, _are_intact, bool)) if extents else []
        return [file.path for file, result in zip(published, checked, strict=True) if not result.value]

    def values(self, name: str, value_type: type[T]) -> list[T]:
        """The values of all results of a stage, whatever their keys. Their files may be damaged."""
        values = []
        for shard in self._ledger.finished(name):
            for facts in shard.result.facts:
                with contextlib.suppress(msgspec.ValidationError):  # Another release stored it.
                    values.append(msgspec.convert(facts.get("value"), value_type, str_keys=True))
        return values

    def discard(self, names: Collection[str], kept_folders: Collection[str]) -> None:
        """Delete the results of these stages now, rather than after publishing."""
        folders = {shard.id: shard.result.folder for name in names for shard in self._ledger.finished(name)}
        unwanted = {shard: folder for shard, folder in folders.items() if folder not in kept_folders}
        self._ledger.forget(unwanted)
        for folder in unwanted.values():
            storage.remove_folder(folder)

    def prune(self) -> None:
        """After publishing, keep only those results that this run used and that the next may need."""
        self._ledger.forget(self._ledger.live().keys() - self._to_keep)
        self._ledger.trim_history()
        self.sweep()
        storage.write_bytes(storage.join(self._output.work, _CHECKED), self._mark)

    def sweep(self) -> None:
        """Delete what belongs to no result, such as the files of attempts that were killed."""
        live = set(self._ledger.live().values())
        for name in storage.names(self._output.work):
            if (folder := storage.join(self._output.work, name)) not in live and name != _CHECKED:
                storage.remove_folder(folder)

    @cached_property
    def _unchanged(self) -> dict[str, int]:
        """The sizes of the work files that nothing has written to since the last publish."""
        checked = storage.info(storage.join(self._output.work, _CHECKED))
        if checked is None or storage.read_bytes(checked.uri) != self._mark:
            return {}
        sizes = storage.unchanged_since(self._output.work, checked.modified)
        if not storage.is_local(self._output.work):
            return sizes
        # A program that writes to a file can set its modification time back, but not this one.
        return {uri: size for uri, size in sizes.items() if os.stat(uri).st_ctime < checked.modified}

    def _damaged(self, results: Mapping[int, ShardResult]) -> set[int]:
        """Run the `check` stage, and return the shards whose files no longer match their checksums."""
        extents, shard_of = [], {}
        for shard, result in results.items():
            for name, file in result.files.items():
                uri = storage.join(result.folder, name)
                # Without this, every nightly run would read all the cached and published data again.
                if self._output.is_untouched(file.published or "") or self._unchanged.get(uri) == file.size:
                    continue
                if file.published and storage.info(uri) is None:
                    uri = storage.join(self._output.uri, file.published)
                key = uuid.uuid4().hex  # The key is new, so that no verdict is ever reused.
                extents.append(Extent(key, uri, 1, file.size, file.checksum))
                shard_of[key] = shard
        checked = self._run(Stage("check", extents, _are_intact, bool)) if extents else []
        return {shard_of[result.span.extent.key] for result in checked if not result.value}


def _are_intact(job: Job) -> list[bool]:
    def is_intact(extent: Extent) -> bool:
        try:
            return checksums.matches(extent.payload, storage.read_blocks(extent.label, job.progress))
        except FileNotFoundError:
            return False

    return [is_intact(span.extent) for span in job.spans]
