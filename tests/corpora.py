"""Making small inputs, and reading outputs back."""

import json
import random
from pathlib import Path

import pyarrow.parquet as pq

SHARED = Path(__file__).parents[2] / "shared"


def words(seed, count=100):
    rng = random.Random(seed)
    return [f"w{rng.randrange(10**6)}" for _ in range(count)]


def article(seed, count=100):
    return " ".join(words(seed, count))


def mixed_texts(count, seed=0):
    """Distinct texts among exact copies and edited ones, some of which are copies of copies."""
    rng, texts = random.Random(seed), []
    for n in range(count):
        roll = rng.random()
        if not texts or roll < 0.6:
            texts.append(article(f"{seed}-{n}", rng.choice([3, 40, 120])))
        elif roll < 0.75:
            texts.append(rng.choice(texts))
        else:
            edited = rng.choice(texts).split()
            edited[rng.randrange(len(edited))] = f"edit{n}"
            texts.append(" ".join(edited))
    return texts


def write_jsonl(path, texts, prefix="r"):
    """`texts` may hold whole records too."""
    records = (
        text if isinstance(text, dict) else {"id": f"{prefix}{n}", "text": text}
        for n, text in enumerate(texts)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode())
    return path


def data_bytes(out):
    return b"".join(file.read_bytes() for file in sorted(out.glob("data/*")))


def kept(out):
    return [json.loads(line) for line in data_bytes(out).splitlines()]


def kept_ids(out):
    return [record["id"] for record in kept(out)]


def removed(out):
    return [row for file in sorted(out.glob("removed/*")) for row in pq.read_table(file).to_pylist()]


def rejected(out):
    return [
        json.loads(line) for file in sorted(out.glob("rejected/*")) for line in file.read_bytes().splitlines()
    ]


def result(out):
    """All that must not depend on how a run went."""
    return data_bytes(out), removed(out), rejected(out)
