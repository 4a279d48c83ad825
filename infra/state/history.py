"""Reading back what runs did, for `shardwise status`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ..sizes import format_size
from .tables import attempts, runs, shards, sources


@dataclass(frozen=True)
class History:
    """The latest run, with the unfinished runs that it resumed."""

    runs: Sequence[Any]
    sources: Any  # count, size
    stages: Sequence[Any]  # stage, status, shards, size
    usage: Sequence[Any]  # stage, seconds, peak_memory
    troubles: Sequence[Any]  # attempts that died or failed, and shards that were split

    def trouble_table(self) -> list[dict[str, Any]]:
        return [
            {
                "shard": trouble.id,
                "stage": trouble.stage,
                "range": f"{trouble.label} ({format_size(trouble.size)})",
                "cause": trouble.cause or "its size had failed elsewhere",
                "peak memory": format_size(trouble.peak_memory) if trouble.peak_memory else "",
                "then": "rejected" if trouble.given_up else trouble.status.replace("done", "tried again"),
            }
            for trouble in self.troubles
        ]


def _total(column: sa.Column[int]) -> sa.Cast[int]:
    return sa.cast(sa.func.coalesce(sa.func.sum(column), 0), sa.BigInteger)  # PostgreSQL sums to a decimal


def read_history(engine: sa.Engine, owner: str) -> History | None:
    with engine.connect() as db:
        all_runs = db.execute(sa.select(runs).where(runs.c.output == owner).order_by(runs.c.id)).all()
        if not all_runs:
            return None
        first = max((n + 1 for n, run in enumerate(all_runs[:-1]) if run.status == "finished"), default=0)
        in_these_runs = shards.c.run_id.in_([run.id for run in all_runs[first:]])
        listed = sa.select(sa.func.count(), _total(sources.c.size)).where(sources.c.run_id == all_runs[-1].id)
        stages = (
            sa.select(shards.c.stage, shards.c.status, sa.func.count(), _total(shards.c.size))
            .where(in_these_runs)
            .group_by(shards.c.stage, shards.c.status)
            .order_by(sa.func.min(shards.c.id))
        )
        seconds = sa.func.sum(attempts.c.ended - attempts.c.started)
        usage = (
            sa.select(shards.c.stage, seconds, sa.func.max(attempts.c.peak_memory))
            .join_from(shards, attempts)
            .where(in_these_runs)
            .group_by(shards.c.stage)
        )
        bad_attempt = (attempts.c.shard_id == shards.c.id) & attempts.c.outcome.in_(["died", "failed"])
        troubles = (
            sa.select(*shards.c["id", "stage", "label", "size", "status", "given_up"])
            .add_columns(*attempts.c["outcome", "cause", "peak_memory"])
            .outerjoin_from(shards, attempts, bad_attempt)
            .where(in_these_runs, attempts.c.id.is_not(None) | (shards.c.status == "split"))
            .order_by(shards.c.id, attempts.c.id)
        )
        rows = (db.execute(query).all() for query in (stages, usage, troubles))
        return History(all_runs[first:], db.execute(listed).one(), *rows)
