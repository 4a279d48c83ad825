"""Token files as Megatron and fairseq read them: a `.bin` of ids back to back, and an `.idx`.

An `.idx` is a header, each sequence's length, and each one's byte offset. Megatron's also has the number of
documents in its header, and ends with each document's first sequence.

A `.mask` is Shardwise's own: one byte for each id of the `.bin`, which is 1 where the loss applies, else 0.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import numpy as np

from .. import storage
from .offsets import read_joined

Flavour = Literal["megatron", "fairseq"]

LENGTH = np.dtype("<i4")
POINTER = np.dtype("<i8")
MASK = np.dtype("u1")

_MAGIC = b"MMIDIDX\0\0"
_CODES = {"uint16": 8, "int32": 4, "uint32": 9}
_MEGATRON_HEADER = 34
_AT_ONCE = 1 << 18


def id_type(vocab_size: int, flavour: Flavour = "megatron") -> str:
    """The name of the type in which ids are stored. `vocab_size` is the highest id plus one."""
    if vocab_size <= 1 << 16:
        return "uint16"
    return "int32" if flavour == "megatron" else "uint32"  # Megatron has no uint32.


def stored(name: str) -> np.dtype:
    return np.dtype(name).newbyteorder("<")


def write_index(
    sink: Any, dtype: str, count: int, lengths: Callable[[], Iterable[np.ndarray]], flavour: Flavour
) -> None:
    """Write an `.idx` in which each sequence is a document. `lengths` yields blocks, and is called twice."""
    sink.write(_MAGIC + struct.pack("<QBQ", 1, _CODES[dtype], count))
    if flavour == "megatron":
        sink.write(struct.pack("<Q", count + 1))
    for block in lengths():
        sink.write(block.astype(LENGTH))
    position = 0
    for block in lengths():
        sizes = block.astype(POINTER) * stored(dtype).itemsize
        sink.write((position + np.cumsum(sizes) - sizes).astype(POINTER))
        position += int(sizes.sum())
    if flavour == "megatron":
        for start in range(0, count + 1, _AT_ONCE):
            sink.write(np.arange(start, min(start + _AT_ONCE, count + 1), dtype=POINTER))


def read_lengths(uri: str, count: int, start: int = _MEGATRON_HEADER) -> Iterator[np.ndarray]:
    """Read `count` lengths in blocks, from byte `start` on. The default fits a Megatron `.idx`."""
    stop, step = start + count * LENGTH.itemsize, _AT_ONCE * LENGTH.itemsize
    for at in range(start, stop, step):
        yield np.frombuffer(storage.read_ranges(uri, [at], [min(at + step, stop)])[0], LENGTH)


def read_length_range(uri: str, first: int, count: int) -> np.ndarray:
    """From a Megatron `.idx`: the lengths of `count` sequences, from sequence `first` on."""
    return np.concatenate(list(read_lengths(uri, count, _MEGATRON_HEADER + first * LENGTH.itemsize)))


def read_places(uri: str, count: int, bin_size: int, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From a Megatron `.idx`: where these sequences (ascending, distinct) start and stop in the `.bin`."""
    wanted = np.union1d(numbers, numbers + 1)
    places = _MEGATRON_HEADER + count * LENGTH.itemsize + wanted * POINTER.itemsize
    pointers = np.frombuffer(read_joined(uri, places, places + POINTER.itemsize), POINTER)
    at = np.searchsorted(wanted, numbers)
    # The last sequence has no next offset (the table of documents follows), so it ends with the file.
    return pointers[at], np.where(numbers + 1 == count, bin_size, pointers[at + 1])
