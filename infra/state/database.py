"""Opening the state database and bringing its schema up to date."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from ..errors import InputError, ShardwiseError
from ..output import Output
from .tables import REVISION, VERSION_TABLE


def own_file(output: Output) -> str:
    return os.path.join(output.local, "state.db")


def owner(output: Output, url: str | None) -> str:
    """What marks an output's rows. Its own database needs no mark, so the folder can be moved."""
    return output.uri if url else ""


@contextlib.contextmanager
def connect(output: Output, url: str | None, mend: bool = False) -> Iterator[sa.Engine]:
    """An engine on the current schema. With `mend`, a damaged file of our own is started afresh."""
    if mend and url is None:
        _discard_if_damaged(own_file(output))
    try:
        engine = sa.create_engine(url or sa.URL.create("sqlite", database=own_file(output)))
    except (sa.exc.ArgumentError, ValueError):
        raise InputError("--state-db needs a URL such as sqlite:////data/state.db.") from None
    except ImportError as error:
        raise InputError(f"--state-db needs a database driver: pip install {error.name}") from None
    if engine.dialect.name == "sqlite":
        _make_transactional(engine)
    try:
        upgrade(engine)
        yield engine
    except sa.exc.DBAPIError as error:
        raise ShardwiseError(
            f"The state database {engine.url.render_as_string()} failed: {str(error.orig).strip()}. "
            "Mend that and run again."
        ) from None
    finally:
        engine.dispose()


def upgrade(engine: sa.Engine) -> None:
    with engine.begin() as connection:
        known = sa.inspect(connection).has_table(VERSION_TABLE)
        found = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}")) if known else None
        if found == REVISION:
            return
        if found and found > REVISION:
            raise InputError(f"The state database has the newer schema {found}. Upgrade Shardwise to use it.")
        # Alembic is slow to import, and `status` should answer at once.
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
        folder = os.path.join(os.path.dirname(__file__), "migrations")
        config.set_main_option("script_location", folder.replace("%", "%%"))
        command.upgrade(config, "head")


def _make_transactional(engine: sa.Engine) -> None:
    """Python's sqlite3 commits schema changes one by one, so a kill could leave half a migration."""

    @sa.event.listens_for(engine, "connect")
    def leave_transactions_to_us(connection: sqlite3.Connection, record: Any) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA busy_timeout = 30000")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN")


def _discard_if_damaged(path: str) -> None:
    try:
        with contextlib.closing(sqlite3.connect(path)) as connection:
            if connection.execute("PRAGMA quick_check").fetchone() == ("ok",):
                return
    except sqlite3.OperationalError:
        return  # locked, or a full disk: not damage
    except sqlite3.DatabaseError:
        pass
    for suffix in ("", "-journal"):
        with contextlib.suppress(FileNotFoundError):
            os.remove(path + suffix)
