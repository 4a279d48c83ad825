"""The tokenize stage against bare `encode_batch`, per CPU second, and two workers' bytes against one's.

The stage's time is that of all processes of a run that only tokenizes, less a run with nothing to do. That
includes Prefect and Dask, so it needs a large corpus. The bare library works on another core meanwhile, so
that a change in the machine's speed affects both.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tokenizers
from usage import SHARDWISE, Usage, measure

from shardwise.tasks.steps.tokenize.step import Tokenize


def batches(corpus: Path) -> Iterator[tuple[list[str], int]]:
    """A megabyte of texts at a time, with the size of their lines."""
    with corpus.open("rb") as file:
        while lines := file.readlines(1 << 20):
            yield [json.loads(line)["text"] for line in lines], sum(map(len, lines))


def bare_speed(corpus: Path, name: str, finished: Path) -> float:
    """Bytes per CPU second until the file `finished` exists. Only the calls are timed, on one thread."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = tokenizers.Tokenizer.from_str(zlib.decompress(Tokenize(tokenizer=name).spec.packed).decode())
    if hasattr(tokenizer, "compile"):
        tokenizers.set_max_threads(1)
        tokenizer = tokenizer.compile()
    seconds, done = 0.0, 0
    for texts, size in itertools.chain.from_iterable(map(batches, itertools.repeat(corpus))):
        started = time.process_time()
        tokenizer.encode_batch(texts)
        seconds, done = seconds + time.process_time() - started, done + size
        if finished.exists():
            break
    return done / seconds


def tokenize(corpus: Path, out: Path, name: str, workers: int) -> tuple[Usage, list[object]]:
    """Also returns the manifest's entries of the token files."""
    flags = ["--steps", "tokenize", "--set", f"tokenize.tokenizer={name}", "--memory", "3GB"]
    command = [SHARDWISE, "run", corpus, "-o", out, *flags, "--workers", workers]
    usage = measure(command, with_memory=False, stdout=sys.stderr)
    return usage, json.loads((out / "manifest.json").read_bytes())["tokens"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="uncompressed JSON Lines with a text field")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    corpus, name, shares = given.corpus, given.tokenizer, []
    with (
        tempfile.TemporaryDirectory(dir=corpus.parent) as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other_core,
    ):
        out = Path(folder, "out")
        _, of_two = tokenize(corpus, out, name, workers=2)
        for n in range(given.rounds):
            shutil.rmtree(out / "tokens")
            speed = other_core.submit(bare_speed, corpus, name, finished := Path(folder, f"finished-{n}"))
            try:
                busy, of_one = tokenize(corpus, out, name, workers=1)
                idle, _ = tokenize(corpus, out, name, workers=1)
            finally:
                finished.touch()
            ours, bare = corpus.stat().st_size / (busy.cpu - idle.cpu), speed.result()
            shares.append(ours / bare)
            print(f"MB per CPU s: bare {bare / 1e6:.1f}, tokenize {ours / 1e6:.1f}, or {ours / bare:.0%}")
    verdicts = {
        "2 workers give the bytes of 1": of_one == of_two,
        "80% of bare": statistics.median(shares) >= 0.8,
    }
    for target, holds in verdicts.items():
        print(f"{target}:", "holds" if holds else "DOES NOT HOLD")
    sys.exit(not all(verdicts.values()))


if __name__ == "__main__":
    main()
