"""How often a validation prompt has a near copy in train, by brute force, after planting near copies."""

import argparse
import itertools
import json
import random
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from usage import run_shardwise

from shardwise.loader import Records

SHINGLE_WORDS = 5
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # In kana and Han, each character counts as a word.
_WORD = rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+"
MEASURES = {"words": re.compile(_WORD), "words and symbols": re.compile(rf"{_WORD}|\S")}


def prompt_of(record: dict[str, Any]) -> str:
    turns = (turn for turn in record["messages"] if turn["role"] not in ("system", "assistant"))
    return "\n".join(turn["content"] for turn in turns if isinstance(turn["content"], str))


def shingles(text: str, word: re.Pattern[str]) -> frozenset[tuple[str, ...]]:
    words = word.findall(text.lower())
    return frozenset(
        tuple(words[n : n + SHINGLE_WORDS]) for n in range(max(1, len(words) - SHINGLE_WORDS + 1))
    )


def with_copies(records: Records, rng: random.Random) -> Iterator[dict[str, Any]]:
    """Each prompt, and for half of them a chain of one to three copies that each add a word."""
    for record in records:
        words = prompt_of(record).split(" ")
        for _ in range(rng.choice([1, 1, 1, 2, 3, 4])):
            answer = {"role": "assistant", "content": str(rng.random())}
            yield {"messages": [{"role": "user", "content": " ".join(words)}, answer]}
            words.insert(
                rng.choice([0, len(words), rng.randrange(len(words) + 1)]), f"w{rng.randrange(10**6)}"
            )


def best_similarities(held_out: list[str], train: list[str], word: re.Pattern[str]) -> Iterator[float]:
    """For each held-out prompt, its greatest exact Jaccard similarity to any prompt of train."""
    sizes, holders = np.zeros(len(train)), defaultdict(list)
    for n, prompt in enumerate(train):
        sizes[n] = len(found := shingles(prompt, word))
        for shingle in found:
            holders[shingle].append(n)
    for own in (shingles(prompt, word) for prompt in held_out):
        sharing = np.fromiter(itertools.chain(*(holders.get(shingle, ()) for shingle in own)), np.int64)
        shared = np.bincount(sharing, minlength=len(train))
        yield (shared / (len(own) + sizes - shared)).max(initial=0)


def report(name: str, held_out: list[str], train: list[str]) -> None:
    for measure, word in MEASURES.items():
        best = list(best_similarities(held_out, train, word))
        leaks = " and ".join(f"{sum(value >= least for value in best):,} at {least}" for least in (0.9, 0.8))
        print(f"{name}, by {measure}: of {len(held_out):,} beside {len(train):,} in train, {leaks}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chats", type=Path, help="a file or a folder of chats and instructions")
    given, rng = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run_shardwise(given.chats, folder / "chats", "--steps", "messages")
        planted = list(with_copies(Records(folder / "chats"), rng))
        rng.shuffle(planted)
        (folder / "planted.jsonl").write_text("".join(json.dumps(record) + "\n" for record in planted))
        flags = "--steps", "split", "--set", "split.validation=0.1"
        run_shardwise(folder / "planted.jsonl", folder / "out", *flags)
        report("split", *(list(map(prompt_of, Records(folder / "out", s))) for s in ("validation", "train")))
    prompts, tenth = list(map(prompt_of, planted)), len(planted) // 10
    report("a random tenth", prompts[:tenth], prompts[tenth:])
