"""Start-up beside the first release and an empty Prefect flow, the quick commands, and a second worker."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import warmed
from usage import FIRST_RELEASE, SHARDWISE, environment_of

EMPTY_FLOW = "from prefect import flow; flow(lambda: None, name='empty')()"


def seconds(*command: object, status: int = 0, environment: dict[str, str] | None = None) -> float:
    started = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    if done.returncode != status:
        sys.exit(done.stderr)
    return time.monotonic() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, nargs="?", help="to run with one worker and with two")
    corpus = parser.parse_args().corpus
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            PREFECT_HOME=f"{folder}/prefect",
            PREFECT_SERVER_ALLOW_EPHEMERAL_MODE="true",
            PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS="120",
            PREFECT_SERVER_ANALYTICS_ENABLED="false",
            DO_NOT_TRACK="1",
        )
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        released = environment_of(FIRST_RELEASE, Path(folder))
        (two := Path(folder, "two.jsonl")).write_text('{"text": "a"}\n{"text": "b"}\n')
        run = SHARDWISE, "run", two, "-o"
        rounds = [
            {
                "an empty Prefect flow": seconds(sys.executable, "-c", EMPTY_FLOW),
                "a two-record run": seconds(*run, f"{folder}/{n}"),
                "the same in the first release": seconds(*run, f"{folder}/old-{n}", environment=released),
                "--help": seconds(SHARDWISE, "--help"),
                "status": seconds(SHARDWISE, "status", f"{folder}/{n}"),
                "a mistyped option": seconds(*run, folder, "--set", "fuzzy.treshold=1", status=2),
            }
            for n in range(8)
        ]
        # The first round pays for Prefect's migrations and for compiling.
        medians = {name: statistics.median(times[name] for times in rounds[1:]) for name in rounds[0]}
        for name, median in medians.items():
            print(f"{name}: {median:.2f} s", flush=True)
    if corpus:
        start_up, beyond = medians["a two-record run"], []
        for workers in (1, 2):
            with tempfile.TemporaryDirectory() as out:
                whole = seconds(SHARDWISE, "run", warmed(corpus), "-o", out, "--workers", workers)
                beyond.append(whole - start_up)
        print(f"beyond start-up: {beyond[0]:.1f} s with one worker, {beyond[1]:.1f} s with two")
