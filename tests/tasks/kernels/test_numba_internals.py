"""Loading kernels from the cache, with the private parts of Numba that this takes."""

import os
import subprocess
import sys

import numba
import pytest

from shardwise.tasks.kernels import numba_internals

PROGRAM = """
import sys

import numpy as np

from numba_internals import helper, kernel

@helper
def halves(values):
    return values / 2

@kernel
def sorted_halves(values):
    if not len(values):
        raise ValueError("no values")
    return halves(np.sort(values))

assert "numba" not in sys.modules
assert sorted_halves(np.array([4, 2])).tolist() == [1, 2]
try:
    sorted_halves(np.array([], int))
except ValueError as error:
    print(error, len(sorted_halves.compiled.stats.cache_hits), "numba.np.arraymath" in sys.modules)
if sorted_halves.compiled.stats.cache_hits:  # Another type must still compile.
    assert sorted_halves(np.array([3.0])).tolist() == [1.5]
"""


@pytest.mark.skipif(
    numba.version_info.short > numba_internals._NEWEST_TESTED,
    reason="this Numba loads kernels in its own way",
)
def test_a_cached_kernel_runs_without_the_compiler(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.path.dirname(numba_internals.__file__),
    }
    printed = [
        subprocess.check_output([sys.executable, program], env=environment, text=True) for _ in range(2)
    ]
    assert printed == ["no values 0 True\n", "no values 1 False\n"]
