"""Speed of the tiled similarity kernel beside a bare `torch.mm` of the same shape and precision."""

import argparse
import dataclasses
import time
from collections.abc import Callable

import numpy as np
import torch
from semantic_vectors import near, scattered

from shardwise.tasks.kernels.vectors.tiles import Tiling, earliest_similar

TARGET = 0.7


def seconds(work: Callable[[], object], device: str) -> float:
    clock = time.process_time if device == "cpu" else time.perf_counter
    started = clock()
    work()
    if device != "cpu":
        torch.cuda.synchronize()
    return clock() - started


def compare(queries: np.ndarray, keys: np.ndarray, tiling: Tiling, repeats: int) -> bool:
    """The kernel's time includes copying to the device, rounding, the recheck and fetching the pairs."""
    a, b = (tiling.load(vectors).to(tiling.precision) for vectors in (queries, keys))
    product = a.new_empty((len(a), len(b)))
    before, wanted = np.full(len(queries), len(keys)), np.full(len(queries), 16)
    rivals = (
        lambda: torch.mm(a, b.T, out=product),
        lambda: earliest_similar(queries, keys, before, wanted, 0.95, tiling),
    )
    # They take turns, so that other load on the machine slows both alike.
    bare, tiled = np.min([[seconds(work, tiling.device) for work in rivals] for _ in range(repeats)], axis=0)
    work = 2 * queries.size * len(keys) / 1e9
    print(
        f"{tiling.precision}, tiles of {tiling.rows} x {tiling.columns}: {work / tiled:,.0f} GFLOP/s, "
        f"torch.mm {work / bare:,.0f}; {bare / tiled:.0%}",
        flush=True,
    )
    return bare / tiled >= TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--vectors", type=int, help="on each side; default: 16,384, or 65,536 on a GPU")
    parser.add_argument("--width", type=int, default=384)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    torch.set_num_threads(1)  # as in a worker

    count = arguments.vectors or (1 << 14 if arguments.device == "cpu" else 1 << 16)
    rng = np.random.default_rng(0)
    queries, keys = scattered(rng, count, arguments.width), scattered(rng, count, arguments.width)
    copies = rng.choice(count, count // 10, replace=False)
    queries[copies] = near(rng, keys[rng.integers(count, size=len(copies))], 0.97)
    print(f"{count:,} x {count:,} vectors of {arguments.width} on {arguments.device}; a tenth have a twin")
    chosen = Tiling.of(arguments.device)
    precisions = dict.fromkeys([chosen.precision, torch.float32])
    tilings = [dataclasses.replace(chosen, precision=precision) for precision in precisions]
    results = [compare(queries, keys, tiling, arguments.repeats) for tiling in tilings]
    print("holds" if all(results) else "DOES NOT HOLD")


if __name__ == "__main__":
    main()
