"""Start the Prefect server and the Dask cluster that a run needs, unless it is given them.

Both start before the driver imports Prefect, and the flow starts before the workers are there, so that all
these slow starts overlap.
"""

import contextlib
import os
import re
import socket
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import certifi

from ..budget import Budget
from ..errors import ShardwiseError
from .sidecar import Sidecar, sidecar

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
_WORKER_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "RAYON")},
    # Freed memory must go back to the system, but not for every batch: Dask's own setting would
    # turn each large allocation into fresh page faults.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "2",
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}
# A file of settings may give a server's URL itself, or name a file of profiles that does.
_MAY_NAME_A_SERVER = re.compile(rb"url|profiles_path", re.IGNORECASE)


@dataclass(frozen=True)
class PrefectServer:
    process: Sidecar | None  # It is None if the user has configured a server of their own.
    settings: Mapping[str, str]  # What clients need in order to reach it.


@dataclass(frozen=True)
class Services:
    scheduler: str
    server: Sidecar | None  # It is None if the Prefect server outlives the run.
    cluster: Sidecar | None  # It is None if the run was given a cluster.
    gpu_failure: str | None = None  # Why GPU workers could not start, if plain ones took their place.

    @property
    def has_ui(self) -> bool:
        return self.server is None

    def wait_for_workers(self, while_compiling: Callable[[], None] = lambda: None) -> None:
        if self.cluster:
            self.cluster.wait("ready", while_compiling)

    def check(self) -> None:
        for process in filter(None, (self.server, self.cluster)):
            process.check()


@contextlib.contextmanager
def start_prefect(verbose: bool) -> Iterator[PrefectServer]:
    """Start a private Prefect server, unless one is configured. This does not wait until it is ready."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_environment(NO_TELEMETRY))
        yield PrefectServer(None, {}) if configured_api() else _start_server(stack, verbose)


@contextlib.contextmanager
def start_services(
    prefect: PrefectServer,
    budget: Budget,
    scheduler: str | None,
    preload: str,
    verbose: bool,
    meanwhile: Callable[[], object] = lambda: None,
) -> Iterator[Services]:
    """Inside this block, flows reach the Prefect server and the scheduler. Workers may still be starting.

    Local workers import the module `preload` before they fork. `meanwhile` is called while all this starts.
    """
    server, settings = prefect.process, prefect.settings
    with contextlib.ExitStack() as stack:
        cluster_stack = stack.enter_context(contextlib.ExitStack())

        def start_cluster(gpus: Sequence[str]) -> Sidecar:
            arguments = [budget.workers, budget.worker_memory, " ".join(gpus), preload]
            environment = os.environ | dict(settings) | _WORKER_ENVIRONMENT
            return cluster_stack.enter_context(
                sidecar("Dask cluster", f"{__package__}.dask_host", arguments, environment, verbose)
            )

        cluster = start_cluster(budget.gpus) if scheduler is None else None

        from . import prefect_api

        stack.enter_context(prefect_api.settings(settings))
        meanwhile()
        if server:
            server.wait()
        else:
            prefect_api.require_server()
        gpu_failure = None
        if cluster and budget.gpus:
            try:
                scheduler = cluster.wait()
            except ShardwiseError as error:
                cluster_stack.close()
                cluster, gpu_failure = start_cluster(()), str(error).rstrip(".")
        if scheduler is None:
            assert cluster
            scheduler = cluster.wait("listening")
        services = Services(scheduler, server, cluster, gpu_failure)
        try:
            yield services
        except Exception as error:
            if not isinstance(error, ShardwiseError):
                services.check()  # If a service has stopped, report that cause instead of its effect.
            raise
        finally:
            if server is None or server.process.poll() is None:
                prefect_api.flush()


def prefect_home() -> Path:
    return Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()


def no_proxy(*hosts: str) -> dict[str, str]:
    """The variable that lets requests to 127.0.0.1 and `hosts` bypass the user's HTTP proxy."""
    current = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {"no_proxy": ",".join(filter(None, [current, *hosts, "127.0.0.1"]))}


def configured_api() -> bool:
    """Whether Prefect's settings name a server. Prefect is slow to import, so it is asked last."""
    if os.environ.get("PREFECT_API_URL"):
        return True
    if "prefect" not in sys.modules and not _may_have_settings():
        return False
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def _may_have_settings() -> bool:
    """Whether any of the places that Prefect reads its settings from may hold the URL of a server."""
    if any(name.upper() in ("PREFECT_API_URL", "PREFECT_PROFILES_PATH") for name in os.environ):
        return True
    files = prefect_home() / "profiles.toml", Path("prefect.toml"), Path(".env")
    project = Path("pyproject.toml")
    try:
        if any(_MAY_NAME_A_SERVER.search(file.read_bytes()) for file in files if file.is_file()):
            return True
        return project.is_file() and "prefect" in tomllib.loads(project.read_text("utf-8")).get("tool", {})
    except (OSError, ValueError):
        return True  # Prefect decides what an unreadable file means.


def _start_server(stack: contextlib.ExitStack, verbose: bool) -> PrefectServer:
    # The socket is bound here, so that the address is known at once and nobody else can take it meanwhile.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    module, environment = f"{__package__}.prefect_host", inherited | NO_TELEMETRY
    server = stack.enter_context(
        sidecar("private Prefect server", module, [], environment, verbose, listener)
    )
    stack.enter_context(_environment(no_proxy()))

    # Every task builds SSL contexts, even for plain HTTP, and a full bundle makes that 40% of its cost.
    end = "-----END CERTIFICATE-----\n"
    (certificate := server.folder / "one.pem").write_text(certifi.contents().partition(end)[0] + end)
    settings = {
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_API_SSL_CERT_FILE": str(certificate),
        "PREFECT_LOGGING_TO_API_ENABLED": "false",
        "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
        "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
    }
    return PrefectServer(server, settings)


@contextlib.contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
