"""Requests and bytes on the S3 test server, for one corpus and for ten times its records.

Inputs, work folder and output are on S3, and the shard size is fixed. Duplicates are spread evenly, so that
every shard has twins in every earlier one.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from usage import SHARDWISE, measure

from shardwise.infra import storage

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import servers


def corpus(records: int, words: int) -> bytes:
    """A sixth of the records are copies of an earlier one, and another sixth are copies with a word added."""
    rng, texts, lines = random.Random(0), list[str](), []
    for n in range(records):
        if texts and rng.random() < 1 / 3:
            text = rng.choice(texts) + rng.choice(["", f" {n}"])
        else:
            texts.append(text := " ".join(f"w{rng.randrange(10**5)}" for _ in range(words)))
        lines.append(json.dumps({"id": f"r{n}", "text": text}) + "\n")
    return "".join(lines).encode()


def run(proxy: servers.Proxy, records: int, words: int, shard_size: str) -> tuple[int, int]:
    source, out = f"s3://tests/{records}/in.jsonl", f"s3://tests/{records}/out"
    storage.write_bytes(source, corpus(records, words))
    proxy.reset()
    flags = "--steps", "exact,fuzzy", "--memory", "2GB", "--shard-size", shard_size
    measure([SHARDWISE, "run", source, "-o", out, *flags], stdout=sys.stderr)
    requests, moved = len(proxy.requests), proxy.bytes_sent + proxy.bytes_received
    # A task that writes anything has a folder that is named after its stage.
    written = (re.search(r"/work/([a-z-]+)-(\w{16})/(?!payload)", path) for _, path in proxy.requests)
    shards = Counter(stage for stage, _ in {found.groups() for found in written if found})
    print(f"{records:,} records: {requests:,} requests, {moved / 1e6:,.0f} MB; shards: {dict(shards)}")
    return requests, moved


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=25_000, help="in the smaller run")
    parser.add_argument("--words", type=int, default=30, help="in each record")
    parser.add_argument("--shard-size", default="256KB")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, servers.s3(Path(folder)) as proxy:
        os.environ["XDG_STATE_HOME"] = folder  # The state of an output on S3 must not outlast the server.
        small, large = (run(proxy, n * given.records, given.words, given.shard_size) for n in (1, 10))
    ratios = [b / a for a, b in zip(small, large, strict=True)]
    print("ten times the records took {:.1f} times the requests and {:.1f} times the bytes".format(*ratios))
    sys.exit(max(ratios) > 12)
