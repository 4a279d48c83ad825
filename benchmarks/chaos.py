"""Kill workers and the driver in every stage, resume with other settings, and compare with a calm run."""

import argparse
import contextlib
import json
import random
import signal
import sqlite3
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import pyarrow.parquet as pq
from usage import SHARDWISE, data_checksum, environment

_DRIVER_SHARE = 0.3


class Chaos:
    def __init__(self, corpus: Path, folder: Path, seed: int, env: dict[str, str] | None = None) -> None:
        self.kills: Counter[tuple[str, str]] = Counter()
        self._corpus, self._folder, self._env = corpus, folder, env or environment()
        self._chance = random.Random(seed)
        calm = folder / "calm"
        self._finish(self._start(calm))
        self._expected = _outcome(calm)
        self.stages = [
            *dict.fromkeys(row[0] for row in _query(calm, "SELECT stage FROM shards ORDER BY id")),
            "publish",
        ]

    def round(self, name: str, plan: list[tuple[str, str]] | None = None) -> None:
        """One output, from empty to published, with a kill of "worker" or "driver" in each stage given."""
        out = self._folder / name
        if plan is None:
            plan = [
                (stage, "driver" if self._chance.random() < _DRIVER_SHARE else "worker")
                for stage in self.stages
            ]
        run = self._start(out)
        for stage, victim in plan:
            if not (workers := self._reach(run, out, stage)):
                break
            if victim == "driver" or stage == "publish":
                self._kill_driver(run)
                self.kills[stage, "driver"] += 1
                run = self._start(out)
            elif self._kill_worker(run, self._chance.choice(workers)):
                self.kills[stage, "worker"] += 1
        self._finish(run)
        subprocess.run([SHARDWISE, "verify", out], check=True, stdout=subprocess.DEVNULL)
        if _outcome(out) != self._expected:
            raise AssertionError(f"{out} differs from the calm run")

    def _start(self, out: Path) -> psutil.Popen:
        size = self._corpus.stat().st_size // self._chance.choice([1, 2, 3])
        flags = ["--workers", self._chance.choice([1, 2]), "--memory", self._chance.choice(["2GB", "3GB"])]
        command = [SHARDWISE, "run", self._corpus, "-o", out, "--shard-size", size, *flags]
        with open(self._folder / "log", "wb") as log:
            return psutil.Popen(list(map(str, command)), env=self._env, stdout=log, stderr=log)

    def _finish(self, run: psutil.Popen) -> None:
        if run.wait(timeout=1800):
            raise AssertionError((self._folder / "log").read_text())

    def _reach(self, run: psutil.Popen, out: Path, stage: str) -> list[str]:
        """Wait until this run is in `stage` or past it. Returns its busy workers; none if it has ended."""
        onward = self.stages[self.stages.index(stage) :]
        busy = (
            "SELECT stage, worker FROM shards JOIN attempts ON shard_id = shards.id "
            f"WHERE ended IS NULL AND started > {run.create_time() + 1}"
        )
        while run.poll() is None:
            if (out / ".shardwise/next-manifest.json").exists():
                time.sleep(self._chance.random() * 0.02)
                return ["none"]
            if stage != "publish" and (
                workers := [worker for now, worker in _query(out, busy) if now in onward]
            ):
                time.sleep(self._chance.random() * 0.05)
                return workers
            time.sleep(0.002 if stage == "publish" else 0.02)
        return []

    def _kill_worker(self, run: psutil.Popen, address: str) -> bool:
        with contextlib.suppress(psutil.Error):
            for process in run.children(recursive=True):
                ports = (
                    socket.laddr.port for socket in process.net_connections() if socket.status == "LISTEN"
                )
                if any(address.endswith(f":{port}") for port in ports):
                    process.kill()
                    time.sleep(0.2)
                    return True
        return False

    def _kill_driver(self, run: psutil.Popen) -> None:
        processes = run.children(recursive=True)
        run.send_signal(self._chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
        run.wait(timeout=60)
        deadline = time.monotonic() + 10
        while any(map(is_alive, processes)):
            if time.monotonic() > deadline:
                raise AssertionError("a process outlived its run")
            time.sleep(0.05)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _query(out: Path, sql: str) -> list[tuple[str, ...]]:
    try:
        with contextlib.closing(
            sqlite3.connect(f"file:{out}/.shardwise/state.db?mode=ro", uri=True, timeout=0.01)
        ) as state:
            return state.execute(sql).fetchall()
    except sqlite3.OperationalError:  # not made yet, or being written
        return []


def _outcome(out: Path) -> object:
    removed = [row for file in sorted(out.glob("removed/*")) for row in pq.read_table(file).to_pylist()]
    return data_checksum(out), removed, json.loads((out / "manifest.json").read_bytes())["counts"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or runs would ignore it in a background job
    with tempfile.TemporaryDirectory() as folder:
        chaos, rounds = Chaos(arguments.corpus.absolute(), Path(folder), arguments.seed), 0
        while chaos.kills.total() < arguments.kills:
            rounds += 1
            chaos.round(f"round-{rounds}")
            print(f"round {rounds}: {chaos.kills.total()} kills so far, and the calm run's bytes", flush=True)
    for stage in chaos.stages:
        print(f"{stage}: {chaos.kills[stage, 'worker']} workers, {chaos.kills[stage, 'driver']} drivers")
