"""The base class of all data sets. It handles indexing, and reads batches of items in storage order."""

import contextlib
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar, overload

import numpy as np

from ..infra.errors import InputError
from ..infra.storage.arrays import groups

Item = TypeVar("Item")

_READ_AHEAD = 256


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of {least} or more, not {value!r}")
    return int(value)


def by_file(bounds: np.ndarray, indices: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Split ascending indices into (file, indices within it). `bounds` has each file's first index."""
    for file, place in groups(np.searchsorted(bounds, indices, "right") - 1):
        yield file, indices[place] - bounds[file]


@contextlib.contextmanager
def explaining_missing_files() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(
            f"{error.filename or error} is gone. If a later run has replaced it, open the data set "
            "again; otherwise see `shardwise verify`."
        ) from None


class Dataset(ABC, Generic[Item]):
    """Holds no open file, so it can be forked and pickled."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _read(self, indices: np.ndarray) -> list[Item]:
        """The items at these indices, which are ascending, distinct and in range."""

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        if isinstance(index, slice):
            return self.__getitems__(np.arange(*index.indices(len(self))))
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"index {index} is out of range for {len(self):,} items")
        return self._read_or_explain(np.array([index % len(self)]))[0]

    def __getitems__(self, indices: Sequence[int] | np.ndarray) -> list[Item]:
        """Read many items at once, which is much faster. PyTorch's `DataLoader` calls this automatically."""
        if not len(wanted := np.asarray(indices)):
            return []
        if wanted.dtype.kind not in "iu":
            raise TypeError(f"indices must be whole numbers, not {wanted.dtype}")
        if int(wanted.min()) < -len(self) or int(wanted.max()) >= len(self):
            raise IndexError(f"an index is out of range for {len(self):,} items")
        distinct, which = np.unique(wanted.astype(np.int64) % len(self), return_inverse=True)
        return list(map(self._read_or_explain(distinct).__getitem__, which.tolist()))

    def __iter__(self) -> Iterator[Item]:
        for start in range(0, len(self), _READ_AHEAD):
            yield from self[start : start + _READ_AHEAD]

    def _read_or_explain(self, indices: np.ndarray) -> list[Item]:
        with explaining_missing_files():
            return self._read(indices)
