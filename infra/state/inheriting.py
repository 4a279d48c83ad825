"""Handing finished work on to an output that has moved away from the state that lists it."""

import contextlib
import os

import sqlalchemy as sa

from .. import storage
from ..errors import ShardwiseError
from ..output.folder import Output
from . import database
from .tables import runs, shards


def inherit_results(engine: sa.Engine, output: Output, url: str | None, origin: str) -> None:
    """Copy into `engine` the results that `output` had when it was at `origin`. It is safe to repeat.

    The rows are copied, since the original may still be in use. That is sound because a result names its
    files relative to the work folder, and the cache checks those of a moved output before it trusts them.
    """
    if url:
        with engine.begin() as db:
            _copy(db, database.owner(Output(origin), url), db, database.owner(output, url))
    # The state of a local output lies inside it, and has moved along.
    elif not storage.is_local(origin) and os.path.exists(database.own_file(old := Output(origin))):
        # If the old state cannot be read, the work is done again.
        with (
            contextlib.suppress(ShardwiseError),
            database.connect(old, None) as old_engine,
            old_engine.connect() as old_db,
            engine.begin() as db,
        ):
            _copy(old_db, database.owner(old, None), db, database.owner(output, None))


def _copy(old_db: sa.Connection, old_owner: str, db: sa.Connection, owner: str) -> None:
    def results_of(name: str) -> sa.Select[int, int, str]:
        listed = sa.select(*shards.c["id", "run_id", "folder"]).join(runs).order_by(shards.c.id)
        return listed.where(runs.c.output == name, shards.c.result.is_not(None))

    def copy(table: sa.Table, id: int, **changes: object) -> int:
        row = old_db.execute(sa.select(table).where(table.c.id == id)).one()._asdict() | changes
        del row["id"]
        return db.execute(table.insert(), row).inserted_primary_key[0]  # type: ignore[index]

    known = {result.folder for result in db.execute(results_of(owner))}
    copied_runs: dict[int, int] = {}
    for shard, run, folder in old_db.execute(results_of(old_owner)).all():
        if folder not in known:
            if run not in copied_runs:
                copied_runs[run] = copy(runs, run, output=owner, status="finished", error=None)
            copy(shards, shard, run_id=copied_runs[run], parent_id=None)
