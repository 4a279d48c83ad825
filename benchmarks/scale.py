"""Time and memory of `exact,fuzzy` on each corpus under one budget, with CPU time relative to the first."""

import argparse
import tempfile
from pathlib import Path

from usage import run_shardwise

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path, help="in any input format")
    parser.add_argument("--memory", default="2GB")
    arguments = parser.parse_args()
    first = None
    for corpus in arguments.corpora:
        with tempfile.TemporaryDirectory(dir=corpus.parent) as out:
            usage, manifest = run_shardwise(corpus, Path(out), "--memory", arguments.memory)
        first = first or usage
        print(f"{corpus.name}: {usage}, {usage.cpu / first.cpu:.1f} times the first's CPU time", flush=True)
        print(f"  {manifest['counts']} {manifest['run']}", flush=True)
