"""Kill workers and the driver in every stage of several nights, and compare with one calm, fresh run."""

import argparse
import contextlib
import itertools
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
import pyarrow as pa
import pyarrow.parquet as pq
from usage import SHARDWISE, data_checksum, environment

_DRIVER_SHARE = 0.3  # This share of the kills hits the driver, and the rest hit workers.


class Chaos:
    def __init__(
        self, corpus: Path, folder: Path, seed: int, env: dict[str, str] | None = None, nights: int = 0
    ) -> None:
        """With `nights`, the corpus comes as compressed files, of which each night adds some."""
        self.kills: Counter[tuple[str, str]] = Counter()
        self._size, self._folder, self._env = corpus.stat().st_size, folder, env or environment()
        self._chance = random.Random(seed)
        self._inputs = _nightly_inputs(corpus, folder / "in", nights) if nights else [[corpus]]
        self._finish(self._start(calm := folder / "calm", self._inputs[-1]))
        self._expected = _outcome(calm)
        self.stages = ["publish"]
        self._learn_stages(calm)
        if nights:  # A stream is unpacked after its worker has died in the scan, if not before.
            self.stages = [stage for stage in self.stages if stage != "unpack"]
            self.stages.insert(self.stages.index("scan") + 1, "unpack")

    def round(self, name: str, plan: list[tuple[str, str]] | None = None) -> None:
        """One output, from empty to its last night, with a kill of "worker" or "driver" in each stage."""
        out = self._folder / name
        for inputs in self._inputs:
            self._night(out, inputs, plan or [(stage, self._victim()) for stage in self.stages])
            self._learn_stages(out)
        subprocess.run([SHARDWISE, "verify", out], check=True, stdout=subprocess.DEVNULL)
        if _outcome(out) != self._expected:
            raise AssertionError(f"{out} differs from the calm run")

    def _victim(self) -> str:
        return "driver" if self._chance.random() < _DRIVER_SHARE else "worker"

    def _night(self, out: Path, inputs: list[Path], plan: list[tuple[str, str]]) -> None:
        run = self._start(out, inputs)
        for wanted, victim in plan:
            if not (busy := self._reach(run, out, wanted)):
                break
            stage, worker = self._chance.choice(busy)
            if victim == "driver" or stage == "publish":
                self._kill_driver(run)
                self.kills[stage, "driver"] += 1
                run = self._start(out, inputs)
            elif self._kill_worker(run, worker):
                self.kills[stage, "worker"] += 1
        self._finish(run)

    def _learn_stages(self, out: Path) -> None:
        """Some stages run only on later nights. Each goes after the one that it was first seen to follow."""
        place = 0
        # `check` has no place in the order, since it runs wherever a run resumes.
        for (stage,) in _query(out, "SELECT stage FROM shards WHERE stage != 'check' ORDER BY id"):
            if stage not in self.stages:
                self.stages.insert(place, stage)
            place = self.stages.index(stage) + 1

    def _start(self, out: Path, inputs: list[Path]) -> psutil.Popen:
        # The largest compressed file is a stream at the first of these sizes, and is unpacked at the others.
        size = self._size // self._chance.choice([1, 2, 3])
        flags = ["--workers", self._chance.choice([1, 2]), "--memory", self._chance.choice(["2GB", "3GB"])]
        command = [SHARDWISE, "run", *inputs, "-o", out, "--shard-size", size, *flags]
        with open(self._folder / "log", "wb") as log:
            return psutil.Popen(list(map(str, command)), env=self._env, stdout=log, stderr=log)

    def _finish(self, run: psutil.Popen) -> None:
        if run.wait(timeout=1800):
            raise AssertionError((self._folder / "log").read_text())

    def _reach(self, run: psutil.Popen, out: Path, stage: str) -> list[tuple[str, ...]]:
        """Wait until the run is in or past `stage`, or ends. Returns each busy worker's stage and address."""
        onward = self.stages[self.stages.index(stage) :]
        busy = (
            "SELECT stage, worker FROM shards JOIN attempts ON shard_id = shards.id "
            f"WHERE ended IS NULL AND started > {run.create_time() + 1}"
        )
        while run.poll() is None:
            if (out / ".shardwise/next-manifest.json").exists():
                time.sleep(self._chance.random() * 0.02)
                return [("publish", "")]
            if stage != "publish" and (workers := [row for row in _query(out, busy) if row[0] in onward]):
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


def _nightly_inputs(corpus: Path, folder: Path, nights: int) -> list[list[Path]]:
    """The files of the first run and of each night so far. The first file has 60% of the lines."""
    folder.mkdir()
    lines = corpus.read_bytes().splitlines(keepends=True)
    first, small = len(lines) * 3 // 5, 1 + 2 * nights
    cuts = [0, *(first + (len(lines) - first) * n // small for n in range(small + 1))]
    files = []
    for n, (start, stop) in enumerate(itertools.pairwise(cuts)):
        files.append(folder / f"{n:03}.jsonl.{'gz' if n % 2 else 'zst'}")
        with pa.output_stream(str(files[-1])) as sink:  # It compresses as the name says.
            sink.write(b"".join(lines[start:stop]))
    return [files[: 2 + 2 * night] for night in range(nights + 1)]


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
    except sqlite3.OperationalError:  # The database does not exist yet, or is being written.
        return []


def _outcome(out: Path) -> object:
    removed = [row for file in sorted(out.glob("removed/*")) for row in pq.read_table(file).to_pylist()]
    return data_checksum(out), removed, json.loads((out / "manifest.json").read_bytes())["counts"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="JSON Lines; 16 MB makes a stream that outlasts the survey")
    parser.add_argument("--nights", type=int, default=2, help="with 0, the corpus is read as it is")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    # In a background job SIGINT is ignored, and the runs would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        chaos = Chaos(arguments.corpus.absolute(), Path(folder), arguments.seed, nights=arguments.nights)
        rounds = 0
        while chaos.kills.total() < arguments.kills:
            rounds += 1
            chaos.round(f"round-{rounds}")
            print(f"round {rounds}: {chaos.kills.total()} kills so far, and the calm run's bytes", flush=True)
    for stage in chaos.stages:
        print(f"{stage}: {chaos.kills[stage, 'worker']} workers, {chaos.kills[stage, 'driver']} drivers")
