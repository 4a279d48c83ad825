"""Heavy imports stay inside fixtures, so that the kernel tests run where only NumPy and Numba exist."""

import gc
import os
import signal
import tempfile

import pytest

pytest_plugins = ["gpu_fixtures", "server_fixtures"]

_HOME = tempfile.TemporaryDirectory(prefix="shardwise-tests-")
for _name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[_name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_HOME=_HOME.name,
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    XDG_STATE_HOME=_HOME.name,
)
# A shell has its background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_make_parametrize_id(val, argname):
    """All test processes must give a test the same name, and compressed bytes hold the time of day."""
    return argname if isinstance(val, bytes) else None


def pytest_sessionstart():
    gc.set_threshold(100_000)  # As in the product's own processes: see infra/heap.py.


def pytest_collection_finish():
    gc.freeze()  # Workers and tests collect garbage often, and would walk through all imported modules.


def pytest_sessionfinish():
    gc.freeze()  # pytest collects several times as it ends.


def pytest_unconfigure():
    _HOME.cleanup()


@pytest.fixture(scope="session")
def prefect_url(tmp_path_factory):
    """One real Prefect server for all end-to-end tests."""
    from processes import prefect_server

    with prefect_server(tmp_path_factory.mktemp("prefect")) as url:
        yield url


@pytest.fixture
def shardwise(prefect_url, tmp_path):
    """The real command, run in `tmp_path` against the shared Prefect server."""
    from processes import Command

    return Command(tmp_path, prefect_url)
