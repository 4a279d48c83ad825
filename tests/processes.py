"""Real processes for end-to-end tests."""

import contextlib
import os
import socket
import subprocess
import sys
import time

import httpx
import psutil
from usage import SHARDWISE, environment

_UNUSED_SERVICES = [
    "CANCELLATION_CLEANUP",
    "EVENT_PERSISTER",
    "FOREMAN",
    "LATE_RUNS",
    "PAUSE_EXPIRATIONS",
    "REPOSSESSOR",
    "SCHEDULER",
    "TRIGGERS",
]
_SLOW_PARTS_OF_STARTING = ["PREFECT_API_DATABASE_MIGRATE_ON_START", "PREFECT_API_BLOCKS_REGISTER_ON_START"]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


@contextlib.contextmanager
def prefect_server(home):
    """A server that records flows and tasks. The tests of `shardwise serve` start a complete one."""
    from shardwise.infra.cluster.prefect_internals import create_tables

    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}/api"
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    settings = os.environ | {"PREFECT_HOME": str(home), "PREFECT_API_URL": url}
    settings |= {f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in _UNUSED_SERVICES}
    settings |= dict.fromkeys(_SLOW_PARTS_OF_STARTING, "false")
    create_tables(home / "prefect.db")

    def answers():
        assert server.poll() is None, (home / "log").read_text()
        with contextlib.suppress(httpx.HTTPError):
            return httpx.get(f"{url}/health", trust_env=False, verify=False).is_success

    with open(home / "log", "wb") as log:
        server = subprocess.Popen([*command, "--no-ui"], env=settings, stdout=log, stderr=log)
    try:
        wait_for(answers, 300)
        yield url
    finally:
        for process in [*psutil.Process(server.pid).children(recursive=True), server]:
            process.kill()
        server.wait()


class Command:
    """`shardwise`, able to import benchmarks/hazards.py. With no `prefect_url` it starts a private server."""

    def __init__(self, folder, prefect_url=None):
        self.folder = folder
        self.environment = environment()
        if prefect_url:
            self.environment["PREFECT_API_URL"] = prefect_url

    def start(self, *arguments, **options):
        return subprocess.Popen(
            [SHARDWISE, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def __call__(self, *arguments, status=0, **options):
        """Run to the end, check the exit status, and return all that was printed."""
        with self.start(*arguments, **options) as process:
            try:
                printed, _ = process.communicate(timeout=600)
            finally:
                process.kill()
        assert process.returncode == status, printed
        assert "Traceback" not in printed, printed
        return printed
