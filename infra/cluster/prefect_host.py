"""The process of a run's private Prefect server."""

import os
import socket
import sys
from pathlib import Path

from .sidecar import attach


def _create_tables(file: Path) -> None:
    """The database is new and dies with the run, so it need not spend seconds on Prefect's migrations."""
    import sqlalchemy as sa
    from prefect.server.database.orm_models import Base

    engine = sa.create_engine(sa.URL.create("sqlite", database=str(file)), poolclass=sa.NullPool)
    with engine.begin() as database:
        database.exec_driver_sql("PRAGMA synchronous = OFF")
        for table in Base.metadata.tables.values():
            database.execute(sa.schema.CreateTable(table))
            for index in table.indexes:  # some are declared twice, which `create_all` cannot bear
                database.execute(sa.schema.CreateIndex(index, if_not_exists=True))


def main() -> None:
    folder, (handle,) = attach()
    os.environ.update(
        PREFECT_HOME=str(folder),
        PREFECT_PROFILES_PATH=str(folder / "profiles.toml"),
        PREFECT_SERVER_UI_ENABLED="false",
        PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
        PREFECT_SERVER_DATABASE_MIGRATE_ON_START="false",
        # No automation is set up here, and nobody can look at the events afterwards.
        PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED="false",
        PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED="false",
    )
    os.chdir(folder)  # away from any prefect.toml or .env that names the user's own database

    sys.modules["prefect_dask"] = None  # type: ignore[assignment]  # Prefect would load it, and Dask with it

    import uvicorn
    from prefect.server.api.server import create_app

    _create_tables(folder / "prefect.db")
    config = uvicorn.Config(create_app(ephemeral=True, final=True), log_level="warning", lifespan="on")
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=int(handle))])


if __name__ == "__main__":
    main()
