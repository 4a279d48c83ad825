"""Finished work from earlier runs: trusted only once checked, and pruned once nothing needs it."""

from collections.abc import Callable, Sequence

from ...infra import storage
from ...infra.output.folder import Output
from ...infra.shards import SpanResult, Stage, Stored
from ...infra.state.ledger import Ledger
from ...tasks.check import check_stage
from .coverage import Reuse, reusable


class Cache:
    def __init__(self, ledger: Ledger, output: Output, run: Callable[[Stage], list[SpanResult]]) -> None:
        self._ledger, self._output, self._run = ledger, output, run
        self._trusted: set[int] = set()
        self._lasting: set[int] = set()

    def add(self, stage: Stage, shard: int) -> None:
        self._trusted.add(shard)
        if stage.keep_after_publish:
            self._lasting.add(shard)

    def find(self, stage: Stage) -> list[SpanResult]:
        found = reusable(stage, self._ledger.finished(stage.name))
        damaged = self._damaged([reuse for reuse in found if reuse.shard not in self._trusted])
        self._ledger.forget(damaged)
        sound = [reuse for reuse in found if reuse.shard not in damaged]
        for reuse in sound:
            self.add(stage, reuse.shard)
        return [piece for reuse in sound for piece in reuse.pieces]

    def prune(self) -> None:
        """Once published, keep only the lasting results that this run used."""
        self._ledger.forget(self._ledger.live().keys() - self._lasting)
        self._ledger.trim_history()
        self.sweep()

    def sweep(self) -> None:
        """Delete what belongs to no result, such as the files of attempts that were killed."""
        live = set(self._ledger.live().values())
        for name in storage.names(self._output.work):
            if (folder := storage.join(self._output.work, name)) not in live:
                storage.remove_folder(folder)

    def _damaged(self, found: Sequence[Reuse]) -> set[int]:
        files: dict[str, Stored] = {}
        shard_of: dict[str, int] = {}
        for reuse in found:
            piece = reuse.pieces[0]
            for name, file in piece.files.items():
                uri = piece.uri(name)
                if self._output.is_trusted(uri, file.size) or self._output.is_untouched(file.published or ""):
                    continue  # or every nightly run would read all the published data again
                if file.published and storage.info(uri) is None:
                    uri = storage.join(self._output.uri, file.published)
                files[uri], shard_of[uri] = file, reuse.shard
        verdicts = self._run(check_stage(files)) if files else []
        return {shard_of[piece.span.extent.label] for piece in verdicts if not piece.facts["intact"]}
