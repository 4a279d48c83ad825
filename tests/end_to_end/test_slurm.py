"""The Slurm script of the docs, with real dask-jobqueue and stand-ins for sbatch and scancel."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import inline
import pytest
from corpora import mixed_texts, result, write_jsonl

COMMANDS = {
    "sbatch": 'setsid bash -c "$(cat "$1")" >job.log 2>&1 </dev/null & echo $! | tee job.id',
    "scancel": 'kill -KILL -- "-$1"',
}


def test_the_documented_script_gives_the_output_of_a_local_run(prefect_url, tmp_path):
    pytest.importorskip("dask_jobqueue")
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    script = re.search(r"# slurm\.py\n(.*?)```", page, re.DOTALL)[1]
    for site, here in {
        "= 64": "= 1",
        "=16": "=1",
        "64GB": "1GB",
        "ib0": "lo",
        "/shared": str(tmp_path),
    }.items():
        assert site in script
        script = script.replace(site, here)
    (tmp_path / "slurm.py").write_text(script)
    for name, command in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{command}\n")
        (tmp_path / name).chmod(0o755)
    write_jsonl(tmp_path / "raw/a.jsonl", mixed_texts(100))
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PREFECT_API_URL": prefect_url}

    try:
        subprocess.run([sys.executable, "slurm.py"], cwd=tmp_path, env=environment, check=True, timeout=600)
    finally:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.killpg(int((tmp_path / "job.id").read_text()), signal.SIGKILL)

    inline.curate([tmp_path / "raw"], tmp_path / "local")
    assert result(tmp_path / "curated") == result(tmp_path / "local")
