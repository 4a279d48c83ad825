"""The tokenize stage against bare `encode_batch`, per CPU second, and two workers' bytes against one's.

The stage's time is that of all processes of a run that only tokenizes, less a run with nothing to do. That
includes Prefect and Dask, so it needs a large corpus. The two sides take turns, and the best of each counts.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
import zlib
from pathlib import Path

import tokenizers
from usage import run_shardwise

from shardwise.infra.output.writers import read_records
from shardwise.tasks.steps.tokenize.step import Tokenize


def bare_seconds(corpus: Path, name: str) -> float:
    """Only the calls are timed: one thread, a megabyte at a time, and no look at the ids."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = tokenizers.Tokenizer.from_str(zlib.decompress(Tokenize(tokenizer=name).spec.packed).decode())
    if hasattr(tokenizer, "compile"):
        tokenizers.set_max_threads(1)
        tokenizer = tokenizer.compile()
    seconds, records = 0.0, read_records(str(corpus))
    while True:
        texts, size = [], 0
        while size < 1 << 20 and (record := next(records, None)):
            texts.append(record["text"])
            size += len(record["text"])
        if not texts:
            return seconds
        started = time.process_time()
        tokenizer.encode_batch(texts)
        seconds += time.process_time() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="uncompressed JSON Lines with a text field")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    flags = ["--steps", "tokenize", "--set", f"tokenize.tokenizer={arguments.tokenizer}", "--memory", "3GB"]
    ours, bare = [], []
    with tempfile.TemporaryDirectory(dir=arguments.corpus.parent) as folder:
        out = Path(folder)
        whole, two = run_shardwise(arguments.corpus, out, *flags, "--workers", 2)
        for _ in range(arguments.rounds):
            shutil.rmtree(out / "tokens")
            busy, one = run_shardwise(arguments.corpus, out, *flags, "--workers", 1)
            idle, _ = run_shardwise(arguments.corpus, out, *flags, "--workers", 1)
            ours.append(busy.cpu - idle.cpu)
            bare.append(bare_seconds(arguments.corpus, arguments.tokenizer))
    megabytes = arguments.corpus.stat().st_size / 1e6
    print(f"tokenizers {tokenizers.__version__}, {megabytes:,.0f} MB, {one['tokenizer']['tokens']:,} tokens")
    print(f"whole run, 2 workers: {whole}")
    for name, seconds in ("bare", bare), ("tokenize, all processes", ours):
        rounds = ", ".join(f"{value:.1f}" for value in seconds)
        print(f"{name}: {megabytes / min(seconds):.1f} MB per CPU second at best (CPU s: {rounds})")
    print(f"that is {min(bare) / min(ours):.0%} of bare")
    verdicts = {
        "2 workers give the bytes of 1": one["tokens"] == two["tokens"],
        "80% of bare": min(bare) / min(ours) >= 0.8,
    }
    for target, holds in verdicts.items():
        print(f"{target}:", "holds" if holds else "DOES NOT HOLD")
    sys.exit(not all(verdicts.values()))
