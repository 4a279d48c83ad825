"""The README's lines for a notebook, and those of docs/notebooks.md, in a real Jupyter kernel."""

import re
import sys
from pathlib import Path

import pandas as pd
import pytest
from corpora import mixed_texts
from jupyter_client.manager import KernelManager

from shardwise.flows import curate_table

ROOT = Path(__file__).parents[2]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def frame():
    return pd.DataFrame({"text": mixed_texts(100), "score": range(100)})


@pytest.fixture(scope="module")
def cell(tmp_path_factory, frame):
    """Runs code, and returns what a notebook would show: the last value's forms, and the streams."""
    folder = tmp_path_factory.mktemp("notebook")
    frame.to_parquet(folder / "pages.parquet")
    frame[:5].to_parquet(folder / "test.parquet")
    manager = KernelManager(transport="ipc", connection_file=str(folder / "kernel.json"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=folder)
    client = manager.blocking_client()
    client.start_channels()

    def run(code):
        shown = {"stdout": "", "stderr": ""}

        def collect(message):
            content = message["content"]
            shown.update(content.get("data", {}))
            if message["msg_type"] == "stream":
                shown[content["name"]] += content["text"]

        reply = client.execute_interactive(code, output_hook=collect, timeout=300)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return shown

    try:
        client.wait_for_ready(120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_readme(cell, frame):
    (code,) = python_blocks("README.md")
    assert len(code.strip().replace("\n\n", "\n").splitlines()) == 4
    page = cell(code)["text/html"]
    looser = curate_table(frame, {"exact": {}, "fuzzy": {"threshold": 0.7}})
    assert f"{looser.counts.kept} of 100 rows kept" in page
    assert "weakest duplicates of fuzzy" in page
    assert cell("result.kept.index.tolist()")["text/plain"].split() == [
        *repr(curate_table(frame).kept.index.tolist()).split()
    ]
    assert cell("import sys; {'prefect', 'dask'} & set(sys.modules)")["text/plain"] == "set()"


def test_the_manual(cell):
    first, *others = python_blocks("docs/notebooks.md")
    assert "rows kept" in cell(first)["text/html"]
    cell("import numpy as np; vectors = np.random.default_rng(0).normal(size=(100, 32))")
    for code in others:
        cell(code)


def test_only_long_work_shows_a_progress_bar(cell):
    cell("import time; from shardwise.flows import curate_table; result = curate_table(['a', 'b'])")
    shown = cell("result.with_steps({'custom': lambda texts: [not time.sleep(0.6) for _ in texts]})")
    assert re.search(r"\rscan: 100%\|", shown["stderr"])
    assert "recognise" not in shown["stderr"]
    assert "compiling" not in shown["stderr"]


def test_compiling_is_announced_once(cell):
    cell("import numba; from shardwise.flows import curate_table")
    shown = cell("curate_table(['a', 'b'], {'custom': lambda ts: [numba.njit(lambda: True)() for _ in ts]})")
    assert shown["stderr"].count("Shardwise is compiling") == 1
