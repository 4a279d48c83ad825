"""The Prefect server, with its UI, that `shardwise serve` starts when it is given none."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..errors import InputError
from .prefect_host import listen
from .services import NO_TELEMETRY, prefect_home
from .sidecar import Sidecar, sidecar

_PASSWORDS = ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING")


@contextlib.contextmanager
def start_ui(host: str, port: int) -> Iterator[tuple[Sidecar, dict[str, str]]]:
    """Yield the server once it answers, with the settings that clients need to reach it."""
    password = next(filter(None, map(os.environ.get, _PASSWORDS)), None)
    if not (password or is_loopback(host)):
        raise InputError(
            f"Listening on {host} lets others start runs, so it needs a password. "
            f"Set {_PASSWORDS[0]}=NAME:PASSWORD, or leave out --host."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {os.strerror(error.errno) if error.errno else error}. "
            "Choose another --port, or set PREFECT_API_URL to use a Prefect server that is running."
        ) from None
    host = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    settings = {"PREFECT_API_URL": f"{address}/api", "PREFECT_UI_URL": address}
    settings |= dict.fromkeys(_PASSWORDS, password) if password else {}
    # An empty password variable must not be inherited, or it would be a password that anybody can guess.
    inherited = {name: value for name, value in os.environ.items() if name not in _PASSWORDS}
    environment = inherited | settings | NO_TELEMETRY
    with sidecar("Prefect server", __name__, [], environment, verbose=False, listener=listener) as server:
        server.wait()
        yield server, settings


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_from_this_machine(headers: dict[bytes, bytes]) -> bool:
    """False for a request from another site's web page, which a local browser would send to loopback."""
    host, origin = (headers.get(name, b"").decode("latin-1") for name in (b"host", b"origin"))
    try:
        return is_loopback(urlsplit(f"//{host}").hostname) and (not origin or urlsplit(origin).netloc == host)
    except ValueError:
        return False


def main(folder: Path, descriptor: str) -> None:
    # By default Prefect unpacks the UI into its own package, which may be read-only.
    os.environ.setdefault("PREFECT_UI_STATIC_DIRECTORY", str(prefect_home() / "ui"))
    os.environ.setdefault("PREFECT_UI_API_URL", "/api")
    os.environ.setdefault("PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT", "false")

    from .prefect_internals import server_app, starts_wait_their_turn

    prefect = starts_wait_their_turn(server_app(ephemeral=False))
    listen(with_our_routes(prefect, os.environ.get(_PASSWORDS[0])), folder, descriptor)


def with_our_routes(prefect: Any, password: str | None) -> Any:
    """Put the reports, and the guard of a server that has no password, in front of Prefect's application."""
    from starlette.requests import Request
    from starlette.responses import PlainTextResponse

    from .ui_reports import ROUTE, ReportRoute

    reports = ReportRoute(password)

    async def app(scope: Any, receive: Any, send: Any) -> None:
        if not password and scope["type"] != "lifespan" and not is_from_this_machine(dict(scope["headers"])):
            answer = PlainTextResponse(f"Set {_PASSWORDS[0]} to use this server from elsewhere.", 403)
            await answer(scope, receive, send)
        elif scope["type"] == "http" and scope["path"].startswith(ROUTE):
            await (await reports.answer(Request(scope)))(scope, receive, send)
        else:
            await prefect(scope, receive, send)

    return app
