"""MinHash on a GPU in GB/s of text, beside the CPU kernel and plain copies. Fails if a signature differs."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from minhash_kernel import batches

from shardwise.tasks.kernels.dedup import minhash
from shardwise.tasks.kernels.dedup.minhash_cuda import Signer


def packed(path: str, field: str, size: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    def pack() -> tuple[np.ndarray, np.ndarray]:
        return np.frombuffer(b"".join(held), np.uint8), np.cumsum([0, *map(len, held)])

    held, total = [], 0
    for text in (text for batch in batches(path, field) for text in batch):
        held.append(text)
        if (total := total + len(text)) >= size:
            yield pack()
            held, total = [], 0
    if held:
        yield pack()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a JSONL file, plain or compressed")
    parser.add_argument("--text-field", default="text")
    parser.add_argument("--batch-mb", type=float, default=64, help="the scan's batches are about 2")
    parser.add_argument("--repeats", type=int, default=3, help="the best of these counts")
    arguments = parser.parse_args()
    try:
        import cupy
    except ImportError:
        parser.error("needs CuPy and a GPU")
    if not cupy.is_available():
        parser.error("needs a GPU")

    signer, seconds = Signer(), Counter[str]()
    minhash.warm()

    def timed(name: str, function: Callable[..., Any], *inputs: Any) -> Any:
        times = []
        for _ in range(arguments.repeats):
            cupy.cuda.runtime.deviceSynchronize()
            started = time.perf_counter()
            result = function(*inputs)
            cupy.cuda.runtime.deviceSynchronize()
            times.append(time.perf_counter() - started)
        seconds[name] += min(times)
        return result

    size = left = differing = 0
    for data, offsets in packed(arguments.corpus, arguments.text_field, arguments.batch_mb * 1e6):
        left += int(np.diff(offsets)[signer.attempt(data, offsets)[1]].sum())  # This also warms up.
        expected = timed("CPU kernel, one core", minhash.sign, data, offsets)
        signatures = timed("GPU, from host to host", signer.sign, data, offsets)
        on_device = timed("copy to the device", cupy.asarray, data)
        timed("GPU kernels alone", signer.launch, on_device, offsets)
        timed("copy on the device", on_device.copy)
        size += len(data)
        differing += int((signatures != expected).any(axis=1).sum())
    if not size:
        parser.error(f"{arguments.corpus} holds no text")

    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{name}: {size / 1e6:,.1f} MB, of which {left / size:.2%} were left to the CPU kernel")
    for what, taken in seconds.items():
        print(f"{what:24}{size / 1e9 / taken:10.2f} GB/s")
    print(f"{differing:,} signatures differ from the CPU's")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
