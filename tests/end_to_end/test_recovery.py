"""Real workers, really killed."""

import contextlib
import json
import resource
import signal
import sqlite3
import uuid

import httpx
import inline
import psutil
import pytest
from chaos import Chaos, is_alive
from corpora import article, data_bytes, kept_ids, mixed_texts, rejected, result, write_jsonl
from processes import Command, wait_for

OBEDIENT = ["--set", "custom.function=hazards:obedient"]


def query(out, sql):
    with contextlib.closing(sqlite3.connect(out / ".shardwise/state.db")) as state:
        return state.execute(sql).fetchall()


def task_states(prefect_url, out):
    def post(route, **body):
        return (
            httpx.post(f"{prefect_url}/{route}/filter", json=body, trust_env=False, verify=False)
            .raise_for_status()
            .json()
        )

    (flow,) = [run for run in post("flow_runs") if run["parameters"]["output"] == str(out)]
    runs = post("task_runs", flow_runs={"id": {"any_": [flow["id"]]}})
    # The search for where to halve a shard is a task, but no attempt in the state database.
    return sorted(run["state_type"] for run in runs if not run["name"].startswith("cut "))


def test_a_worker_over_its_limit_splits_the_shard_and_changes_nothing(shardwise, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", mixed_texts(1000))
    inline.curate([source], tmp_path / "calm")
    out = tmp_path / "out"

    shardwise("run", source, "-o", out, "--memory", "1.2GB", "--set", "custom.function=hazards:greedy")

    assert result(out) == result(tmp_path / "calm")
    assert not rejected(out)
    splits = query(
        out,
        "SELECT cause, peak_memory, (SELECT count(*) FROM shards halves WHERE halves.parent_id = shards.id) "
        "FROM shards JOIN attempts ON shard_id = shards.id WHERE status = 'split'",
    )
    ((limit,),) = query(out, "SELECT worker_memory FROM runs")
    assert splits
    assert all("out of memory" in cause and peak > limit and halves == 2 for cause, peak, halves in splits)
    assert json.loads((out / "manifest.json").read_bytes())["run"]["worker_deaths"] == len(splits)
    assert "out of memory" in shardwise("status", out)


def test_every_kind_of_death_halves_only_the_guilty_shard(shardwise, tmp_path, prefect_url):
    causes = {
        "segfault": "SIGSEGV",
        "sigkill": "SIGKILL",
        "hang": "timed out",
        "memoryerror": "Unable to allocate",
    }
    for name in [*causes, "innocent"]:
        text = f"!{name} once:{tmp_path / name}"
        write_jsonl(tmp_path / f"in/{name}.jsonl", [text, f"{name} " * (300 // (len(name) + 1))], prefix=name)
    size = max(file.stat().st_size for file in tmp_path.glob("in/*"))
    out = tmp_path / "out"

    flags = ["--steps", "custom", "--workers", 2, "--shard-size", size, "--task-timeout", 15]
    shardwise("run", "in", "-o", out, *flags, *OBEDIENT)

    assert len(kept_ids(out)) == 10
    deaths = query(
        out, "SELECT label, cause FROM shards JOIN attempts ON shard_id = shards.id WHERE outcome = 'died'"
    )
    assert len(deaths) == len(causes)
    for name, cause in causes.items():
        assert any(label.endswith(f"{name}.jsonl") and cause in given for label, given in deaths)
    ((done,),) = query(out, "SELECT count(*) FROM attempts WHERE outcome = 'done'")
    wait_for(lambda: task_states(prefect_url, out).count("CRASHED") == 3, 60)
    wait_for(lambda: task_states(prefect_url, out).count("FAILED") == 1, 60)
    assert 0 < task_states(prefect_url, out).count("COMPLETED") <= done


def test_records_that_kill_their_worker_alone_are_rejected_by_name(shardwise, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", ["one", "!segfault", "three", "!balloon", "five"])
    out = tmp_path / "out"

    shardwise("run", source, "-o", out, "--steps", "custom", "--memory", "1.2GB", *OBEDIENT)

    assert kept_ids(out) == ["r0", "r2", "r4"]
    crash, memory = rejected(out)
    assert (crash["source"], crash["record"], memory["record"]) == (str(source), 2, 4)
    assert "SIGSEGV" in crash["reason"]
    assert "!segfault" in crash["excerpt"]
    assert "too large for the memory budget" in memory["reason"]


def test_a_worker_that_retains_memory_is_replaced_between_tasks(shardwise, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [article(n) for n in range(40)])
    out = tmp_path / "out"

    flags = ["--steps", "custom", "--memory", "1.3GB", "--workers", 1, "--shard-size", "6KB"]
    shardwise("run", source, "-o", out, *flags, "--set", "custom.function=hazards:leaky")

    assert data_bytes(out) == source.read_bytes()
    assert query(out, "SELECT DISTINCT outcome FROM attempts") == [("done",)]
    assert len(query(out, "SELECT DISTINCT worker FROM attempts")) >= 3


def test_an_exception_is_retried_and_then_reported_with_its_shard(shardwise, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [f"!raise once:{tmp_path / 'raised'}"])
    write_jsonl(tmp_path / "b.jsonl", ["fine " * 20, "!raise"])
    out = tmp_path / "out"

    printed = shardwise(
        "run", "a.jsonl", "b.jsonl", "-o", out, "--workers", 1, "--shard-size", 200, *OBEDIENT, status=1
    )

    assert "KeyError: 'no such thing'" in printed
    assert "b.jsonl" in printed.split("error:")[1]
    assert "hazards.py" in printed
    assert query(out, "SELECT status FROM shards WHERE stage = 'scan' ORDER BY id") == [
        ("done",),
        ("failed",),
    ]
    assert not (out / "manifest.json").exists()


def test_a_full_disk_leaves_the_last_output_intact(shardwise, tmp_path):
    first = write_jsonl(tmp_path / "a.jsonl", ["one", "two"])
    second = write_jsonl(tmp_path / "b.jsonl", [article(n, 5000) for n in range(100)])
    out = tmp_path / "out"
    inline.curate([first], out)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    assert "disk is full" in shardwise("run", first, second, "-o", out, status=1, preexec_fn=limit_files)
    assert kept_ids(out) == ["r0", "r1"]
    shardwise("verify", out)
    assert inline.curate([first, second], out).run.bytes_scanned == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_stopped_run_leaves_no_process_and_resumes(shardwise, tmp_path, stop):
    marker, out = tmp_path / "hanging", tmp_path / "out"
    source = write_jsonl(tmp_path / "in.jsonl", [*mixed_texts(60), f"!hang once:{marker}"])
    # Only a kill cannot tidy up after itself, so only that case pays for a private server to leave behind.
    command = Command(tmp_path) if stop == signal.SIGKILL else shardwise

    with command.start("run", source, "-o", out, "--workers", 1, "--shard-size", "10KB", *OBEDIENT) as run:
        try:
            wait_for(marker.exists)
            processes = psutil.Process(run.pid).children(recursive=True)
            assert "Another run is using" in shardwise("run", source, "-o", out, status=2)
            assert "running" in shardwise("status", out)
            run.send_signal(stop)
            printed, _ = run.communicate(timeout=60)
        finally:
            run.kill()

    wait_for(lambda: not any(map(is_alive, processes)), 10)
    if stop != signal.SIGKILL:
        assert run.returncode == 1
        assert printed.strip().endswith("the same command resumes."), printed
    assert "stopped" in shardwise("status", out)
    steps = {"custom": {"function": "hazards:obedient"}, "exact": None, "fuzzy": None}
    resumed = inline.curate([source], out, steps=steps, workers=2, memory="3GB")
    assert 0 < resumed.run.bytes_scanned <= 10_000
    inline.curate([source], tmp_path / "calm")
    assert result(out) == result(tmp_path / "calm")


def test_chaos_ends_with_the_calm_bytes(shardwise, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", mixed_texts(3000))
    chaos = Chaos(source, tmp_path, seed=1, env=shardwise.environment)

    plan = ["scan", "exact-bucket", "fuzzy-band", "fuzzy-settle", "write", "publish"]
    for out in "abcd":  # a kill can come too late for a short stage
        chaos.round(out, [(stage, "driver" if stage == "fuzzy-band" else "worker") for stage in plan])
        assert result(tmp_path / out) == result(tmp_path / "calm")
        if chaos.kills.total() >= 4:
            break

    assert chaos.kills.total() >= 4


def test_a_task_that_died_before_prefect_heard_of_it_shows_as_crashed(prefect_url, tmp_path, caplog):
    from prefect import flow

    from shardwise.infra.cluster import prefect_api
    from shardwise.infra.cluster.task import run_shard

    @flow
    def bereaved(output):
        prefect_api.mark_crashed(run_shard, uuid.uuid4(), "scan 1", "killed by SIGKILL")

    with caplog.at_level("INFO", "shardwise"), prefect_api.settings({"PREFECT_API_URL": prefect_url}):
        bereaved(str(tmp_path))
        prefect_api.flush()
    assert task_states(prefect_url, tmp_path) == ["CRASHED"], caplog.text
