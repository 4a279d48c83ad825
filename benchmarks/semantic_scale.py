"""`semantic` on made-up vectors of any number: one huge cluster, a crowd of near-copies, or planted pairs."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from semantic_files import twins_in, write_parquet
from semantic_vectors import brute_force, near, scattered
from usage import run_shardwise

from shardwise.infra.sizes import parse_size

THRESHOLD = 0.95
WIDTH = 384
BLOCK = 10_000
PLANTED = 1_000  # The planted pairs in each block.
LEAST_RECALL = 0.995


def one_cluster(count: int) -> np.ndarray:
    """A quarter are copies, or copies of copies, at cosines on both sides of the threshold."""
    rng = np.random.default_rng(0)
    vectors = scattered(rng, count - 2 * (count // 8), WIDTH)
    for _ in range(2):
        originals = vectors[rng.integers(len(vectors), size=count // 8)]
        # Brute force and the step may round differently, so no planted pair lies at the very threshold.
        cosines = rng.uniform(0.92, 0.999, len(originals))
        cosines[abs(cosines - THRESHOLD) < 1e-5] += 2e-5
        vectors = np.concatenate([vectors, near(rng, originals, cosines)])
    return rng.permutation(vectors)


def near_copies(count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return near(rng, np.repeat(scattered(rng, 1, WIDTH), count, axis=0), 0.99)


def planted(count: int, twins: dict[int, int]) -> Iterator[np.ndarray]:
    """Blocks that each end in copies of records from this or any earlier block. Fills in `twins`.

    The cosines are even from 0.951 to 0.999. As many decoys, from 0.90 to 0.949, must be kept.
    """
    rng = np.random.default_rng(0)
    spare, places = np.zeros((0, WIDTH), np.float32), np.zeros(0, np.int64)
    for first in range(0, count, BLOCK):
        block = scattered(rng, size := min(BLOCK, count - first), WIDTH)
        pairs = size * PLANTED // BLOCK
        # Each original is used once, and a few are held back so that pairs reach across the whole input.
        offered = 2 * pairs + pairs // 10
        spare = np.concatenate([spare, block[:offered]])
        places = np.append(places, first + np.arange(offered))
        used = rng.choice(len(spare), 2 * pairs, replace=False)
        cosines = np.append(rng.uniform(0.90, 0.949, pairs), rng.uniform(0.951, 0.999, pairs))
        block[size - 2 * pairs :] = near(rng, spare[used], cosines)
        twins.update(
            zip(range(first + size - pairs, first + size), places[used[pairs:]].tolist(), strict=True)
        )
        spare, places = np.delete(spare, used, axis=0), np.delete(places, used)
        yield block


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["one-cluster", "near-copies", "planted"])
    parser.add_argument("--vectors", type=int, default=127_000)
    parser.add_argument("--memory", default="3GB")
    parser.add_argument("--clusters", type=int, help="default: 1, or for planted pairs the step's own choice")
    parser.add_argument("--folder", help="where the files go; they take up to 8 KB a vector")
    arguments = parser.parse_args()
    count, expected = arguments.vectors, dict[int, int]()
    if arguments.case == "planted":
        # Half precision halves the input and the output, and moves no cosine by more than 0.0003.
        blocks = (block.astype(np.float16) for block in planted(count, expected))
    else:
        vectors = one_cluster(count) if arguments.case == "one-cluster" else near_copies(count)
        blocks = (vectors[first : first + BLOCK] for first in range(0, count, BLOCK))
    flags = ["--steps", "semantic", "--set", "semantic.embedding_field=vector", "--memory", arguments.memory]
    if clusters := arguments.clusters or (None if arguments.case == "planted" else 1):
        flags += ["--set", f"semantic.clusters={clusters}"]

    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        source, out = write_parquet(Path(folder, "vectors.parquet"), blocks), Path(folder, "out")
        usage, manifest = run_shardwise(source, out, *flags)
        twins = twins_in(out)
    kept, deaths = manifest["counts"]["kept"], manifest["run"]["worker_deaths"]
    print(f"{arguments.case}: {count:,} vectors, {kept:,} kept, {deaths} deaths; {usage}", flush=True)

    holds = usage.peak <= parse_size(arguments.memory)
    if arguments.case == "planted":
        found = sum(expected.get(record) == twin for record, twin in twins.items())
        print(f"found {found:,} of {len(expected):,} pairs ({found / len(expected):.3%}), ", end="")
        print(f"and {len(twins) - found:,} others")
        holds &= found == len(twins) >= LEAST_RECALL * len(expected)
    else:
        differing = {record for record, _ in twins.items() ^ brute_force(vectors, THRESHOLD).items()}
        print(f"{len(differing):,} records differ from brute force in their fate or twin")
        holds &= not differing and (arguments.case == "one-cluster" or kept == 1)
    print("holds" if holds else "DOES NOT HOLD")


if __name__ == "__main__":
    main()
