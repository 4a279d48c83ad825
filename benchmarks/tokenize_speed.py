"""The tokenize stage against bare `encode_batch`, per CPU second, and two workers' bytes against one's.

The stage is timed twice: its tasks alone, carried out in this process; and all processes of a run that only
tokenizes, less a run with nothing to do. The second includes Prefect and Dask, so it needs a large corpus.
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


def task_seconds(corpus: Path, out: Path, name: str) -> float:
    """Reading, parsing, encoding, writing and joining, and building the tokenizer."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from inline import InlinePool, curate

    class TimedPool(InlinePool):
        seconds = 0.0

        def wait(self):
            started, (ending,) = time.process_time(), super().wait()
            if ending.attempt.name.startswith(("tokenize", "join")):
                self.seconds += time.process_time() - started
            return [ending]

    shutil.rmtree(out / "tokens")
    curate(corpus, out, pool := TimedPool(), steps={"tokenize": {"tokenizer": name}}, workers=1)
    return pool.seconds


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
        tasks = task_seconds(arguments.corpus, out, arguments.tokenizer)
    bare, megabytes = (
        bare_seconds(arguments.corpus, arguments.tokenizer),
        arguments.corpus.stat().st_size / 1e6,
    )
    print(f"tokenizers {tokenizers.__version__}, {megabytes:,.0f} MB, {one['tokenizer']['tokens']:,} tokens")
    print(f"whole run, 2 workers: {whole}\ntokenize alone, 1 worker: {busy}\nnothing to do: {idle}")
    print(f"bare: {megabytes / bare:.1f} MB per CPU second")
    verdicts = {"2 workers give the bytes of 1": one["tokens"] == two["tokens"]}
    for what, seconds in {"the stage's tasks": tasks, "all processes": busy.cpu - idle.cpu}.items():
        print(f"{what}: {megabytes / seconds:.1f} MB per CPU second, {bare / seconds:.0%} of bare")
        verdicts[f"80% of bare, for {what}"] = bare / seconds >= 0.8
    for target, holds in verdicts.items():
        print(f"{target}:", "holds" if holds else "DOES NOT HOLD")
    sys.exit(not all(verdicts.values()))
