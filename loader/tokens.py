"""The token ids of an output folder: by document, and packed into windows."""

import os

import numpy as np

from ..infra import storage
from ..infra.errors import InputError
from ..infra.output import token_files
from ..infra.output.manifest import published_manifest
from ..infra.output.offsets import read_joined, split
from .dataset import Dataset, by_file, whole_number


class Tokens(Dataset[np.ndarray]):
    """`Tokens(out)[i]` is the ids of `Records(out)[i]`, as int64. `tokenizer` is the manifest's entry."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self._out = storage.absolute(os.fspath(out))
        manifest = published_manifest(self._out)
        if manifest.tokenizer is None:
            raise InputError(f"{self._out} has no tokens. Run again with the tokenize step.")
        self.tokenizer = manifest.tokenizer
        self._dtype = token_files.stored(self.tokenizer.dtype)
        bins = manifest.beside_data("bin")
        self._stems = [entry.path.removesuffix(".bin") for entry in bins]
        self._bounds = np.cumsum([0, *(entry.records for entry in bins)])
        self._byte_bounds = np.cumsum([0, *(entry.size for entry in bins)])

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def _read(self, indices: np.ndarray) -> list[np.ndarray]:
        found = []
        for file, numbers in by_file(self._bounds, indices):
            count = int(self._bounds[file + 1] - self._bounds[file])
            size = int(self._byte_bounds[file + 1] - self._byte_bounds[file])
            places = token_files.read_places(self._uri(file, "idx"), count, size, numbers)
            found += self._read_byte_ranges(file, *places)
        return list(map(self._ids, found))

    def _read_id_ranges(self, starts: np.ndarray, stops: np.ndarray) -> list[np.ndarray]:
        """Read ascending, disjoint ranges of the concatenated ids. A range may cross any number of files."""
        starts, stops = starts * self._dtype.itemsize, stops * self._dtype.itemsize
        firsts = np.searchsorted(stops, self._byte_bounds[:-1], "right")
        lasts = np.searchsorted(starts, self._byte_bounds[1:])
        parts: list[list[memoryview]] = [[] for _ in starts]
        for file in np.flatnonzero(firsts < lasts).tolist():
            (low, high), overlapping = self._byte_bounds[file : file + 2], slice(firsts[file], lasts[file])
            within = (ends[overlapping].clip(low, high) - low for ends in (starts, stops))
            for pieces, part in zip(parts[overlapping], self._read_byte_ranges(file, *within), strict=True):
                pieces.append(part)
        return [self._ids(b"".join(pieces)) for pieces in parts]

    def _read_byte_ranges(self, file: int, starts: np.ndarray, stops: np.ndarray) -> list[memoryview]:
        return split(read_joined(self._uri(file, "bin"), starts, stops), stops - starts)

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
        return self.tokenizer.tokens // self._length

    def _read(self, indices: np.ndarray) -> list[np.ndarray]:
        return self._tokens._read_id_ranges(indices * self._length, (indices + 1) * self._length)
