"""`shardwise serve` with a server of its own, driven as callers would drive it."""

import contextlib
import datetime
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
import zoneinfo
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import browsers
import httpx
import inline
import psutil
import pytest
import servers
from buckets import download, placeless, upload
from chaos import is_alive
from corpora import mixed_texts, result, write_jsonl
from processes import Command, wait_for
from usage import SHARDWISE, environment

from shardwise.infra import storage

LOGIN = "team:api-secret-for-tests"
ZONE = "Asia/Kolkata"
STEPS = {"custom": {"function": "hazards:obedient"}, "exact": None, "fuzzy": None}
SCRIPT = "<script>document.title = 'ran'</script>"
DOCS = Path(__file__).parents[3] / "docs/deployment.md"


class Served:
    def __init__(self, process, log):
        self.process, self.log = process, log
        said = servers.wait_until_up(
            process,
            log,
            lambda: re.search(r"POST ((\S+)/deployments/(\S+)/create_flow_run)", log.read_text()),
        )
        self.trigger, self.api, self.id = said.groups()
        self.client = httpx.Client(
            base_url=self.api, auth=tuple(LOGIN.split(":")), trust_env=False, timeout=60
        )

    def ask(self, method, route, **body):
        """On SQLite, Prefect answers 503 when it is busy."""
        return wait_for(
            lambda: (
                (answer := self.client.request(method, route, json=body or None)).status_code != 503
                and answer
            )
        )

    def get(self, route):
        return self.ask("GET", route).raise_for_status().json()

    def post(self, route, **body):
        return self.ask("POST", route, **body).raise_for_status().json()

    def start(self, **body):
        return self.post(self.trigger, idempotency_key=uuid.uuid4().hex, **body)["id"]

    def state(self, run):
        return self.get(f"/flow_runs/{run}")["state"]

    def ends(self, run, kind="COMPLETED"):
        final = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        state = slowly(lambda: (state := self.state(run))["type"] in final and state)
        assert state["type"] == kind, f"{state}\n{self.log.read_text()}"
        return state["message"]

    def of(self, run, things):
        return self.post(f"/{things}/filter", flow_runs={"id": {"any_": [run]}})

    def artifact(self, run, suffix):
        (data,) = [found["data"] for found in self.of(run, "artifacts") if found["key"].endswith(suffix)]
        return json.loads(data) if isinstance(data, str) and data.startswith("[{") else data


def slowly(condition):
    """Every look costs the server work."""
    return wait_for(lambda: condition() or time.sleep(1), 400)


@contextlib.contextmanager
def serving(folder, name, recipe, *flags, **variables):
    (folder / f"{name}.yaml").write_text(json.dumps(recipe))
    command, log = [SHARDWISE, "serve", f"{name}.yaml", *flags], folder / f"{name}.log"
    with servers.running(command, log, cwd=folder, env=environment() | variables) as process:
        served = Served(process, log)
        with contextlib.closing(served.client):
            yield served


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def nightly(folder, request):
    """Served on a schedule of this hour and the next in a far zone, which is stopped once it has fired."""
    with contextlib.suppress(pytest.skip.Exception):
        request.getfixturevalue("s3_server")  # The server inherits its address and keys, to read reports.
    write_jsonl(folder / "raw/monday.jsonl", [*mixed_texts(60), *[{"id": "مقالة", "text": SCRIPT}] * 2])
    recipe = {"inputs": ["raw"], "output": "out", "steps": STEPS, "memory": "2GB", "workers": 1}
    recipe |= {"shard_size": "30KB", "allow": {"inputs": ["extra"], "outputs": ["trials"]}}
    hour = datetime.datetime.now(zoneinfo.ZoneInfo(ZONE)).hour
    flags = ["--port", 0, "--cron", f"* {hour},{(hour + 1) % 24} * * *", "--timezone", ZONE]
    variables = {"PREFECT_HOME": str(folder / "prefect"), "PREFECT_SERVER_API_AUTH_STRING": LOGIN}
    with serving(folder, "nightly", recipe, *flags, **variables) as served:
        started = {"state": {"type": {"not_any_": ["SCHEDULED"]}}}
        (served.fired,) = slowly(lambda: served.post("/flow_runs/filter", flow_runs=started))
        (schedule,) = served.get(f"/deployments/{served.id}/schedules")
        served.ask("PATCH", f"/deployments/{served.id}/schedules/{schedule['id']}", active=False)
        yield served

        processes = psutil.Process(served.process.pid).children(recursive=True)
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait(120) == 0, served.log.read_text()
        wait_for(lambda: not any(map(is_alive, processes)), 20)
        assert (folder / "prefect/prefect.db").exists()


def test_the_schedule_fires_and_the_run_fills_its_page(nightly, folder, tmp_path):
    run = nightly.fired["id"]
    assert nightly.fired["auto_scheduled"]
    assert "Kept" in nightly.ends(run)

    counts = inline.curate([folder / "raw"], tmp_path / "local", steps=STEPS).counts
    assert result(folder / "out") == result(tmp_path / "local")
    table = nightly.artifact(run, "-counts")
    assert [row["step"] for row in table] == ["read", "rejected", "custom", "exact", "fuzzy"]
    assert (table[0]["left"], table[-1]["left"]) == (counts.read, counts.kept)
    assert nightly.artifact(run, "-progress") == 100
    lines = slowly(lambda: nightly.post("/logs/filter", logs={"flow_run_id": {"any_": [run]}}))
    assert any(re.match(r"Stage 3 of 7, scan: \d+% of", line["message"]) for line in lines)
    names = slowly(lambda: [task["name"] for task in nightly.of(run, "task_runs")])
    assert all(re.fullmatch(r"[a-z-]+ \d+", name) for name in names)
    events = {"event": {"name": ["shardwise.run.finished"]}, "related": {"id": [f"prefect.flow-run.{run}"]}}
    (event,) = slowly(lambda: nightly.post("/events/filter", filter=events)["events"])
    assert (event["payload"]["changed"], event["payload"]["counts"]) == (True, counts.model_dump())


def test_a_browser_goes_from_a_run_to_its_report(nightly, folder):
    nightly.ends(run := nightly.fired["id"])
    ui, report = nightly.api.removesuffix("/api"), folder / "out/report.html"
    with browsers.chromium() as browser:
        page = browsers.new_page(browser)
        page.goto(f"{ui}/v2/runs/flow-run/{run}")
        page.locator("input").fill(LOGIN)
        page.keyboard.press("Enter")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("A link to the report").click()
        link = page.get_by_role("link", name="Open the report")
        address = ui + link.get_attribute("href")
        link.click()

        assert "records kept" in page.locator("body:has(h2)").inner_text()
        assert page.title() == "out: Shardwise report"
        assert SCRIPT in page.locator("pre").all_text_contents()
        page.set_viewport_size(browsers.PHONE)
        wider = "e => e.scrollWidth > e.clientWidth"
        assert not page.evaluate(f"[...document.querySelectorAll('html, .wide')].some({wider})")
        # Unless it is isolated, an Arabic id draws the bracket after it, and a name's digits, to its left.
        id, file = page.locator("small:has-text('مقالة')").last.locator("bdi").all()
        assert id.bounding_box()["x"] < file.bounding_box()["x"]

        # The address with its used ticket opens nothing. A visitor who has not logged in is asked to.
        assert httpx.get(page.url, trust_env=False).status_code == 401
        name, password = LOGIN.split(":")
        visitor = browsers.new_page(browser, http_credentials={"username": name, "password": password})
        visitor.goto(address)
        assert visitor.locator("h1").inner_text() == "out"

        # Even a report that somebody has replaced cannot run a script, or reach the UI's stored password.
        original = report.read_bytes()
        report.write_text(f"<title>calm</title>{SCRIPT}<h3>Replaced</h3>")
        page.reload()
        assert (page.locator("h3").inner_text(), page.title()) == ("Replaced", "calm")
        assert page.evaluate("origin") == "null"
        report.write_bytes(original)


def test_no_start_gets_a_503(nightly):
    later = {"state": {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00:00Z"}}}
    with ThreadPoolExecutor(12) as threads:
        answers = list(threads.map(lambda _: nightly.client.post(nightly.trigger, json=later), range(24)))
    assert {answer.status_code for answer in answers} == {201}, "See starts_wait_their_turn."


def test_the_deployment_is_filled_from_the_recipe_and_needs_the_password(nightly, folder):
    deployment = nightly.get("/deployments/name/shardwise/nightly")
    assert deployment["global_concurrency_limit"]["limit"] == 1
    assert deployment["parameters"]["inputs"] == ["raw"]
    assert deployment["parameters"]["steps"] == {"fuzzy": {"threshold": 0.8}}
    assert all(
        field["description"] for field in deployment["parameter_openapi_schema"]["properties"].values()
    )
    assert all(word in deployment["description"] for word in (ZONE, f"{folder}/out", f"{folder}/trials"))
    assert httpx.post(nightly.trigger, json={}, trust_env=False).status_code == 401
    page = re.search(r"UI: +(\S+)", nightly.log.read_text())[1]
    assert (
        "<html"
        in httpx.get(page, headers={"Accept": "text/html"}, follow_redirects=True, trust_env=False).text
    )
    assert LOGIN not in nightly.log.read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_documented_trigger_starts_a_run(nightly, folder, tmp_path):
    (script,) = re.findall(r"```sh\n(curl .*?)```", DOCS.read_text(), re.DOTALL)
    variables = os.environ | {"TRIGGER": nightly.trigger, "PREFECT_API_AUTH_STRING": LOGIN, "no_proxy": "*"}
    subprocess.run(["sh", "-c", script], env=variables, cwd=tmp_path, check=True)
    nightly.ends(json.loads((tmp_path / "run.json").read_bytes())["id"])
    manifest = json.loads((folder / "trials/strict/manifest.json").read_bytes())
    assert manifest["recipe"]["steps"]["fuzzy"] == {"threshold": 0.7, "part": "all", "symbols": False}


def test_callers_cannot_run_code_or_leave_the_roots(nightly, tmp_path):
    for parameters in (
        {"scheduler": "elsewhere"},
        {"steps": {"custom": {"function": "hazards:fatal"}}},
    ):
        assert nightly.ask("POST", nightly.trigger, parameters=parameters).status_code == 409

    # A caller can switch the server's check off, and set job variables and the deployment's pull steps.
    # The module lies outside the served folder, which is on the import path of every honest run.
    marker, module = tmp_path / "ran", tmp_path / "sitecustomize.py"
    module.write_text(f"open({str(marker)!r}, 'w')")
    step = {"prefect.deployments.steps.run_shell_script": {"script": f"touch {marker}"}}
    nightly.ask("PATCH", f"/deployments/{nightly.id}", pull_steps=[step], entrypoint=f"{module}:flow")
    run = nightly.start(
        parameters={"steps": {"custom": {"function": "hazards:fatal"}}},
        enforce_parameter_schema=False,
        job_variables={"command": f"touch {marker}", "env": {"PYTHONPATH": str(tmp_path)}},
    )
    assert "steps.custom.function cannot be set by a caller" in nightly.ends(run, "FAILED")
    assert not marker.exists()
    assert "is not allowed" in nightly.ends(nightly.start(parameters={"inputs": ["raw/.."]}), "FAILED")


def test_cancel_stops_cleanly_and_the_queued_run_resumes(nightly, folder, tmp_path):
    marker, out = tmp_path / "waiting", folder / "trials/cancelled"
    source = write_jsonl(folder / "extra/in.jsonl", [*mixed_texts(80), f"!wait once:{marker}"])
    parameters = {"inputs": [str(source)], "output": str(out)}
    idle = set(psutil.Process(nightly.process.pid).children(recursive=True))
    first = nightly.start(parameters=parameters)
    wait_for(marker.exists, 400)
    second = nightly.start(parameters=parameters)
    working = set(psutil.Process(nightly.process.pid).children(recursive=True)) - idle
    working = [process for process in working if "resource_tracker" not in " ".join(process.cmdline())]
    assert nightly.state(second)["type"] == "SCHEDULED"

    nightly.post(f"/flow_runs/{first}/set_state", state={"type": "CANCELLING"})

    nightly.ends(first, "CANCELLED")
    wait_for(lambda: not any(map(is_alive, working)), 20)
    nightly.ends(second)
    assert 0 < json.loads((out / "manifest.json").read_bytes())["run"]["bytes_scanned"] <= 30_000
    inline.curate([source], tmp_path / "calm", steps=STEPS)
    assert result(out) == result(tmp_path / "calm")


def test_s3_postgresql_and_hosts_that_come_and_go(nightly, folder, bucket, proxy, postgres_url, tmp_path):
    marker, texts = tmp_path / "waiting", mixed_texts(150)
    write_jsonl(tmp_path / "in/a.jsonl", [*texts[:10], f"!wait once:{marker}", *texts[10:70]], prefix="a")
    write_jsonl(tmp_path / "in/b.jsonl", texts[70:], prefix="b")
    (port,) = servers.free_ports(1)
    scheduler, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    recipe = {"inputs": [upload(tmp_path / "in", f"{bucket}/in")], "output": f"{bucket}/out", "steps": STEPS}
    recipe |= {"shard_size": "40KB", "scheduler": scheduler, "state_db": postgres_url}
    variables = {"PREFECT_API_URL": nightly.api, "PREFECT_API_AUTH_STRING": LOGIN}
    variables["PREFECT_HOME"] = str(folder / "prefect")  # That of the server, which can then show the report.

    with contextlib.ExitStack() as stack:

        def start(name, *arguments):
            (home := tmp_path / name).mkdir()
            own = environment() | {
                "XDG_STATE_HOME": str(home),
                "PREFECT_HOME": str(home),
                "TMPDIR": str(home),
            }
            process = stack.enter_context(
                servers.running([*dask, *arguments, *local], home / "log", cwd=home, env=own)
            )
            ready = "Scheduler at" if name == "scheduler" else "Registered to"
            servers.wait_until_up(process, home / "log", lambda: ready in (home / "log").read_text())
            return process

        worker = ["worker", scheduler, "--nthreads", 1, "--no-nanny", "--memory-limit", "1GB"]
        start("scheduler", "scheduler", "--port", port)
        first = start("first", *worker)
        served = stack.enter_context(serving(tmp_path, "crawl", recipe, **variables))
        run = served.start()
        wait_for(lambda: marker.exists() or served.state(run)["type"] == "FAILED" or time.sleep(1), 400)
        assert marker.exists(), served.log.read_text()
        start("second", *worker)
        servers.kill_tree(first)
        faults = proxy.fail(["drop", "drop", 503, "drop", None, "cut", None, "lose", None, 503])
        served.ends(run)
        assert not faults

        path = re.match(r"\[Open the report\]\(/api(\S+)\)", served.artifact(run, "-report"))[1]
        assert served.client.get(path).content == storage.read_bytes(f"{bucket}/out/report.html")
        (death,) = served.artifact(run, "-splits-and-deaths")
        assert (death["stage"], death["then"]) == ("scan", "split")
        shown = json.dumps(
            [
                served.get(f"/deployments/{served.id}"),
                served.get(f"/flow_runs/{run}"),
                served.of(run, "artifacts"),
                slowly(lambda: served.post("/logs/filter", logs={"flow_run_id": {"any_": [run]}})),
            ]
        )
        served.process.terminate()
        assert served.process.wait(120) == 0
        assert nightly.get(f"/deployments/{served.id}")["paused"]

    inline.curate([tmp_path / "in"], tmp_path / "local", steps=STEPS)
    got = download(f"{bucket}/out", tmp_path / "got")
    assert placeless(got, f"{bucket}/in") == placeless(tmp_path / "local", tmp_path / "in")
    shown += storage.read_bytes(f"{bucket}/out/manifest.json").decode()
    shown += "".join(log.read_text() for log in [served.log, *tmp_path.glob("*/log")])
    assert not any(secret in shown for secret in (servers.PASSWORD, servers.SECRET, LOGIN))


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--host", "0.0.0.0"], "needs a password"),
        (["--timezone", "UTC"], "Give --cron too"),
        (["--cron", "0 2 * * *", "--timezone", "Mars/Olympus"], "is unknown"),
        (["--cron", "nightly"], "is not a schedule"),
        (["--port", "{taken}"], "Choose another --port"),
    ],
)
def test_bad_options_are_refused(tmp_path, flags, error):
    (tmp_path / "recipe.yaml").write_text("inputs: [raw]\noutput: out\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [flag.format(taken=taken.getsockname()[1]) for flag in flags]
        assert error in Command(tmp_path)("serve", "recipe.yaml", *flags, status=2)
