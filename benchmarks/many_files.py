"""A first run on very many small files, a night that adds a few, and the commands that read its output."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from usage import SHARDWISE, measure, run_shardwise

from shardwise.infra.sizes import parse_size

_RECORDS_IN_A_FILE = 3
_NEW_FILES = 100


def text(number: int) -> str:
    words = random.Random(number).choices(range(50_000), k=40)
    return " ".join(f"w{word}" for word in words)


def write_files(folder: Path, numbers: range) -> None:
    """All in one folder, in no order. The last record of each file repeats the first of an earlier one."""
    folder.mkdir(exist_ok=True)
    for n in numbers:
        texts = [text(2 * n), text(2 * n + 1), text(n // 2 * 2)]
        lines = (json.dumps({"id": f"{n}-{k}", "text": text}) + "\n" for k, text in enumerate(texts))
        (folder / f"page-{random.Random(n).getrandbits(64):016x}.jsonl").write_text("".join(lines))


def main(files: int, memory: str, scratch: Path) -> bool:
    inputs, out, claims = scratch / "in", scratch / "out", {}
    for name, numbers in ("the first run", range(files)), ("a night", range(files, files + _NEW_FILES)):
        write_files(inputs, numbers)
        usage, manifest = run_shardwise(inputs, out, "--memory", memory)
        counts, run = manifest["counts"], manifest["run"]
        print(f"{name}: {usage}; {counts} {run}", flush=True)
        claims[f"{name} stayed inside {memory}"] = usage.peak <= parse_size(memory)
        claims[f"{name} lost no worker"] = not run["worker_deaths"]
        expected = numbers.stop * _RECORDS_IN_A_FILE, numbers.stop
        claims[f"{name} removed one record of each file"] = (counts["read"], counts["removed"]) == expected
    for command in ["status", out], ["verify", out], ["why", out, f"{files}-2"]:
        print(f"{command[0]}: {measure([SHARDWISE, *command], stdout=subprocess.DEVNULL)}", flush=True)
    for claim, holds in claims.items():
        print(f"{'holds' if holds else 'FAILS'}: {claim}")
    return all(claims.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=200_000)
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--scratch", type=Path, help="where the files go; they take about 8 KB each")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.scratch) as folder:
        sys.exit(not main(given.files, given.memory, Path(folder)))
