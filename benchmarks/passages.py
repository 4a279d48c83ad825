"""Whether `passages` equals a plain reference at each shard size, and what it costs on a large corpus.

    python benchmarks/passages.py CORPUS [--reference passages.py] [--shard-sizes 3MB 40MB]

The reference is a file with a function `without_repeats(texts, **options)`, which holds all texts in memory.
"""

import argparse
import json
import runpy
import tempfile
from pathlib import Path

from extraction import read_pages
from scale import DiskWatch
from usage import run_shardwise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--reference")
    parser.add_argument("--shard-sizes", nargs="+", default=[None])
    parser.add_argument("--max-line-repeats", type=int)
    given = parser.parse_args()
    flags, expected = ["--steps", "passages", "--memory", "2GB"], None
    if given.max_line_repeats:
        flags += ["--set", f"passages.max_line_repeats={given.max_line_repeats}"]
    if given.reference:
        texts = (record["text"] for record in read_pages(given.corpus))
        left = runpy.run_path(given.reference)["without_repeats"](
            texts, max_line_repeats=given.max_line_repeats
        )
        expected = [text for text in left if text is not None]

    for size in given.shard_sizes:
        with tempfile.TemporaryDirectory() as folder:
            (disk := DiskWatch(out := Path(folder))).start()
            usage, manifest = run_shardwise(
                given.corpus, out, *flags, *(["--shard-size", size] if size else [])
            )
            disk.stop.set()
            disk.join()
            rate = manifest["run"]["bytes_scanned"] / 1e6 / usage.cpu
            print(f"Shards of {size or 'the default size'}: {usage}, {rate:.1f} MB per CPU s")
            print(f"  {disk.scratch / 1e6:,.0f} MB of scratch;", manifest["steps"], manifest["run"])
            if expected is not None:
                lines = (line for part in manifest["data"] for line in (out / part["path"]).open("rb"))
                print("  Equal to the reference:", [json.loads(line)["text"] for line in lines] == expected)


if __name__ == "__main__":
    main()
