"""`shardwise serve`: a recipe as a Prefect deployment, and the process that starts its runs."""

import asyncio
import contextlib
import os
import re
import signal
import zoneinfo
from pathlib import Path
from typing import cast
from uuid import UUID

from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from ...infra.cluster import prefect_api
from ...infra.cluster.prefect_internals import refuse_unknown_parameters
from ...infra.cluster.services import configured_api, no_proxy
from ...infra.cluster.sidecar import Sidecar
from ...infra.cluster.ui_host import start_ui
from ...infra.errors import InputError, ShardwiseError
from ..cli.terminal import say
from ..deployment import recipe_flow
from ..recipe.loading import build_recipe
from ..recipe.model import Recipe
from .description import describe
from .parameters import form

_PORT = 4200  # This is Prefect's own default.
_POLL_SECONDS = 3


def serve(file: str, cron: str | None, timezone: str | None, host: str | None, port: int | None) -> None:
    recipe = build_recipe(file, {})
    name = re.sub(r"[/%&><]", "-", Path(file).stem)  # Prefect refuses these characters in a name.
    own_server = not configured_api()
    if not own_server and (host is not None or port is not None):
        raise InputError("--host and --port are for a server of our own, but PREFECT_API_URL names another.")
    schedule = _schedule(cron, timezone)
    with contextlib.ExitStack() as stack:
        server = None
        if own_server:
            port = _PORT if port is None else port
            server, settings = stack.enter_context(start_ui(host or "127.0.0.1", port))
            os.environ.update(settings | no_proxy(host or ""))
            stack.enter_context(prefect_api.settings(settings))
        prefect_api.require_server()
        with prefect_api.plain_errors():
            asyncio.run(_poll(_deploy(name, recipe, schedule), server))
    say("Stopped. The schedule is paused until the recipe is served again.")


def _schedule(cron: str | None, timezone: str | None) -> Schedule | None:
    if cron is None:
        if timezone is not None:
            raise InputError("--timezone applies to a schedule. Give --cron too.")
        return None
    if timezone is not None and timezone not in zoneinfo.available_timezones():
        raise InputError(f"--timezone: {timezone!r} is unknown. Give a name such as UTC or Europe/Berlin.")
    try:
        return Cron(cron, timezone=timezone or "UTC")
    except ValueError:
        raise InputError(
            f"--cron: {cron!r} is not a schedule. Give minute, hour, day, month and weekday, "
            "in quotes: '0 2 * * *' is every night at two."
        ) from None


def _deploy(name: str, recipe: Recipe, schedule: Schedule | None) -> Runner:
    # Given the flow itself, a runner ignores the entrypoint, pull steps and job variables on the server,
    # all of which a caller could change.
    runner = Runner(name, query_seconds=_POLL_SECONDS, limit=1)
    deployment = runner.add_flow(
        recipe_flow(recipe),
        name,
        schedules=[schedule] if schedule else [],
        concurrency_limit=1,
        description=describe(
            recipe, (cast(str, schedule.cron), str(schedule.timezone)) if schedule else None
        ),
        parameters=form(recipe)().model_dump(mode="json", warnings=False),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    refuse_unknown_parameters(cast(UUID, deployment))
    settings = get_current_settings()
    when = f"at `{schedule.cron}` ({schedule.timezone}) and " if schedule else ""
    say(f"Serving shardwise/{name}: it runs {when}when asked. Ctrl-C stops it.")
    say(f"UI:  {settings.ui_url}")
    say(f"API: POST {settings.api.url}/deployments/{deployment}/create_flow_run")
    return runner


async def _poll(runner: Runner, server: Sidecar | None) -> None:
    # Only on SIGTERM would the runner cancel its run and pause the schedule, so treat these signals alike.
    for name in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(name) is not signal.SIG_IGN:
            signal.signal(name, runner.handle_sigterm)
    polling = asyncio.ensure_future(runner.start())
    while not (await asyncio.wait([polling], timeout=1))[0]:
        if server:
            server.check()
    if error := polling.exception():
        raise ShardwiseError(f"Lost the Prefect server ({error}). Serve the recipe again once it is back.")
