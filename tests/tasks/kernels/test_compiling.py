"""Compiling in another process."""

import os
import subprocess
import sys

from shardwise.tasks.kernels import compiling

PROGRAM = """
import numba
from compiling import compile_in_a_child

@numba.njit(cache=True)
def double(number):
    return 2 * number

compile_in_a_child(lambda: double(1))
print(double(4), len(double.stats.cache_hits))
"""


def test_the_caller_only_loads_what_its_child_has_compiled(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    folders = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.path.dirname(compiling.__file__)}
    assert subprocess.check_output([sys.executable, program], env=os.environ | folders, text=True) == "8 1\n"
