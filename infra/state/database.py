"""Opening the state database and bringing its schema up to date."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator

import sqlalchemy as sa

from ..errors import InputError, ShardwiseError
from ..output.folder import Output
from .tables import REVISION, VERSION_TABLE, attempts, metadata, runs

_ERASED = "(erased by a takedown)"


def own_file(output: Output) -> str:
    return os.path.join(output.local, "state.db")


def owner(output: Output, url: str | None) -> str:
    """The key of an output's rows. It is empty in the output's own database, so the folder can be moved."""
    return output.uri.encode(errors="backslashreplace").decode() if url else ""


@contextlib.contextmanager
def connect(output: Output, url: str | None, mend: bool = False) -> Iterator[sa.Engine]:
    """Open and migrate the database. With `mend`, the output's own SQLite file is replaced if damaged."""
    if mend and url is None:
        _discard_if_damaged(own_file(output))
    engine = _engine(url or sa.URL.create("sqlite", database=own_file(output)))
    try:
        upgrade(engine)
        yield engine
    except sa.exc.DBAPIError as error:
        name = engine.url.set(query={}).render_as_string()  # The query can hold a password too.
        cause = str(error.orig).strip().partition("\n")[0]
        raise ShardwiseError(f"The state database {name} failed: {cause}. Mend that and run again.") from None
    finally:
        engine.dispose()


@contextlib.contextmanager
def connect_scratch(path: str) -> Iterator[sa.Engine]:
    """Open a copy in memory, which replaces the file only if the block succeeds. There are no migrations.

    An interrupt can leave a connection open, and its traceback would then keep a file locked.
    """
    with contextlib.closing(sqlite3.connect(path)) as stored:
        stored.execute("PRAGMA synchronous = OFF")
        stored.backup(copy := sqlite3.connect(":memory:", check_same_thread=False))
        engine = sa.create_engine("sqlite://", creator=lambda: copy, poolclass=sa.StaticPool)
        try:
            metadata.create_all(engine)
            yield engine
            copy.backup(stored)
        finally:
            engine.dispose()


def _engine(given: str | sa.URL) -> sa.Engine:
    try:
        url = sa.make_url(given)
        if "@" in (url.host or ""):  # Part of a password was parsed as the host, and errors would show it.
            raise ValueError
        if url.get_backend_name() == "sqlite":
            # Python's sqlite3 commits schema changes one by one, so a kill could leave half a migration.
            # Turn its own transactions off, and begin them explicitly.
            engine = sa.create_engine(url, connect_args={"isolation_level": None, "timeout": 30})
            sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
            return engine
        if url.get_backend_name() not in ("postgres", "postgresql"):
            raise ValueError
        if "+" not in url.drivername:
            url = url.set(drivername="postgresql+psycopg")
        url = url.update_query_dict({"connect_timeout": "20", **url.query})
        # A connection may lie idle through a long stage, and be closed by the server or a firewall.
        return sa.create_engine(url, pool_pre_ping=True)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(
            "--state-db needs a URL such as postgresql://user@host/name or sqlite:////data/state.db. "
            "Give a password in PGPASSWORD."
        ) from None
    except ImportError as error:
        raise InputError(
            f"--state-db needs the driver {error.name or 'psycopg'}. Install Shardwise's `postgres` extra."
        ) from None


def upgrade(engine: sa.Engine) -> None:
    with engine.begin() as connection:
        if engine.dialect.name == "postgresql":  # The first runs of two outputs may start together.
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(VERSION_TABLE))))
        known = sa.inspect(connection).has_table(VERSION_TABLE)
        found = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}")) if known else None
        if found == REVISION:
            return
        if found and found > REVISION:
            raise InputError(f"The state database has the newer schema {found}. Upgrade Shardwise to use it.")
        if known:
            migrate(connection)
        else:
            _create_latest(connection)


def migrate(connection: sa.Connection) -> None:
    # Alembic is slow to import, so only a database with an earlier schema pays for it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    folder = os.path.join(os.path.dirname(__file__), "migrations")
    config.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(config, "head")


def _create_latest(connection: sa.Connection) -> None:
    """Build what the migrations would. A table of the same name that is already there is an error."""
    metadata.create_all(connection, checkfirst=False)
    column = sa.Column("version_num", sa.String(32), primary_key=True)
    (version := sa.Table(VERSION_TABLE, sa.MetaData(), column)).create(connection)
    connection.execute(version.insert().values(version_num=REVISION))


def erase_errors(output: Output) -> None:
    """Erase the error messages in the output's own database without a trace, as they may quote records."""
    if os.path.exists(path := own_file(output)):
        _discard_if_damaged(path)
    if not os.path.exists(path):
        return
    with connect(output, None) as engine, engine.begin() as db:
        db.execute(runs.update().where(runs.c.error.is_not(None)).values(error=_ERASED))
        db.execute(attempts.update().where(attempts.c.outcome == "failed").values(cause=_ERASED))
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as connection:
        connection.execute("VACUUM")


def _discard_if_damaged(path: str) -> None:
    try:
        with contextlib.closing(sqlite3.connect(path)) as connection:
            if connection.execute("PRAGMA quick_check").fetchone() == ("ok",):
                return
    except sqlite3.OperationalError:
        return  # A locked file or a full disk is not damage.
    except sqlite3.DatabaseError:
        pass
    for suffix in ("", "-journal"):
        with contextlib.suppress(FileNotFoundError):
            os.remove(path + suffix)
