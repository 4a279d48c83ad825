"""The route on our own Prefect server that shows an output's report.

A request never names a file. A run that has published notes its report's location in a folder of
PREFECT_HOME, and the route takes only the name of such a note. The API cannot write to that folder.
"""

import asyncio
import base64
import hashlib
import hmac
import logging
import os
import re
import secrets
import time
from pathlib import Path

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from .. import storage
from ..errors import ShardwiseError
from .services import prefect_home

# It lies under /api, which proxies pass on, and where a server that is not ours answers 404.
ROUTE = "/api/shardwise/reports/"

_LARGEST_REPORT = 32 << 20
_TICKET_SECONDS = 60
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# The sandbox runs no script and gives the page an origin of its own, away from the UI's stored password.
_REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'"

# A browser that follows a link sends no password, since Prefect's UI keeps that in local storage. This script
# trades it for a ticket. If that fails, `?ask` makes the browser itself ask for the password.
_SCRIPT = """
const login = localStorage.getItem("prefect-password");
const ask = () => location.replace("?ask");
if (!login) ask();
else fetch(location.pathname, {method: "POST", headers: {Authorization: "Basic " + login}})
  .then(async answer => answer.ok ? location.replace("?ticket=" + await answer.text()) : ask(), ask);
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_LOGIN_POLICY = f"default-src 'none'; connect-src 'self'; script-src 'sha256-{_SCRIPT_HASH}'"
_LOGIN_PAGE = (
    f"<!doctype html><title>Shardwise report</title><script>{_SCRIPT}</script>"
    '<noscript><a href="?ask">Log in to see the report.</a></noscript>'
)

logger = logging.getLogger(__name__)


def register(report: str) -> str | None:
    """Let our server show a report, and return its path there. None if PREFECT_HOME never had one."""
    if not _notes().is_dir():
        return None
    if storage.is_local(report):
        report = os.path.join(os.path.realpath(os.path.dirname(report)), os.path.basename(report))
    name = hashlib.sha256(os.fsencode(report)).hexdigest()[:32]
    (partial := _notes() / f"{name}.{os.getpid()}").write_bytes(os.fsencode(report))
    partial.replace(_notes() / name)
    return ROUTE + name


class ReportRoute:
    def __init__(self, password: str | None) -> None:
        """The password has the form NAME:PASSWORD, as Prefect's has."""
        self._header = password and b"Basic " + base64.b64encode(os.fsencode(password))
        self._tickets: dict[tuple[str, str], float] = {}  # When each runs out, by its path and its text.
        _notes().mkdir(mode=0o700, parents=True, exist_ok=True)

    async def answer(self, request: Request) -> Response:
        response = await self._answer(request, request.scope["path"])
        response.headers.update(_HEADERS)
        return response

    async def _answer(self, request: Request, path: str) -> Response:
        given = request.headers.get("Authorization", "").encode("latin-1")
        has_password = not self._header or hmac.compare_digest(given, self._header)
        if request.method == "POST":
            return PlainTextResponse(self._new_ticket(path)) if has_password else Response(status_code=401)
        if request.method not in ("GET", "HEAD"):
            return Response(status_code=405, headers={"Allow": "GET, HEAD, POST"})
        if has_password or self._use_ticket(path, request.query_params.get("ticket", "")):
            return await asyncio.to_thread(_report, path.removeprefix(ROUTE))
        if "ask" in request.query_params:
            challenge = {"WWW-Authenticate": 'Basic realm="Shardwise", charset="UTF-8"'}
            return PlainTextResponse("The report needs the server's name and password.", 401, challenge)
        return HTMLResponse(_LOGIN_PAGE, 401, {"Content-Security-Policy": _LOGIN_POLICY})

    def _new_ticket(self, path: str) -> str:
        """A ticket opens one report once, so an address in a browser's history or a log opens nothing."""
        now, ticket = time.monotonic(), secrets.token_urlsafe()
        self._tickets = {key: end for key, end in self._tickets.items() if end > now}
        self._tickets[path, ticket] = now + _TICKET_SECONDS
        return ticket

    def _use_ticket(self, path: str, ticket: str) -> bool:
        return self._tickets.pop((path, ticket), -float("inf")) > time.monotonic()


def _notes() -> Path:
    return prefect_home() / "shardwise-reports"


def _report(name: str) -> Response:
    if not (re.fullmatch("[0-9a-f]{32}", name) and (note := _notes() / name).exists()):
        return PlainTextResponse("No run has left a report under this address.", 404)
    uri = os.fsdecode(note.read_bytes())
    try:
        # Whoever can write inside an output could put a link to another file in the report's place.
        is_link = storage.is_local(uri) and os.path.realpath(uri) != uri
        if is_link or not (file := storage.info(uri)) or file.size > _LARGEST_REPORT:
            return PlainTextResponse("The report is gone from its output. The next run writes it again.", 404)
        return HTMLResponse(storage.read_bytes(uri), headers={"Content-Security-Policy": _REPORT_POLICY})
    except (OSError, ShardwiseError) as error:
        logger.warning("Cannot read the report %r: %s", uri, error)
        return PlainTextResponse("This server cannot read the output. Check its keys and its rights.", 403)
