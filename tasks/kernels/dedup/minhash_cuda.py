"""Launches minhash.cu through CuPy. The signatures are those of `minhash.sign`, so caches are shared.

The device decodes, normalises, folds, splits and hashes. It leaves two kinds of text to the CPU: malformed
ones, and those whose characters may compose or be reordered, which needs Unicode's sequential algorithm.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..text import characters
from ..text.words import BASE, Bytes, Offsets, checked
from . import minhash
from .minhash import HASHES

SOURCE = Path(__file__).with_name("minhash.cu")
SEGMENT = 32  # bytes for a thread: one sector of the device's cache
TILE = 1024  # words for a block

_CONSTANTS = {
    "SEGMENT": SEGMENT,
    "TILE": TILE,
    "BASE": f"{BASE}ull",
    **{name: getattr(minhash, name) for name in ("HASHES", "SHINGLE_WORDS", "MIN_WORDS")},
    **{
        name: getattr(characters, name)
        for name in ("CODE_POINTS", "GAP", "LETTER", "ALONE", "SEVERAL", "END", "KIND_BITS", "CLASS_BITS")
    },
    "TAKES": characters.TAKES,
    "JOINS": characters.JOINS,
}
OPTIONS = ("-std=c++17", *(f"-D{name}={value}" for name, value in _CONSTANTS.items()))

# Memory: the most that the device needs for each byte (which can become two words) and for each text.
_PER_BYTE = 18
_PER_TEXT = 6 * HASHES + 64
# The driver does not report a memory pool's unused memory as free, so assume that there is at least this.
_LEAST_ROOM = 32 << 20


class Signer:
    """The compiled kernels and 18 MB of tables, on the current device."""

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self._module = cupy.RawModule(code=SOURCE.read_text(), options=OPTIONS)
        self._tables = {
            symbols: [*map(cupy.asarray, characters.tables(symbols))] for symbols in (False, True)
        }
        self._weights, self._multipliers = map(cupy.asarray, (minhash.WEIGHTS, minhash.MULTIPLIERS))

    def sign(self, data: Bytes, offsets: Offsets, symbols: bool = False) -> NDArray[np.uint16]:
        """As `minhash.sign`, in batches that take at most half of the free device memory."""
        signatures, needs_cpu = self.attempt(data, offsets, symbols)
        if len(left := np.flatnonzero(needs_cpu)):
            texts = [data[offsets[text] : offsets[text + 1]] for text in left]
            signatures[left] = minhash.sign(np.concatenate(texts), np.cumsum([0, *map(len, texts)]), symbols)
        return signatures

    def attempt(
        self, data: Bytes, offsets: Offsets, symbols: bool = False
    ) -> tuple[NDArray[np.uint16], NDArray[np.bool_]]:
        """The device's signatures, and a mask of the texts left to the CPU, such as those too large."""
        data, offsets = checked(data, offsets)
        count = len(offsets) - 1
        signatures, needs_cpu = np.zeros((count, HASHES), np.uint16), np.ones(count, bool)
        room = max(self._cupy.cuda.runtime.memGetInfo()[0] // 2, _LEAST_ROOM)
        needed = offsets * _PER_BYTE + np.arange(count + 1) * _PER_TEXT
        start = 0
        while start < count:
            stop = int(needed.searchsorted(needed[start] + room, "right")) - 1
            if stop > start:
                texts = self._cupy.asarray(data[offsets[start] : offsets[stop]])
                signatures[start:stop], needs_cpu[start:stop] = map(
                    self._cupy.asnumpy,
                    self.launch(texts, offsets[start : stop + 1] - offsets[start], symbols),
                )
            start = max(stop, start + 1)
        return signatures, needs_cpu

    def launch(self, data: Any, offsets: Offsets, symbols: bool = False) -> tuple[Any, Any]:
        """Runs the kernels on bytes that are on the device, and leaves the results there."""
        cupy, count = self._cupy, len(offsets) - 1
        folds, expansions, contexts = self._tables[symbols]
        firsts = np.append(0, np.cumsum(-(-np.diff(offsets) // SEGMENT)))
        segments, first_segments = int(firsts[-1]), cupy.asarray(firsts)
        texts = data, cupy.asarray(offsets), first_segments, np.int64(count), folds, expansions

        counts, needs_cpu = cupy.zeros(segments + 1, np.int64), cupy.zeros(count, np.uint32)
        self._run("count_words", -(-segments // HASHES), *texts, contexts, counts, needs_cpu)
        words_before = cupy.cumsum(counts)
        hashes = cupy.empty(int(words_before[-1]), np.uint64)
        self._run("hash_words", -(-segments // HASHES), *texts, words_before, hashes)

        first_words = words_before[first_segments]
        lowest = cupy.full((count, HASHES), 0xFFFFFFFF, np.uint32)
        words = hashes, first_words, np.int64(count)
        self._run("lower_lanes", -(-len(hashes) // TILE), *words, self._weights, self._multipliers, lowest)
        signatures = cupy.empty((count, HASHES), np.uint16)
        self._run("store_lanes", count, lowest, first_words, signatures)
        return signatures, needs_cpu

    def _run(self, kernel: str, blocks: int, *arguments: Any) -> None:
        if blocks:
            self._module.get_function(kernel)((blocks,), (HASHES,), arguments)


signer = cache(Signer)  # A worker compiles the kernels only once.
