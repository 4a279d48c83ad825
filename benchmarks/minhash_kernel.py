"""Speed of the MinHash kernel on a JSONL corpus, normalising and shingling included, reading left out."""

import argparse
import json
import time
from collections.abc import Iterator

import fsspec
import numpy as np

from shardwise.tasks.kernels.dedup import minhash

BATCH_BYTES = 8_000_000


def batches(path: str, field: str) -> Iterator[list[bytes]]:
    with fsspec.open(path, "rb", compression="infer") as file:
        while lines := file.readlines(BATCH_BYTES):
            yield [json.loads(line)[field].encode("utf-8", "surrogatepass") for line in lines if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a JSONL file, plain or compressed")
    parser.add_argument("--text-field", default="text")
    arguments = parser.parse_args()

    minhash.warm()
    texts, size, seconds = 0, 0, 0.0
    for batch in batches(arguments.corpus, arguments.text_field):
        data = np.frombuffer(b"".join(batch), np.uint8)
        offsets = np.cumsum([0, *map(len, batch)])
        started = time.process_time()
        minhash.sign(data, offsets)
        seconds += time.process_time() - started
        texts += len(batch)
        size += len(data)
    if not texts:
        parser.error(f"{arguments.corpus} holds no records")
    print(f"{texts:,} texts, {size / 1e6:,.1f} MB, {minhash.HASHES} hashes")
    print(f"{size / 1e6 / seconds:,.0f} MB per CPU second, {seconds / texts * 1e6:,.1f} microseconds a text")


if __name__ == "__main__":
    main()
