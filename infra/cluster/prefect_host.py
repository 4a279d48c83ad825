"""The process of a run's private Prefect server."""

import os
import socket
import sys
from pathlib import Path
from typing import Any

from .sidecar import tell_driver


def listen(app: Any, folder: Path, descriptor: str) -> None:
    """Serve an ASGI application on the socket that the driver passed to this process."""
    import uvicorn

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                tell_driver(folder, "ready")

    config = uvicorn.Config(app, log_level="warning", lifespan="on")
    Server(config).run(sockets=[socket.socket(fileno=int(descriptor))])


def main(folder: Path, descriptor: str) -> None:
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
    os.chdir(folder)  # A prefect.toml or .env in the user's folder could name their own database.
    sys.modules["prefect_dask"] = None  # type: ignore[assignment]  # Prefect would load it, and Dask with it.

    from .prefect_internals import create_tables, server_app

    create_tables(folder / "prefect.db")
    listen(server_app(ephemeral=True), folder, descriptor)
