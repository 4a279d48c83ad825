"""Lets these tests run from a bare checkout, with only NumPy, Numba and pytest installed."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest

# Numba's disk cache records module names, so the kernels must keep the name that they have when installed.
if find_spec("shardwise") is None:
    spec = ModuleSpec("shardwise", loader=None)
    spec.submodule_search_locations = [str(Path(__file__).parents[3])]
    sys.modules["shardwise"] = module_from_spec(spec)


@pytest.fixture
def pack():
    """Turns texts into the `data` and `offsets` that kernels take."""

    def pack(texts):
        encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
        offsets = np.array([0, *accumulate(map(len, encoded))], np.int64)
        return np.frombuffer(b"".join(encoded), np.uint8), offsets

    return pack


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def torch_device(request):
    if request.param == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param
