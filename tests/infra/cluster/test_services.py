"""Which Prefect server a run uses, and what its plain workers leave alone."""

import os
import subprocess
import sys

import pytest
from distributed import Client

from shardwise.infra.budget import Budget
from shardwise.infra.cluster.services import start_prefect, start_services

ASK = """
import sys
from shardwise.infra.cluster.services import configured_api
print(configured_api(), "prefect" in sys.modules)
"""
SPY = """
def __getattr__(name):
    if name in ("mr", "nvmlInit"):
        open(__file__ + ".touched", "w").close()
    raise AttributeError(name)
"""


@pytest.mark.parametrize(
    ("file", "content", "answer"),
    [
        ("pyproject.toml", '[tool.prefect]\napi.url = "http://127.0.0.1:9/api"', "True True"),
        ("pyproject.toml", "[tool.ruff]", "False False"),
        (".env", "PREFECT_PROFILES_PATH=team.toml", "True True"),
        (".env", "COLOUR=blue", "False False"),
        ("prefect.toml", 'profiles_path = "team.toml"', "True True"),
    ],
)
def test_a_configured_server_is_found_and_prefect_is_imported_only_if_need_be(
    tmp_path, file, content, answer
):
    (tmp_path / file).write_text(content)
    (tmp_path / "team.toml").write_text(
        'active = "team"\n[profiles.team]\nPREFECT_API_URL = "http://127.0.0.1:9/api"'
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment["PREFECT_HOME"] = str(tmp_path)
    printed = subprocess.check_output([sys.executable, "-c", ASK], cwd=tmp_path, env=environment, text=True)
    assert printed.strip() == answer


def test_plain_workers_ask_neither_rmm_nor_nvml_and_no_old_tasks_are_kept(monkeypatch, prefect_url, tmp_path):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    for module in ("rmm", "pynvml"):
        (tmp_path / f"{module}.py").write_text(SPY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PREFECT_API_URL", prefect_url)

    async def beat(dask_worker):
        await dask_worker.heartbeat()
        return "rmm" in sys.modules

    def messages_kept(dask_scheduler):
        return sum(stream.recent_message_log.maxlen for stream in dask_scheduler.stream_comms.values())

    with (
        temporary_settings({PREFECT_API_URL: prefect_url}),
        start_prefect(verbose=False) as prefect_server,
        start_services(
            prefect_server, Budget(10**10, 1, 10**9), None, "distributed", verbose=False
        ) as services,
        Client(services.scheduler, set_as_default=False) as client,
    ):
        services.wait_for_workers()
        assert list(client.run(beat).values()) == [True]
        assert client.run_on_scheduler(messages_kept) == 0
    assert not list(tmp_path.glob("*.touched"))
