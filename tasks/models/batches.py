"""Batches for a transformer, sized in tokens. Only workers import this."""

from collections.abc import Iterator, Sequence

from ..kernels.vectors.tiles import free_memory

# For checking a GPU. Their lengths differ, so that padding and the attention mask are used too.
PROBE_TEXTS = [
    "The tide came in.",
    "Write to the harbour master about the 3 boats that left before dawn. " * 12,
]
GPU_BATCH_TOKENS = 1 << 17
_CPU_BATCH_TOKENS = 2048
# The memory that a transformer takes for each token and each dimension of its output.
_BYTES_PER_ACTIVATION = 256


def batch_tokens(device: str, width: int) -> int:
    """The tokens of a full batch, padding included, for a model with this many dimensions."""
    if device == "cpu":
        return _CPU_BATCH_TOKENS
    affordable = free_memory(device) // (2 * _BYTES_PER_ACTIVATION * width)
    return min(max(affordable, _CPU_BATCH_TOKENS), GPU_BATCH_TOKENS)


def padded_batches(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """The positions of each batch's texts. Similar lengths go together, since they need little padding.

    The longest come first, so that a batch which is too large fails before much work is done.
    """
    left = sorted(range(len(lengths)), key=lengths.__getitem__)
    while left:
        count = max(1, tokens // lengths[left[-1]])
        yield left[-count:]
        del left[-count:]
