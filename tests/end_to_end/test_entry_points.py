import gzip
import os
import pty
import subprocess
import sys

import inline
from corpora import mixed_texts, result, write_jsonl
from usage import SHARDWISE


def test_curate_works_from_a_plain_script_with_a_private_server(tmp_path):
    """No `__main__` guard, a default Dask client of the caller's own, and a proxy that must not be used.

    The caller's process is spared the slow imports that only workers and servers need.
    """
    write_jsonl(tmp_path / "in.jsonl", ["a", "b", "a"])
    (tmp_path / "script.py").write_text(
        "import psutil, sys\n"
        "from distributed import Client\n"
        "from shardwise.flows import Recipe, curate\n"
        "with Client(n_workers=0, host='127.0.0.1', dashboard_address='127.0.0.1:0', processes=False, protocol='tcp://'):\n"
        "    manifest = curate(Recipe(inputs=['in.jsonl'], output='out'))\n"
        "print(manifest.counts.kept, manifest.counts.removed, len(psutil.Process().children()))\n"
        "print(*{'numba', 'fastapi'} & sys.modules.keys(), end='')\n"
    )
    environment = os.environ | {"http_proxy": "http://127.0.0.1:1", "no_proxy": "", "NO_PROXY": ""}
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.stdout == "2 1 0\n", done.stderr


def test_two_workers_and_small_shards_give_the_same_output_and_a_quiet_log(shardwise, tmp_path):
    plain = write_jsonl(tmp_path / "plain.jsonl", mixed_texts(300))
    source = tmp_path / "in.jsonl.gz"
    source.write_bytes(gzip.compress(plain.read_bytes()))
    counts = inline.curate([source], tmp_path / "one").counts

    printed = shardwise("run", source, "-o", "two", "--workers", 2, "--shard-size", "40KB")

    assert result(tmp_path / "two") == result(tmp_path / "one")
    assert any(line.split()[:2] == ["kept", str(counts.kept)] for line in printed.splitlines())
    assert "removed by fuzzy" in printed
    assert not any(noise in printed for noise in ("\x1b", "prefect", "distributed", "INFO", "Warning"))


def test_a_terminal_gets_progress_bars(shardwise, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", ["a", "b"])
    screen, terminal = pty.openpty()
    environment = shardwise.environment | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    command = [SHARDWISE, "run", source, "-o", tmp_path / "out", "--steps", "exact"]
    shown = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as run:
        os.close(terminal)
        try:
            while block := os.read(screen, 65536):
                shown += block
        except OSError:  # how a terminal says that its other end has closed
            pass
    os.close(screen)
    assert run.returncode == 0
    assert any("scan" in line and "━" in line for line in shown.decode().splitlines())


def test_a_run_says_that_a_worker_compiles(shardwise, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time, numba\n"
        "from numba.extending import overload\n"
        "def one(): pass\n"
        "overload(one)(lambda: time.sleep(2) or (lambda: 1))\n"
        "def keep(texts): return [numba.njit(lambda: one())() == 1] * len(texts)\n"
    )
    source = write_jsonl(tmp_path / "in.jsonl", ["a", "b"])
    printed = shardwise("run", source, "-o", "out", "--steps", "custom", "--set", "custom.function=slow:keep")
    assert printed.count("compiling kernels for this machine") == 1
