"""Checksums of files, which are written as `ALGORITHM:HEX`."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import xxhash

PUBLISHED = "sha256"  # Users can check this with common tools.
SCRATCH = "xxh3"  # This is ten times as fast, and as good at finding a damaged file.

_ALGORITHMS: dict[str, Callable[[], Any]] = {PUBLISHED: hashlib.sha256, SCRATCH: xxhash.xxh3_128}


class Checksum:
    """Takes the content through `update`. As a string, it is the checksum so far."""

    def __init__(self, algorithm: str) -> None:
        self._algorithm, self._hash = algorithm, _ALGORITHMS[algorithm]()
        self.update = self._hash.update

    def __str__(self) -> str:
        return f"{self._algorithm}:{self._hash.hexdigest()}"


def of_blocks(blocks: Iterable[bytes], algorithm: str = PUBLISHED) -> str:
    checksum = Checksum(algorithm)
    for block in blocks:
        checksum.update(block)
    return str(checksum)


def matches(checksum: str, blocks: Iterable[bytes]) -> bool:
    algorithm = checksum.partition(":")[0]
    return algorithm in _ALGORITHMS and of_blocks(blocks, algorithm) == checksum
