"""Batches that each come from one of many data sets, as a pure function of the step."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from .dataset import whole_number
from .denoising import Denoising
from .permutation import keys, permute
from .records import Records


# Not a named tuple, which PyTorch's DataLoader would take apart to convert every item.
@dataclass(frozen=True, eq=False)
class Batch:
    """The `items` at these `indices` of the data set that is named `source`."""

    source: str
    indices: np.ndarray
    items: list[Any]


class Mixture:
    """`mixture[step]` is this rank's `Batch`. Iterating gives one epoch; higher steps give later epochs.

    A data set is anything that supports `len` and indexing. A path is opened as `Records`.
    """

    def __init__(
        self,
        datasets: Mapping[str, Any],
        batch_size: int,
        weights: Mapping[str, float] | None = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._world_size = whole_number("world_size", world_size, 1)
        self._seed, self._rank = whole_number("seed", seed, 0), whole_number("rank", rank, 0)
        if rank >= world_size:
            raise ValueError(f"rank must be below world_size, which is {world_size}, not {rank}")
        if not datasets:
            raise ValueError("a Mixture needs at least one data set")
        shares = None if weights is None else _shares(weights, datasets)
        # Sorting by a seeded hash makes all ranks agree on the order, and lets the seed vary the schedule.
        names = [name for name in datasets if shares is None or shares[name]]
        self._names = sorted(names, key=lambda name: int(keys(self._seed, str(name))[0]))
        self._datasets = [_opened(datasets[name]) for name in self._names]
        self._sizes = [len(dataset) for dataset in self._datasets]
        needed = self._batch_size * self._world_size
        for name, size in zip(self._names, self._sizes, strict=True):
            if size < needed:
                raise ValueError(
                    f"data set {name!r} has {size:,} items, but one step takes {needed:,} "
                    "(batch_size times world_size). Lower batch_size, or leave the data set out."
                )
        self._steps = [size // needed for size in self._sizes]
        self._first_steps = np.cumsum([0, *self._steps])
        self._summed_weights: list[Fraction] | None = None  # Item n is the sum over the first n data sets.
        if shares:
            self._summed_weights = [Fraction(0), *itertools.accumulate(shares[name] for name in self._names)]

    def __len__(self) -> int:
        return int(self._first_steps[-1])

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, step: int) -> Batch:
        if step < 0:
            raise IndexError(f"steps count from 0 and have no end, so there is no step {step}")
        step = whole_number("step", step, 0)
        if self._summed_weights:
            n, batch_number = self._by_weight(step, self._summed_weights)
        else:
            n, batch_number = self._by_size(step)
        name, dataset = self._names[n], self._datasets[n]
        epoch, batch = divmod(batch_number, self._steps[n])
        first = (batch * self._world_size + self._rank) * self._batch_size
        positions = np.arange(first, first + self._batch_size)
        indices = permute(positions, self._sizes[n], self._seed, epoch, str(name))
        if isinstance(dataset, Denoising):
            dataset = dataset.at_epoch(dataset.epoch + epoch)
        if hasattr(dataset, "__getitems__"):
            return Batch(name, indices, dataset.__getitems__(indices.tolist()))
        return Batch(name, indices, [dataset[index] for index in indices.tolist()])

    def _by_size(self, step: int) -> tuple[int, int]:
        """Choose a data set and a batch number in it, so that an epoch has every batch exactly once."""
        epoch, position = divmod(step, len(self))
        slot = int(permute(np.array([position]), len(self), self._seed, epoch)[0])
        n = int(np.searchsorted(self._first_steps, slot, "right")) - 1
        return n, epoch * self._steps[n] + slot - int(self._first_steps[n])

    def _by_weight(self, step: int, sums: list[Fraction]) -> tuple[int, int]:
        """Choose a data set, and count the batches that it has given, without replaying earlier steps.

        The data sets are halved until one is left. Each time, the halves share the steps by their weights.
        """
        low, high = 0, len(self._names)
        while high - low > 1:
            middle = (low + high) // 2
            share = (sums[middle] - sums[low]) / (sums[high] - sums[low])
            phase = Fraction(int(keys(self._seed, low, high)[0]), 1 << 64)
            lower_steps = math.floor(step * share + phase)
            if math.floor((step + 1) * share + phase) > lower_steps:
                high, step = middle, lower_steps
            else:
                low, step = middle, step - lower_steps
        return low, step


def _opened(dataset: Any) -> Any:
    return Records(dataset) if isinstance(dataset, str | os.PathLike) else dataset


def _shares(weights: Mapping[str, float], datasets: Mapping[str, Any]) -> dict[str, Fraction]:
    if mismatched := sorted(map(repr, weights.keys() ^ datasets.keys())):
        raise ValueError(
            f"weights must name each data set and nothing else; they differ in {', '.join(mismatched[:5])}"
        )
    for name, weight in weights.items():
        if not 0 <= weight < math.inf:
            raise ValueError(f"the weight of {name!r} must be a finite number of 0 or more, not {weight!r}")
    if not any(weights.values()):
        raise ValueError("at least one weight must be above 0")
    return {name: Fraction(float(weight)) for name, weight in weights.items()}
