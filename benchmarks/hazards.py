"""Functions for the `custom` step that put real strain on a worker. The tests use them too."""

import ctypes
import os
import signal
import time
from pathlib import Path

import numpy as np

_hoard = []


def greedy(texts: list[str]) -> list[bool]:
    """Takes 2,000 bytes for each byte of text."""
    np.ones(2000 * sum(len(text.encode()) for text in texts), np.uint8)
    return [True] * len(texts)


def leaky(texts: list[str]) -> list[bool]:
    """Keeps 150 MB for ever at each call."""
    _hoard.append(np.ones(150_000_000, np.uint8))
    return [True] * len(texts)


def obedient(texts: list[str]) -> list[bool]:
    """Does what a text that starts with `!` says. With ` once:PATH`, only until that file exists."""
    for text in texts:
        if not text.startswith("!"):
            continue
        command, _, marker = text.partition(" once:")
        if marker:
            if os.path.exists(marker):
                continue
            Path(marker).touch()
        match command:
            case "!segfault":
                ctypes.string_at(0)
            case "!sigkill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "!hang":
                # This holds the GIL, so that the worker cannot even be asked to stop.
                ctypes.PyDLL(None).sleep(3600)
            case "!wait":
                time.sleep(3600)
            case "!balloon":
                while True:
                    _hoard.append(np.ones(20_000_000, np.uint8))
            case "!memoryerror":
                np.ones(1 << 60, np.uint8)
            case "!raise":
                raise KeyError("no such thing")
    return [text != "!drop" for text in texts]


def fatal(texts: list[str]) -> list[bool]:
    """Segfaults on any batch."""
    ctypes.string_at(0)
    return []
