"""Processes that serve a run and cannot outlive it, even when the driver is killed outright."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..collector import collect_less_often
from ..errors import ShardwiseError

_START_TIMEOUT = 600  # generous, as a first start compiles kernels on a machine that may be busy


@dataclass(frozen=True)
class Sidecar:
    name: str
    folder: Path
    process: subprocess.Popen[bytes]

    def check(self) -> None:
        if (status := self.process.poll()) is not None:
            log = self.folder / "log"
            last = log.read_text(errors="replace").strip().splitlines()[-1:] if log.exists() else []
            cause = f"killed by signal {-status}" if status < 0 else "".join(last) or f"exit status {status}"
            raise ShardwiseError(
                f"The {self.name} stopped ({cause}). Run again, with --verbose to see its log."
            )

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise ShardwiseError(f"The {self.name} did not start. Run again with --verbose to see why.")
            time.sleep(0.05)


@contextlib.contextmanager
def sidecar(
    name: str,
    module: str,
    arguments: Sequence[object],
    environment: Mapping[str, str],
    verbose: bool,
    pass_fds: Sequence[int] = (),
) -> Iterator[Sidecar]:
    """Run `module`, which must call `attach`, in a process group and a temporary folder of its own."""
    folder = Path(tempfile.mkdtemp(prefix="shardwise-"))
    # The same modules must be importable there as here, a user's plug-in among them.
    path = os.pathsep.join(os.path.abspath(entry) for entry in [*sys.path, ""])
    try:
        with open(folder / "log", "wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(folder), *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=2 if verbose else log,
                stderr=subprocess.STDOUT,
                env={**environment, "PYTHONPATH": path},
                pass_fds=pass_fds,
                start_new_session=True,
            )
        with process:
            try:
                yield Sidecar(name, folder, process)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def attach() -> tuple[Path, list[str]]:
    """In a sidecar: return its folder and arguments, and end its whole group once the driver is gone."""
    folder, *arguments = sys.argv[1:]
    collect_less_often()

    def watch() -> None:
        os.read(0, 1)  # nothing is ever written, so this returns when the driver's end of the pipe closes
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    return Path(folder), arguments
