"""Compiling in another process."""

import os
import subprocess
import sys

import numba
import pytest

from shardwise.infra import compiling

PROGRAM = """
import signal, sys

import numba
from shardwise.infra.compiling import compile_in_a_child

@numba.njit(cache=True)
def double(number):
    return 2 * number

signal.signal(signal.SIGCHLD, getattr(signal, sys.argv[1]))
compile_in_a_child(lambda: double(1), lambda: print("compiling", flush=True))
print(double(4), len(double.stats.cache_hits))
"""


@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
def test_the_caller_only_loads_what_its_child_has_compiled(handler, tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    folders = {"NUMBA_CACHE_DIR": str(tmp_path)}
    command, environment = [sys.executable, program, handler], os.environ | folders
    assert subprocess.check_output(command, env=environment, text=True) == "compiling\n8 1\n"
    assert subprocess.check_output(command, env=environment, text=True) == "8 1\n"


def test_a_watcher_sees_the_compiler_only_while_it_works():
    seen = []
    with compiling.watching_compiler() as is_compiling:
        assert not is_compiling()
        with compiling.on_first_compile(lambda: seen.append(is_compiling())):
            assert numba.njit(lambda: 7)() == 7
        assert (seen, is_compiling()) == ([True], False)
