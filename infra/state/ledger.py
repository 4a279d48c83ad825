"""What one run writes into the state database, and the finished work that it finds there."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass

import sqlalchemy as sa

from .. import storage
from ..budget import Budget
from ..shards import Shard, ShardResult, StoredFile
from .history import History, read_history
from .tables import attempts, runs, shards, sources

_RUNS_REMEMBERED = 20


@dataclass(frozen=True)
class Finished:
    id: int
    spans: list[tuple[str, int, int]]
    result: ShardResult


def _printable(text: str | None) -> str | None:
    """File names and error messages may hold what databases refuse."""
    return text and text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def _sizes(budget: Budget) -> dict[str, int]:
    return {"memory": budget.memory, "workers": budget.workers, "worker_memory": budget.worker_memory}


class Ledger:
    def __init__(self, engine: sa.Engine, owner: str, work: str, budget: Budget) -> None:
        self._engine = engine
        self._owner = owner
        self._work = work
        self._ours = sa.select(runs.c.id).where(runs.c.output == owner)
        with engine.begin() as db:
            db.execute(
                runs.update()
                .where(runs.c.output == owner, runs.c.status == "running")
                .values(status="stopped")
            )
            db.execute(
                shards.update()
                .where(shards.c.run_id.in_(self._ours), shards.c.status.in_(["pending", "running"]))
                .values(status="abandoned")
            )
            self.run_id: int = db.execute(
                runs.insert()
                .values(output=owner, status="running", started=time.time(), **_sizes(budget))
                .returning(runs.c.id)
            ).scalar_one()
        self.set_budget(budget)

    def set_budget(self, budget: Budget) -> None:
        """Record what this run has, and forget the records that runs with less memory rejected."""
        self._update(runs, self.run_id, **_sizes(budget))
        smaller = self._ours.where(
            (runs.c.memory < budget.memory) | (runs.c.worker_memory < budget.worker_memory)
        )
        with self._engine.begin() as db:
            db.execute(
                shards.update()
                .where(shards.c.run_id.in_(smaller), shards.c.given_up.is_not(None))
                .values(result=None)
            )

    def end_run(self, status: str, error: str | None = None) -> None:
        self._update(runs, self.run_id, status=status, error=_printable(error), ended=time.time())

    def set_sources(self, files: Sequence[storage.FileInfo]) -> None:
        rows = [
            {"position": n, "uri": _printable(file.uri), "size": file.size, "fingerprint": file.fingerprint}
            for n, file in enumerate(files)
        ]
        with self._engine.begin() as db:
            db.execute(sources.delete().where(sources.c.run_id.in_(self._ours)))
            if rows:
                db.execute(sources.insert().values(run_id=self.run_id), rows)

    def add(self, stage: str, new: Iterable[Shard], parent: Shard | None = None) -> None:
        """Record pending shards and give them their ids."""
        with self._engine.begin() as db:
            if parent:
                db.execute(shards.update().where(shards.c.id == parent.id).values(status="split"))
            for shard in new:
                row = {
                    "run_id": self.run_id,
                    "parent_id": parent and parent.id,
                    "stage": stage,
                    "label": _printable(str(shard)),
                    "spans": [[span.extent.key, span.start, span.stop] for span in shard.spans],
                    "size": shard.size,
                    "status": "pending",
                }
                shard.id = db.execute(shards.insert().returning(shards.c.id), row).scalar_one()

    def begin_attempt(self, shard: Shard, worker: str) -> int:
        with self._engine.begin() as db:
            db.execute(shards.update().where(shards.c.id == shard.id).values(status="running"))
            row = {"shard_id": shard.id, "worker": worker, "started": time.time()}
            return db.execute(attempts.insert().returning(attempts.c.id), row).scalar_one()

    def end_attempt(self, attempt: int, outcome: str, cause: str | None, peak_memory: int | None) -> None:
        self._update(
            attempts,
            attempt,
            outcome=outcome,
            cause=_printable(cause),
            peak_memory=peak_memory,
            ended=time.time(),
        )

    def set_status(self, shard: Shard, status: str) -> None:
        self._update(shards, shard.id, status=status)

    def finish(self, shard: Shard, result: ShardResult, given_up: str | None = None) -> None:
        stored = asdict(result)
        folder = stored.pop("folder").removeprefix(f"{self._work}/")
        given_up = _printable(given_up)
        self._update(shards, shard.id, status="done", result=stored, folder=folder, given_up=given_up)

    def finished(self, stage: str) -> list[Finished]:
        """Results that can still be used, the oldest first."""
        query = (
            sa.select(shards.c.id, shards.c.spans, shards.c.folder, shards.c.result)
            .where(shards.c.run_id.in_(self._ours), shards.c.stage == stage, shards.c.result.is_not(None))
            .order_by(shards.c.id)
        )
        with self._engine.connect() as db:
            return [
                Finished(
                    shard,
                    [tuple(span) for span in spans],
                    ShardResult(
                        storage.join(self._work, folder),
                        {name: StoredFile(**file) for name, file in result["files"].items()},
                        result["facts"],
                    ),
                )
                for shard, spans, folder, result in db.execute(query)
            ]

    def forget(self, ids: Collection[int]) -> None:
        if ids:
            change = shards.update().where(shards.c.id == sa.bindparam("shard")).values(result=None)
            with self._engine.begin() as db:
                db.execute(change, [{"shard": shard} for shard in ids])

    def live(self) -> dict[int, str]:
        """The folder of every result that has not been forgotten, by shard."""
        query = sa.select(shards.c.id, shards.c.folder).where(
            shards.c.run_id.in_(self._ours), shards.c.result.is_not(None)
        )
        with self._engine.connect() as db:
            return {shard: storage.join(self._work, folder) for shard, folder in db.execute(query)}

    def history(self) -> History | None:
        return read_history(self._engine, self._owner)

    def trim_history(self) -> None:
        recent = self._ours.order_by(runs.c.id.desc()).limit(_RUNS_REMEMBERED)
        old = self._ours.where(runs.c.id.not_in(recent))
        dead = sa.select(shards.c.id).where(shards.c.run_id.in_(old), shards.c.result.is_(None))
        with self._engine.begin() as db:
            db.execute(attempts.delete().where(attempts.c.shard_id.in_(dead)))
            db.execute(shards.delete().where(shards.c.id.in_(dead)))
            db.execute(runs.delete().where(runs.c.id.in_(old), runs.c.id.not_in(sa.select(shards.c.run_id))))

    def _update(self, table: sa.Table, row: int, **values: object) -> None:
        with self._engine.begin() as db:
            db.execute(table.update().where(table.c.id == row).values(**values))
