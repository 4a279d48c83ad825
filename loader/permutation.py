"""A shuffle that is computed, not stored: a Feistel network, repeated on values that fall out of range."""

import hashlib

import numpy as np

_ROUNDS = 8
_FEWEST_BITS = 4  # with fewer, most orders of a tiny data set could never occur


def _mix(values: np.ndarray) -> np.ndarray:
    """Scramble the bits of each value, with the finalizer of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def keys(*seeds: int | str) -> np.ndarray:
    """Pseudo-random numbers that depend only on `seeds`, and are the same in every process."""
    return np.frombuffer(hashlib.shake_128(ascii(seeds).encode()).digest(8 * _ROUNDS), "<u8")


def permute(positions: np.ndarray, size: int, *seeds: int | str) -> np.ndarray:
    """The values at these positions in a shuffle of `range(size)`. Memory: a few times `positions`."""
    bits, round_keys = max(_FEWEST_BITS, (size - 1).bit_length()), keys(size, *seeds)
    low_bits = bits // 2
    low_mask, high_mask = (1 << low_bits) - 1, (1 << bits - low_bits) - 1
    values, pending = positions.astype(np.uint64), np.arange(len(positions))
    while len(pending):
        high, low = values[pending] >> low_bits, values[pending] & low_mask
        for first, second in round_keys.reshape(-1, 2):
            high ^= _mix(low + first) & high_mask
            low ^= _mix(high + second) & low_mask
        values[pending] = high << low_bits | low
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)
