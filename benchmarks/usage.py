"""Wall time, CPU time and peak memory of a command's whole process tree."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

SHARDWISE = Path(sys.executable).with_name("shardwise")
FIRST_RELEASE = "c17a18f"


@dataclass(frozen=True)
class Usage:
    wall: float
    cpu: float
    peak: int  # the summed proportional set size, in which shared pages count once

    def __str__(self) -> str:
        return f"{self.wall:.0f} s wall, {self.cpu:.1f} CPU s, peak {self.peak / 1e6:,.0f} MB"


def environment() -> dict[str, str]:
    """The environment in which workers can import the plug-ins that lie beside this file."""
    path = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)}


def measure(command: Sequence[object], with_memory: bool = True, **options: Any) -> Usage:
    """Run a command, and sample its processes ten times a second. It raises if the command fails.

    Sampling the memory takes a third of a core, which a benchmark that needs every core must leave out.
    """
    started, peak = time.monotonic(), 0
    seconds: dict[psutil.Process, float] = {}
    with psutil.Popen(list(map(str, command)), **options) as root:
        while root.poll() is None:
            resident = 0
            with contextlib.suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    with contextlib.suppress(psutil.Error):
                        times = process.cpu_times()
                        seconds[process] = times.user + times.system
                        resident += process.memory_full_info().pss if with_memory else 0
            peak = max(peak, resident)
            time.sleep(0.1)
    if root.returncode:
        raise subprocess.CalledProcessError(root.returncode, root.args)
    return Usage(time.monotonic() - started, sum(seconds.values()), peak)


def run_shardwise(source: object, out: Path, *flags: object) -> tuple[Usage, dict[str, Any]]:
    """One `shardwise run`, with its progress on standard error. Also returns its manifest."""
    usage = measure([SHARDWISE, "run", source, "-o", out, *flags], env=environment(), stdout=sys.stderr)
    return usage, json.loads((out / "manifest.json").read_bytes())


def environment_of(commit: str, folder: Path) -> dict[str, str]:
    """Unpack an earlier commit into `folder`, and return the environment in which `shardwise` runs it."""
    root = Path(__file__).parents[1]
    archive = subprocess.check_output(["git", "archive", "--prefix=shardwise/", commit], cwd=root)
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    return caching_bytecode() | {"PYTHONPATH": str(folder)}


def caching_bytecode() -> dict[str, str]:
    """The environment with Python's bytecode cache on, so that not every start compiles the modules."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def data_checksum(out: Path) -> str:
    """The checksum of all data files joined, so that their boundaries do not count."""
    digest = hashlib.sha256()
    for path in sorted(out.glob("data/*")):
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
