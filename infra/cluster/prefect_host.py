"""The process of a run's private Prefect server."""

import os
import socket
import sys
from pathlib import Path
from typing import Any

from ..heap import importing
from .sidecar import tell_driver


def listen(app: Any, folder: Path, descriptor: str, background_services: bool = True) -> None:
    """Serve an ASGI application on the socket that the driver passed to this process."""
    import uvicorn

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                tell_driver(folder, "ready")

    config = uvicorn.Config(app, log_level="warning", lifespan="on" if background_services else "off")
    Server(config).run(sockets=[socket.socket(fileno=int(descriptor))])


def main(folder: Path, descriptor: str) -> None:
    os.environ.update(
        PREFECT_HOME=str(folder),
        PREFECT_PROFILES_PATH=str(folder / "profiles.toml"),
        PREFECT_SERVER_UI_ENABLED="false",
        # This server calls no other, and Prefect would load the whole bundle of certificates twice.
        SSL_CERT_FILE="",
        SSL_CERT_DIR=str(folder),
        PY_KEY_VALUE_DISABLE_BEARTYPE="true",  # It would add type checks to a library that is only imported.
    )
    os.chdir(folder)  # A prefect.toml or .env in the user's folder could name their own database.
    sys.modules["prefect_dask"] = None  # type: ignore[assignment]  # Prefect would load it, and Dask with it.

    with importing():
        from .prefect_internals import create_tables, private_server_app

        create_tables(folder / "prefect.db")
        app = private_server_app()
    listen(app, folder, descriptor, background_services=False)
