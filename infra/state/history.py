"""Reading back what runs did, for `shardwise status` and the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ..sizes import format_size
from .tables import attempts, runs, shards, sources


@dataclass(frozen=True)
class History:
    """The latest run, with or without the unfinished runs that it resumed."""

    runs: Sequence[Any]
    sources: Any  # Their count and their total size.
    stages: Sequence[Any]
    troubles: Sequence[Any]  # The attempts that died or failed, and the shards that were split.

    def stage_table(self) -> list[dict[str, Any]]:
        return [
            {
                "stage": stage.name,
                "shards done": stage.done,
                "left": stage.left,
                "splits": stage.splits,
                "deaths": stage.deaths,
                "work": format_size(stage.size),
                "task seconds": f"{stage.seconds or 0:.1f}",
                "peak memory": format_size(stage.peak_memory) if stage.peak_memory else "",
            }
            for stage in self.stages
        ]

    def trouble_table(self) -> list[dict[str, Any]]:
        return [
            {
                "shard": trouble.id,
                "stage": trouble.stage,
                "range": f"{trouble.label} ({format_size(trouble.size)})",
                "cause": trouble.cause or "its size had failed elsewhere",
                "peak memory": format_size(trouble.peak_memory) if trouble.peak_memory else "",
                "then": _what_followed(trouble),
            }
            for trouble in self.troubles
        ]


def _what_followed(trouble: Any) -> str:
    if trouble.given_up:
        return "rejected"
    return "tried again" if trouble.status == "done" else str(trouble.status)


def _total(column: sa.ColumnElement[int]) -> sa.Cast[int]:
    return sa.cast(sa.func.coalesce(sa.func.sum(column), 0), sa.BigInteger)  # PostgreSQL sums to a decimal.


def _count_shards(*statuses: str) -> sa.ColumnElement[int]:
    # SQLite has had FILTER, which would say this more plainly, only since 3.30.
    return sa.func.count(sa.case((shards.c.status.in_(statuses), shards.c.id)).distinct())


_STAGES = (
    sa.select(
        shards.c.stage.label("name"),
        _count_shards("done").label("done"),
        _count_shards("pending", "running", "failed").label("left"),
        _count_shards("split").label("splits"),
        sa.func.count(sa.case((attempts.c.outcome == "died", 1))).label("deaths"),
        _total(sa.case((attempts.c.outcome == "done", shards.c.size))).label("size"),
        sa.func.sum(attempts.c.ended - attempts.c.started).label("seconds"),
        sa.func.max(attempts.c.peak_memory).label("peak_memory"),
    )
    .outerjoin_from(shards, attempts)
    .group_by(shards.c.stage)
    .order_by(sa.func.min(shards.c.id))
)
_BAD_ATTEMPT = (attempts.c.shard_id == shards.c.id) & attempts.c.outcome.in_(["died", "failed"])
_TROUBLES = (
    sa.select(*shards.c["id", "stage", "label", "size", "status", "given_up"])
    .add_columns(attempts.c.cause, attempts.c.peak_memory)
    .outerjoin_from(shards, attempts, _BAD_ATTEMPT)
    .where(attempts.c.id.is_not(None) | (shards.c.status == "split"))
    .order_by(shards.c.id, attempts.c.id)
)


def read_history(engine: sa.Engine, owner: str, with_resumed: bool = True) -> History | None:
    with engine.connect() as db:
        all_runs = db.execute(sa.select(runs).where(runs.c.output == owner).order_by(runs.c.id)).all()
        if not all_runs:
            return None
        first = len(all_runs) - 1
        while with_resumed and first > 0 and all_runs[first - 1].status != "finished":
            first -= 1
        in_these_runs = shards.c.run_id.in_([run.id for run in all_runs[first:]])
        listed = sa.select(sa.func.count(), _total(sources.c.size)).where(sources.c.run_id == all_runs[-1].id)
        stages, troubles = (db.execute(query.where(in_these_runs)).all() for query in (_STAGES, _TROUBLES))
        return History(all_runs[first:], db.execute(listed).one(), stages, troubles)
