"""Fill, speed and memory of `Packed` on a tokenized output, and on ten times its records.

The larger output is a manifest that lists each token file ten times, so both are read from a warm cache.
Each size is measured in a process of its own. Memory is given as the process's peak, and as the peak of what
Python and NumPy allocate while the data set is opened and read. Times are CPU times.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil

from shardwise.infra.output.manifest import NAME, published_manifest
from shardwise.loader import Packed, Tokens

SHUFFLED_ROWS = 2000


def measure(out: str, length: int) -> dict[str, float]:
    tokens, process, started = Tokens(out), psutil.Process(), time.process_time()
    rows = Packed(tokens, length)
    opening = time.process_time() - started
    order, resident = np.random.default_rng(0).integers(len(rows), size=SHUFFLED_ROWS).tolist(), 0
    started = time.process_time()
    for index in order:
        rows[index]
        resident = max(resident, process.memory_info().rss)
    shuffled = SHUFFLED_ROWS / (time.process_time() - started)
    started = time.process_time()
    in_order = sum(1 for _ in rows) / (time.process_time() - started)

    tracemalloc.start()
    rows = Packed(tokens, length)
    for index in order[:100]:
        rows[index]
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "records": len(tokens),
        "rows": len(rows),
        "cut": rows.truncated,
        "fill": sum(min(len(ids), length) for ids in tokens) / (len(rows) * length),
        "opening": opening,
        "shuffled": shuffled,
        "in_order": in_order,
        "resident": resident / 1e6,
        "allocated": allocated / 1e6,
    }


def repeat(out: Path, times: int, folder: Path) -> Path:
    """Only `Tokens` can open the result."""
    manifest = published_manifest(str(out))
    (folder / NAME).write_bytes(manifest.model_copy(update={"tokens": manifest.tokens * times}).to_bytes())
    (folder / "tokens").symlink_to(out / "tokens")
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a local output with tokens")
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(measure(arguments.child, arguments.length)))
        sys.exit()
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        for out in (arguments.out, repeat(arguments.out.resolve(), 10, Path(scratch))):
            command = [sys.executable, __file__, *sys.argv[1:], "--child", str(out)]
            runs.append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
            print(
                "{records:,} records ({cut:,} cut) fill {fill:.2%} of {rows:,} rows; "
                "opened in {opening:.2f} s; "
                "{shuffled:,.0f} rows a second shuffled, {in_order:,.0f} in order; "
                "{resident:.0f} MB resident, {allocated:.2f} MB allocated".format(**runs[-1]),
                flush=True,
            )
    holds = all(run["fill"] >= 0.97 for run in runs) and runs[1]["resident"] < 1.05 * runs[0]["resident"]
    print(
        "at least 97% full, within 5% of the memory for tenfold data:", "holds" if holds else "DOES NOT HOLD"
    )
    sys.exit(not holds)
