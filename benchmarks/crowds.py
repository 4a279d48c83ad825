"""Huge buckets: near-copies of one page, and pages of one template, beside as many distinct pages."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from usage import run_shardwise

WORDS = 400
# How many words of the common page each kind replaces. 99 leave two pages at a similarity of 0.6.
OWN_WORDS = {"distinct": WORDS, "near-copies": 2, "template": 99}


def pages(kind: str, count: int) -> Iterator[str]:
    rng = np.random.default_rng(0)
    vocabulary = np.array([f"w{n:x}" for n in range(100_000)], object)
    common = rng.choice(vocabulary, WORDS)[: WORDS - OWN_WORDS[kind]].tolist()
    for _ in range(count):
        yield " ".join(common + rng.choice(vocabulary, OWN_WORDS[kind]).tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=200_000)
    parser.add_argument("--memory", default="2GB")
    arguments = parser.parse_args()
    for kind in OWN_WORDS:
        with tempfile.TemporaryDirectory() as folder:
            with (corpus := Path(folder, "pages.jsonl")).open("w") as file:
                file.writelines(json.dumps({"text": page}) + "\n" for page in pages(kind, arguments.pages))
            usage, manifest = run_shardwise(corpus, Path(folder, "out"), "--memory", arguments.memory)
        print(f"{kind}: {manifest['counts']['kept']:,} kept; {usage}", flush=True)
