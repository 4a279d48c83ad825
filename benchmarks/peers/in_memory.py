"""What a user writes around a MinHash library: shingles in Python, and keep-first on its own index."""

import sys
from collections.abc import Iterator
from typing import Any

import orjson


def shingle_lists() -> Iterator[list[str]]:
    with open(sys.argv[1], "rb") as lines:
        for line in lines:
            words = orjson.loads(line)["text"].lower().split()
            yield list(map(" ".join, zip(*(words[n:] for n in range(5)), strict=False))) or [" ".join(words)]


def print_kept(signatures: Iterator[Any], index: Any) -> None:
    for number, signature in enumerate(signatures):
        if not index.query(signature):
            index.insert(number, signature)
            print(number)
