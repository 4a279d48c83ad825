"""`exact,fuzzy` on a JSONL corpus with a `text` field, judged by exact Jaccard similarity."""

import argparse
import json
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from jaccard import false_removals, missed, similar_pairs
from usage import run_shardwise

# For each threshold: the similarity under which a removal is false, and that at which a pair must be found.
MARGINS = {0.8: (0.7, 0.9), 0.5: (0.4, 0.66)}


def read_texts(corpus: Path) -> list[str]:
    with corpus.open("rb") as lines:
        return [json.loads(line)["text"] for line in lines]


def kept_lines(out: Path) -> set[int]:
    """The numbers of the lines that the output kept, counted from 0."""
    places = out.glob("index/*.places.parquet")
    return {record - 1 for file in places for record in pq.read_table(file)["record"].to_pylist()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus
    texts = read_texts(corpus)
    pairs = list(similar_pairs(texts, min(low for low, _ in MARGINS.values())))
    with tempfile.TemporaryDirectory() as name:
        for threshold, (low, high) in MARGINS.items():
            run_shardwise(corpus, Path(name), "--set", f"fuzzy.threshold={threshold}")
            kept = kept_lines(Path(name))
            close = [(a, b) for a, b, score in pairs if score >= high]
            left = sum(a in kept and b in kept for a, b in close)
            print(
                f"threshold {threshold}: {len(texts) - len(kept):,} of {len(texts):,} removed, "
                f"{false_removals(pairs, kept, len(texts), low)} with no kept record at {low}; "
                f"{left} of {len(close):,} pairs at {high} left, in {missed(pairs, kept, high)} records"
            )
