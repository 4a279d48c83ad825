"""Memory, open files and speed of a loader that rotates over many data sets, beside Hugging Face datasets.

The data sets are hard links to one output, so they take little disk and both loaders read a warm cache.
Each loader runs in a process of its own. The tenfold data is read for as many steps as the other's epoch.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

WORDS = re.findall(r"\S+", "the ferry left late at night. snow fell on a market and its tea garden.")
SETTLED = 20  # Memory and speed are measured from this step on.
ALLOWED_GROWTH = 50e6


def build(folder: Path, records: int, sets: int, tokenizer: str) -> None:
    from usage import run_shardwise

    folder.mkdir()
    rng, source = random.Random(0), folder / "in.jsonl"
    with source.open("w") as file:
        for n in range(records):
            query, passage = (" ".join(rng.choices(WORDS, k=count)) for count in (8, 40))
            file.write(json.dumps({"id": n, "query": query, "passage": passage}) + "\n")
    flags = ["--text-field", "passage", "--steps", "tokenize", "--set", f"tokenize.tokenizer={tokenizer}"]
    run_shardwise(source, folder / "out", *flags)
    for n in range(sets):
        shutil.copytree(
            folder / "out", folder / f"set-{n}", copy_function=os.link, ignore=lambda *_: [".shardwise"]
        )


def records(folder: Path, sets: int, batch: int) -> Iterator[int]:
    from shardwise.loader import Mixture, Records

    for step in Mixture({str(n): Records(folder / f"set-{n}") for n in range(sets)}, batch):
        yield len(step.items)


def denoising(folder: Path, sets: int, batch: int) -> Iterator[int]:
    from shardwise.loader import Denoising, Mixture, Tokens, Windows

    noised = {str(n): Denoising(Windows(Tokens(folder / f"set-{n}"), 512), 50_257) for n in range(sets)}
    for step in Mixture(noised, max(1, batch // 250)):
        yield len(step.items)


def hugging_face(folder: Path, sets: int, batch: int) -> Iterator[int]:
    """The usual way: memory-mapped data sets, each with a shuffled array of indices. Batches stay columns."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")
    import datasets
    import numpy as np

    cached = datasets.Dataset.from_json(str(folder / "in.jsonl"), cache_dir=str(folder / "cache"))
    opened, rng = [], np.random.default_rng(0)
    for n in range(sets):
        os.link(cached.cache_files[0]["filename"], folder / f"set-{n}.arrow")
        opened.append(datasets.Dataset.from_file(str(folder / f"set-{n}.arrow")))
    orders = [rng.permutation(len(dataset)) for dataset in opened]
    for turn in rng.permutation(sets * (len(cached) // batch)).tolist():
        start, n = turn // sets * batch, turn % sets
        yield len(opened[n][orders[n][start : start + batch].tolist()]["id"])


LOADERS = {"records": records, "denoising": denoising, "hugging_face": hugging_face}


def watch(batches: Iterator[int], steps: int) -> dict[str, float]:
    process, items, peak, files = psutil.Process(), 0, 0, 0
    for step, count in zip(range(1, steps + 1), batches, strict=False):
        memory = process.memory_info()
        if step == SETTLED:
            settled, started = memory.rss, time.perf_counter()
        elif step > SETTLED:
            items, peak, files = items + count, max(peak, memory.rss), max(files, process.num_fds())
    rate = items / (time.perf_counter() - started)
    mapped = getattr(memory, "shared", 0)
    return {"steps": step, "settled": settled, "peak": peak, "mapped": mapped, "files": files, "rate": rate}


def measured(loader: str, folder: Path, steps: int) -> dict[str, float]:
    command = [sys.executable, __file__, *sys.argv[1:], "--child", loader, str(folder), str(steps)]
    seen = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(
        f"{loader}, {folder.name}: {seen['settled'] / 1e6:,.0f} MB at step {SETTLED}, at most "
        f"{seen['peak'] / 1e6:,.0f} MB up to step {seen['steps']:,} ({seen['mapped'] / 1e6:,.0f} MB of it "
        f"mapped files); {seen['files']} open files; {seen['rate']:,.0f} items a second",
        flush=True,
    )
    return seen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=362)
    parser.add_argument("--records", type=int, default=32_000, help="in each data set; then ten times that")
    parser.add_argument("--batch", type=int, default=16_000, help="Denoising takes a 250th as many windows")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        name, place, limit = arguments.child
        print(json.dumps(watch(LOADERS[name](Path(place), arguments.sets, arguments.batch), int(limit))))
        sys.exit()
    if (epoch := arguments.sets * (arguments.records // arguments.batch)) <= SETTLED:
        parser.error(f"an epoch must have more than {SETTLED} steps")
    holds = True
    with tempfile.TemporaryDirectory() as scratch:
        folders = {
            Path(scratch, f"{arguments.sets} x {n:,}"): n for n in (arguments.records, 10 * arguments.records)
        }
        for folder, count in folders.items():
            build(folder, count, arguments.sets, arguments.tokenizer)
        for name in ("records", "denoising"):
            small, large = (measured(name, folder, epoch) for folder in folders)
            holds &= all(
                run["peak"] - run["settled"] < ALLOWED_GROWTH and run["files"] < 300 for run in (small, large)
            )
            holds &= large["peak"] < 1.1 * small["peak"]
        measured("hugging_face", next(iter(folders)), epoch)
    print(
        "under 50 MB of growth and 300 files, within a tenth for tenfold data:",
        "holds" if holds else "DOES NOT HOLD",
    )
    sys.exit(not holds)
