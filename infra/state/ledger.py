"""What one run writes into the state database, and the finished work that it finds there."""

import itertools
import json
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from .. import storage
from ..attempts import TOO_LARGE, AttemptResult, Death
from ..budget import Budget
from ..shards import Shard, ShardResult
from .history import History, read_history
from .tables import attempts, runs, shards, sources

_RUNS_REMEMBERED = 20
# Stored results are read in batches of this size. A shard with thousands of spans fills one batch.
_BYTES_AT_ONCE = 1 << 20
# Each row counts as this much larger than it is, which keeps a batch under SQLite's limit of 999 ids.
_ROW_BYTES = 2000
_SOURCES_AT_ONCE = 2000

# Building a statement takes longer than running it, so those for every stage or shard are built only once.
# An insert or an update sets the columns that its parameters name.
_OUR_RUNS = sa.select(runs.c.id).where(runs.c.output == sa.bindparam("owner"))
_HAS_RESULT = shards.c.run_id.in_(_OUR_RUNS) & shards.c.result.is_not(None)
_SPANS, _RESULT = (sa.cast(column, sa.Text).label(column.name) for column in shards.c["spans", "result"])
_RESULT_SIZES = (
    sa.select(shards.c.id, sa.func.length(_RESULT))
    .where(_HAS_RESULT, shards.c.stage == sa.bindparam("stage"))
    .order_by(shards.c.id)
)
_RESULTS = (
    sa.select(*shards.c["id", "run_id", "folder", "given_up"], _SPANS, _RESULT)
    .add_columns(*runs.c["memory", "worker_memory"])
    .join_from(shards, runs)
    .where(shards.c.id.in_(sa.bindparam("ids")))
    .order_by(shards.c.id)
)
_FOLDERS = sa.select(shards.c.id, shards.c.folder).where(_HAS_RESULT)
_INSERT_SHARD, _INSERT_ATTEMPT = shards.insert(), attempts.insert()
_UPDATE_RUN, _UPDATE_SHARD, _UPDATE_ATTEMPT = (
    table.update().where(table.c.id == sa.bindparam("row")) for table in (runs, shards, attempts)
)


@dataclass(frozen=True)
class Finished:
    """A shard whose result is in the state database."""

    id: int
    spans: Sequence[Any]  # The key, start and stop of each.
    result: ShardResult
    try_again: bool = False  # It is a rejected record that may not kill the workers of this run.


def _storable(text: str | None) -> str | None:
    """File names and error messages may hold NULs and lone surrogates, which databases refuse."""
    return text and text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def _sizes(budget: Budget) -> dict[str, int]:
    return {"memory": budget.memory, "workers": budget.workers, "worker_memory": budget.worker_memory}


def _in_batches(sizes: Iterable[tuple[int, int]]) -> Iterator[list[int]]:
    """Group the ids of rows, which come with their sizes."""
    ids: list[int] = []
    total = 0
    for id, size in sizes:
        if ids and total + size > _BYTES_AT_ONCE:
            yield ids
            ids, total = [], 0
        ids.append(id)
        total += size + _ROW_BYTES
    if ids:
        yield ids


class Ledger:
    """One run's access to the state database.

    Creating it records the start of the run. Each method that writes is one transaction.
    """

    def __init__(self, engine: sa.Engine, owner: str, work: str, budget: Budget) -> None:
        self._engine, self._owner, self._work = engine, owner, work
        self._our_runs = sa.select(runs.c.id).where(runs.c.output == owner)
        # This run holds the output's lock, so whatever is still marked as running was killed.
        unfinished = shards.c.run_id.in_(self._our_runs) & shards.c.status.in_(["pending", "running"])
        (self.run_id,) = self._commit(
            runs.update().where(runs.c.output == owner, runs.c.status == "running").values(status="stopped"),
            shards.update().where(unfinished).values(status="abandoned"),
            runs.insert().values(output=owner, status="running", started=time.time(), **_sizes(budget)),
        ).inserted_primary_key
        self._budget = budget

    def set_budget(self, budget: Budget) -> None:
        self._budget = budget
        self._update_run(**_sizes(budget))

    def end_run(self, status: str, error: str | None = None) -> None:
        self._update_run(status=status, error=_storable(error), ended=time.time())

    def set_sources(self, files: Iterable[storage.FileInfo]) -> None:
        rows = (
            {"position": n, "uri": _storable(file.uri), "size": file.size, "fingerprint": file.fingerprint}
            for n, file in enumerate(files)
        )
        with self._engine.begin() as db:
            db.execute(sources.delete().where(sources.c.run_id.in_(self._our_runs)))
            while some := list(itertools.islice(rows, _SOURCES_AT_ONCE)):
                db.execute(sources.insert().values(run_id=self.run_id), some)

    def add(self, stage: str, new: Iterable[Shard], parent: Shard | None = None) -> None:
        """Record pending shards and give them their ids."""
        common = {
            "run_id": self.run_id,
            "stage": stage,
            "status": "pending",
            "parent_id": parent and parent.id,
        }
        with self._engine.begin() as db:
            if parent:
                db.execute(_UPDATE_SHARD, {"row": parent.id, "status": "split"})
            for shard in new:
                spans = [[span.extent.key, span.start, span.stop] for span in shard.spans]
                row = {**common, "label": _storable(str(shard)), "spans": spans, "size": shard.size}
                inserted: Any = db.execute(_INSERT_SHARD, row)
                shard.id = inserted.inserted_primary_key[0]

    def begin_attempt(self, shard: Shard, worker: str) -> int:
        attempt = {"shard_id": shard.id, "worker": worker, "started": time.time()}
        with self._engine.begin() as db:
            db.execute(_UPDATE_SHARD, {"row": shard.id, "status": "running"})
            inserted: Any = db.execute(_INSERT_ATTEMPT, attempt)
            return inserted.inserted_primary_key[0]

    def end_attempt(self, attempt_id: int, shard: Shard, ended: AttemptResult) -> None:
        """Record how an attempt ended, and with that its shard's result or new status."""
        change: dict[str, Any] = {"row": shard.id, "status": "pending"}
        if isinstance(ended.outcome, ShardResult):
            outcome, cause, result = "done", None, msgspec.to_builtins(ended.outcome)
            folder = result.pop("folder").removeprefix(f"{self._work}/")
            given_up = _storable(ended.attempt.reject_reason)
            change.update(status="done", result=result, folder=folder, given_up=given_up)
        elif isinstance(ended.outcome, Death):
            outcome, cause = "died", ended.outcome.cause
        elif ended.outcome is None:
            outcome, cause = "withdrawn", "its worker left"
        else:
            outcome, cause = "failed", str(ended.outcome)
            change.update(status="failed")
        attempt = {"row": attempt_id, "ended": time.time(), "peak_memory": ended.peak_memory}
        with self._engine.begin() as db:
            db.execute(_UPDATE_SHARD, change)
            db.execute(_UPDATE_ATTEMPT, {**attempt, "outcome": outcome, "cause": _storable(cause)})

    def finished(self, stage: str) -> Iterator[Finished]:
        """The results that have not been forgotten, the oldest first."""
        with self._engine.connect() as db:
            listed = db.execute(_RESULT_SIZES, {"owner": self._owner, "stage": stage})
            sizes = [(id, size) for id, size in listed]
        for ids in _in_batches(sizes):
            with self._engine.connect() as db:
                rows = db.execute(_RESULTS, {"ids": ids}).all()
            for row in rows:
                stored = json.loads(row.result) | {"folder": storage.join(self._work, row.folder)}
                done = msgspec.convert(stored, ShardResult)
                yield Finished(row.id, json.loads(row.spans), done, self._deserves_another_try(row))

    def _deserves_another_try(self, row: Any) -> bool:
        """Whether a record that an earlier run rejected for killing its worker is to be read again.

        A timeout or a crash may have been the machine's fault. Running out of memory would only repeat,
        unless this run has more.
        """
        if row.given_up is None or row.run_id == self.run_id:
            return False
        has_more = self._budget.memory > row.memory or self._budget.worker_memory > row.worker_memory
        return has_more or not row.given_up.startswith(TOO_LARGE)

    def forget(self, ids: Collection[int]) -> None:
        if ids:
            with self._engine.begin() as db:
                db.execute(_UPDATE_SHARD, [{"row": shard, "result": None} for shard in ids])

    def live(self) -> dict[int, str]:
        """The folder of every result that has not been forgotten, by shard."""
        with self._engine.connect() as db:
            rows = db.execute(_FOLDERS, {"owner": self._owner})
            return {shard: storage.join(self._work, folder) for shard, folder in rows}

    def history(self) -> History:
        """What this run has done, without the runs that it resumed."""
        history = read_history(self._engine, self._owner, with_resumed=False)
        assert history is not None  # It holds at least this run.
        return history

    def trim_history(self) -> None:
        """Delete the rows of old runs, except for the shards whose results are still cached."""
        recent = self._our_runs.order_by(runs.c.id.desc()).limit(_RUNS_REMEMBERED)
        old = self._our_runs.where(runs.c.id.not_in(recent))
        dead = sa.select(shards.c.id).where(shards.c.run_id.in_(old), shards.c.result.is_(None))
        self._commit(
            attempts.delete().where(attempts.c.shard_id.in_(dead)),
            shards.delete().where(shards.c.id.in_(dead)),
            runs.delete().where(runs.c.id.in_(old), runs.c.id.not_in(sa.select(shards.c.run_id))),
        )

    def _update_run(self, **values: object) -> None:
        with self._engine.begin() as db:
            db.execute(_UPDATE_RUN, {"row": self.run_id, **values})

    def _commit(self, *statements: sa.Executable) -> Any:
        """Run the statements in one transaction, and return the result of the last."""
        with self._engine.begin() as db:
            return [db.execute(statement) for statement in statements][-1]
