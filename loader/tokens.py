"""The token ids of an output folder: by document, and packed into windows."""

import os

import numpy as np

from ..infra import storage
from ..infra.errors import InputError
from ..infra.output import offsets, token_files
from ..infra.output.manifest import published_manifest
from ..infra.output.splits import files_of_split
from .dataset import Dataset, by_file, whole_number


class Tokens(Dataset[np.ndarray]):
    """`Tokens(out, split)[i]` is the ids of `Records(out, split)[i]`, as int64.

    `tokenizer` is the manifest's entry, whose counts are those of the whole output.
    """

    def __init__(self, out: str | os.PathLike[str], split: str | None = None) -> None:
        self._out = storage.absolute(os.fspath(out))
        manifest = files_of_split(split, published_manifest(self._out), self._out)
        if manifest.tokenizer is None:
            raise InputError(f"{self._out} has no tokens. Run again with the tokenize step.")
        self.tokenizer = manifest.tokenizer
        self._dtype = token_files.stored(self.tokenizer.dtype)
        bins = manifest.beside_data("bin")
        self._stems = [entry.path.removesuffix(".bin") for entry in bins]
        self._bounds = np.cumsum([0, *(entry.records for entry in bins)])
        self._id_bounds = np.cumsum([0, *(entry.size // self._dtype.itemsize for entry in bins)])

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def _read(self, indices: np.ndarray) -> list[np.ndarray]:
        found = []
        for file, numbers in by_file(self._bounds, indices):
            count = int(self._bounds[file + 1] - self._bounds[file])
            size = int(self._id_bounds[file + 1] - self._id_bounds[file]) * self._dtype.itemsize
            places = token_files.read_places(self._uri(file, "idx"), count, size, numbers)
            found += self._read_byte_ranges(file, "bin", *places)
        return list(map(self._ids, found))

    def _id_count(self) -> int:
        return int(self._id_bounds[-1])

    def _sizes(self, start: int, stop: int) -> np.ndarray:
        """How many ids each of a range of records has."""
        parts = [np.empty(0, np.int64)]
        for file, numbers in by_file(self._bounds, np.arange(start, stop)):
            parts.append(token_files.read_length_range(self._uri(file, "idx"), int(numbers[0]), len(numbers)))
        return np.concatenate(parts, dtype=np.int64)

    def _read_id_ranges(self, starts: np.ndarray, stops: np.ndarray) -> list[np.ndarray]:
        """Read ascending, disjoint ranges of the concatenated ids. A range may cross any number of files."""
        return list(map(self._ids, self._read_across_files("bin", self._dtype.itemsize, starts, stops)))

    def _read_mask_ranges(self, starts: np.ndarray, stops: np.ndarray) -> list[np.ndarray]:
        """For each id of such ranges, whether the loss applies. Without masks, it applies to all."""
        if not self.tokenizer.mask:
            return [np.ones(size, bool) for size in (stops - starts).tolist()]
        return [np.frombuffer(mask, bool) for mask in self._read_across_files("mask", 1, starts, stops)]

    def _read_across_files(
        self, suffix: str, width: int, starts: np.ndarray, stops: np.ndarray
    ) -> list[bytes]:
        """The files with this suffix have `width` bytes for each id."""
        firsts = np.searchsorted(stops, self._id_bounds[:-1], "right")
        lasts = np.searchsorted(starts, self._id_bounds[1:])
        parts: list[list[memoryview]] = [[] for _ in starts]
        for file in np.flatnonzero(firsts < lasts).tolist():
            (low, high), overlapping = self._id_bounds[file : file + 2], slice(firsts[file], lasts[file])
            within = ((ends[overlapping].clip(low, high) - low) * width for ends in (starts, stops))
            found = self._read_byte_ranges(file, suffix, *within)
            for pieces, part in zip(parts[overlapping], found, strict=True):
                pieces.append(part)
        return [b"".join(pieces) for pieces in parts]

    def _read_byte_ranges(
        self, file: int, suffix: str, starts: np.ndarray, stops: np.ndarray
    ) -> list[memoryview]:
        return offsets.split(offsets.read_joined(self._uri(file, suffix), starts, stops), stops - starts)

    def _ids(self, data: bytes | memoryview) -> np.ndarray:
        return np.frombuffer(data, self._dtype).astype(np.int64)

    def _uri(self, file: int, suffix: str) -> str:
        return storage.join(self._out, f"{self._stems[file]}.{suffix}")


class Windows(Dataset[np.ndarray]):
    """The documents end to end, cut every `length` ids. What is left over at the very end is dropped."""

    def __init__(self, tokens: Tokens, length: int = 512) -> None:
        if not isinstance(tokens, Tokens):
            raise TypeError(f"Windows takes Tokens(out), not a {type(tokens).__name__}")
        self.tokenizer = tokens.tokenizer
        self._tokens, self._length = tokens, whole_number("length", length, 1)

    def __len__(self) -> int:
        return self._tokens._id_count() // self._length

    def _read(self, indices: np.ndarray) -> list[np.ndarray]:
        return self._tokens._read_id_ranges(indices * self._length, (indices + 1) * self._length)
