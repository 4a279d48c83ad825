"""`semantic` on real texts: the twins that it misses, and how its cosines agree with people's scores."""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
from semantic_files import twins_in, write_parquet
from usage import run_shardwise

from shardwise.tasks.records.texts import Text, find_fields
from shardwise.tasks.steps.semantic.encoder import encoder_of
from shardwise.tasks.steps.semantic.model import find_model
from shardwise.tasks.steps.semantic.step import Semantic

MOST_MISSED = 0.01
EQUIVALENT = 4  # on the scale of SemEval STS: "mostly equivalent, but some unimportant details differ"
STEP = Semantic()


def read(path: Path) -> list[dict[str, Any]]:
    with fsspec.open(str(path), "rb", compression="infer") as file:
        content = file.read()
    return json.loads(content) if content.startswith(b"[") else list(map(json.loads, content.splitlines()))


def embed(path: Path, texts: Sequence[str], cache: Path) -> np.ndarray:
    if not (file := cache / f"{path.name.partition('.')[0]}.npy").exists():
        encoder = encoder_of(find_model(STEP.model), "cpu")
        started = time.process_time()
        np.save(file, encoder.encode(texts, STEP.windows, 1, lambda size: None))
        seconds, size = time.process_time() - started, len("".join(texts).encode())
        print(f"{path.name}: {len(texts) / seconds:,.0f} texts and {size / seconds:,.0f} bytes a CPU second")
    return np.load(file)


def show_thresholds(cosines: np.ndarray, scores: np.ndarray) -> None:
    same = scores >= EQUIVALENT
    print(f"{len(scores):,} scored pairs, {same.sum():,} of them {EQUIVALENT} or more")
    print("threshold | pairs | precision | recall | scored under 3")
    for threshold in (0.99, 0.97, 0.95, 0.92, 0.90, 0.85, 0.80):
        over = cosines >= threshold
        shares = same[over].mean(), over[same].mean(), (scores[over] < 3).mean()
        print(f"{threshold:.2f} | {over.sum():,} | " + " | ".join(f"{share:.1%}" for share in shares))


def with_earlier_twin(kept: np.ndarray, threshold: float) -> int:
    blocks = ((first, kept[first : first + 1024]) for first in range(0, len(kept), 1024))
    return sum(
        int(np.tril(block @ kept[: first + len(block)].T >= threshold, first - 1).any(axis=1).sum())
        for first, block in blocks
    )


def show_recall(vectors: np.ndarray) -> bool:
    root, holds = math.sqrt(len(vectors)), True
    searches = {
        "default": {},
        "clustered as a large input would be": {"clusters": round(4 * root)},
        "the same clusters, one for each record": {"clusters": round(4 * root), "overlap": 1},
        "a quarter of the clusters, one for each record": {"clusters": round(root), "overlap": 1},
    }
    print(f"{len(vectors):,} distinct texts\nthreshold | search | removed | kept with an earlier kept twin")
    with tempfile.TemporaryDirectory() as folder:
        source, out = write_parquet(Path(folder, "vectors.parquet"), [vectors]), Path(folder, "out")
        for threshold in (0.95, 0.90):
            for name, options in searches.items():
                settings = {"embedding_field": "vector", "threshold": threshold, **options}
                flags = [f"--set=semantic.{option}={value}" for option, value in settings.items()]
                run_shardwise(source, out, "--steps", "semantic", *flags)
                removed = list(twins_in(out))
                missed = with_earlier_twin(np.delete(vectors, removed, axis=0), threshold)
                print(
                    f"{threshold:.2f} | {name} | {len(removed):,} | {missed:,} ({missed / len(removed):.2%})"
                )
                holds &= "overlap" in options or missed <= MOST_MISSED * len(removed)
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="JSON Lines with `text`, `text2` and a `score` from 0 to 5")
    parser.add_argument("others", type=Path, nargs="*", help="further texts, as JSON or JSON Lines")
    parser.add_argument("--cache", type=Path, required=True, help="a folder that keeps the embeddings")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)

    pairs = read(arguments.pairs)
    texts = [pair[side] for pair in pairs for side in ("text", "text2")]
    vectors = embed(arguments.pairs, texts, arguments.cache)
    show_thresholds((vectors[::2] * vectors[1::2]).sum(axis=1), np.array([pair["score"] for pair in pairs]))
    for path in arguments.others:
        records = read(path)
        fields = find_fields(str(path), records[:1000], [])
        more = [text.body if isinstance(text, Text) else "" for text in map(fields.extract, records)]
        texts += more
        vectors = np.concatenate([vectors, embed(path, more, arguments.cache)])
    # Identical texts always share their clusters, and would flatter any search.
    firsts = np.sort(np.unique(np.array(texts, object), return_index=True)[1])
    distinct = vectors[firsts]
    print("holds" if show_recall(distinct[distinct.any(axis=1)]) else "DOES NOT HOLD")


if __name__ == "__main__":
    main()
