"""Here the modules in stand_ins/ take the place of those that need a GPU. Dask and the kernel are real."""

import shutil
import sys
from pathlib import Path

import pytest

STAND_INS = Path(__file__).with_name("stand_ins")
NAMES = ("cudf", "cupy", "dask_cuda", "dask_cudf", "pynvml")


@pytest.fixture
def stand_ins(monkeypatch):
    """Two GPUs, for this process and those that it starts."""
    if not shutil.which("g++") or sys.platform != "linux":
        pytest.skip("the host shim needs g++ on Linux")
    import distributed  # noqa: F401  # first, or it would keep the stand-in for NVML

    from shardwise.tasks.kernels.dedup import minhash_cuda

    def forget():
        minhash_cuda.signer.cache_clear()
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in NAMES}

    real = forget()
    monkeypatch.syspath_prepend(STAND_INS)
    monkeypatch.setenv("PYTHONPATH", str(STAND_INS), prepend=":")
    monkeypatch.setenv("STAND_IN_GPUS", "2")
    monkeypatch.setenv("DASK_DISTRIBUTED__DIAGNOSTICS__NVML", "False")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield
    forget()
    sys.modules.update(real)


@pytest.fixture
def rapids():
    """A real GPU, and the whole of a cuda extra."""
    for name in NAMES:
        pytest.importorskip(name)
    if not sys.modules["cupy"].is_available():
        pytest.skip("needs a GPU")
