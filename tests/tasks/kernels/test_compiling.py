"""Compiling in another process."""

import os
import subprocess
import sys

import pytest

from shardwise.tasks.kernels import compiling

PROGRAM = """
import signal, sys

import numba
from compiling import compile_in_a_child

@numba.njit(cache=True)
def double(number):
    return 2 * number

signal.signal(signal.SIGCHLD, getattr(signal, sys.argv[1]))
compile_in_a_child(lambda: double(1))
print(double(4), len(double.stats.cache_hits))
"""


@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
def test_the_caller_only_loads_what_its_child_has_compiled(handler, tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    folders = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.path.dirname(compiling.__file__)}
    printed = subprocess.check_output([sys.executable, program, handler], env=os.environ | folders, text=True)
    assert printed == "8 1\n"
