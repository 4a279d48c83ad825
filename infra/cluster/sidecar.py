"""Sidecars: processes that serve a run and end with it, even if the driver (its main process) is killed."""

import contextlib
import importlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..errors import ShardwiseError
from ..heap import collect_less_often
from .clock import AwakeClock

_START_TIMEOUT = 600  # A first start compiles kernels, on a machine that may be busy.
_FOLDER_VARIABLE = "SHARDWISE_SIDECAR_FOLDER"  # It lets the processes that a sidecar starts find its folder.

# A cluster is "listening" once its scheduler is, and "ready" once it has its workers.
News = Literal["listening", "ready", "failure"]


@dataclass(frozen=True)
class Sidecar:
    name: str
    folder: Path
    process: subprocess.Popen[bytes]

    def check(self) -> None:
        status = self.process.poll()
        if (failure := self.folder / "failure").exists():
            raise ShardwiseError(failure.read_text())
        if status is not None:
            log = self.folder / "log"
            last = log.read_text(errors="replace").strip().splitlines()[-1:] if log.exists() else []
            cause = f"killed by signal {-status}" if status < 0 else "".join(last) or f"exit status {status}"
            raise ShardwiseError(
                f"The {self.name} stopped ({cause}). Run again, with --verbose to see its log."
            )

    def wait(self, news: News = "ready", while_compiling: Callable[[], None] = lambda: None) -> str:
        """Wait until the sidecar reports `news`, and return its message.

        Once the sidecar has begun to compile kernels, `while_compiling` is called repeatedly.
        """
        clock = AwakeClock()
        deadline = clock.now() + _START_TIMEOUT
        while not (self.folder / news).exists():
            self.check()
            if (self.folder / "compiling").exists():
                while_compiling()
            if clock.now() > deadline:
                raise ShardwiseError(f"The {self.name} did not start. Run again with --verbose to see why.")
            time.sleep(0.02)
        return (self.folder / news).read_text()


def tell_driver(folder: Path, news: News, message: str = "") -> None:
    (folder / "partial").write_text(message)
    (folder / "partial").rename(folder / news)


def tell_driver_of_compiling() -> None:
    if folder := os.environ.get(_FOLDER_VARIABLE):
        Path(folder, "compiling").touch()


@contextlib.contextmanager
def sidecar(
    name: str,
    module: str,
    arguments: Sequence[object],
    environment: Mapping[str, str],
    verbose: bool,
    listener: socket.socket | None = None,
) -> Iterator[Sidecar]:
    """Run `module.main(folder, *arguments)` in a process group of its own, with a temporary folder.

    A `listener` is handed over: its descriptor becomes the last argument, and it is closed in this process.
    """
    descriptors = [listener.fileno()] if listener else []
    folder = Path(tempfile.mkdtemp(prefix="shardwise-"))
    # The same modules must be importable there as here, a user's plug-in among them.
    path = os.pathsep.join(os.path.abspath(entry) for entry in [*sys.path, ""])
    try:
        with open(folder / "log", "wb") as log, listener or contextlib.nullcontext():
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, [module, folder, *arguments, *descriptors])],
                stdin=subprocess.PIPE,
                stdout=2 if verbose else log,
                stderr=subprocess.STDOUT,
                env={**environment, "PYTHONPATH": path, _FOLDER_VARIABLE: str(folder)},
                pass_fds=descriptors,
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


def _main(module: str, folder: str, *arguments: str) -> None:
    def end_with_driver() -> None:
        os.read(0, 1)  # Nothing is ever written, so this returns when the driver's end of the pipe closes.
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    collect_less_often()
    threading.Thread(target=end_with_driver, daemon=True).start()
    importlib.import_module(module).main(Path(folder), *arguments)


if __name__ == "__main__":
    _main(*sys.argv[1:])
