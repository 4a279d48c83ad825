"""The tokenize stage against bare `encode_batch`, per CPU second, and two workers' bytes against one's.

The stage's time is that of all processes in a run that only tokenizes, less that of a run with nothing to do.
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

from shardwise.infra.formats.writers import read_records
from shardwise.tasks.steps.tokenize import Tokenize


def bare_seconds(corpus: Path, name: str) -> float:
    """Only the calls are timed: one thread, a megabyte at a time, and no look at the ids."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = tokenizers.Tokenizer.from_str(
        zlib.decompress(Tokenize(tokenizer=name).spec().packed).decode()
    )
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
    arguments = parser.parse_args()
    flags = ["--steps", "tokenize", "--set", f"tokenize.tokenizer={arguments.tokenizer}", "--memory", "3GB"]
    with tempfile.TemporaryDirectory(dir=arguments.corpus.parent) as folder:
        out = Path(folder)
        whole, two = run_shardwise(arguments.corpus, out, *flags, "--workers", 2)
        shutil.rmtree(out / "tokens")
        busy, one = run_shardwise(arguments.corpus, out, *flags, "--workers", 1)
        idle, _ = run_shardwise(arguments.corpus, out, *flags, "--workers", 1)
    stage, bare = busy.cpu - idle.cpu, bare_seconds(arguments.corpus, arguments.tokenizer)
    megabytes, same = arguments.corpus.stat().st_size / 1e6, one["tokens"] == two["tokens"]
    print(f"tokenizers {tokenizers.__version__}, {megabytes:,.0f} MB, {one['tokenizer']['tokens']:,} tokens")
    print(f"whole run, 2 workers: {whole}\ntokenize alone, 1 worker: {busy}\nnothing to do: {idle}")
    print(
        f"MB per CPU second: stage {megabytes / stage:.1f}, bare {megabytes / bare:.1f}; {bare / stage:.0%}"
    )
    print(f"2 workers give the bytes of 1: {same}")
    holds = same and bare / stage >= 0.7
    print("70% of bare, and the same bytes:", "holds" if holds else "DOES NOT HOLD")
    sys.exit(not holds)
