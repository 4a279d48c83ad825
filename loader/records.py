"""The kept records of an output folder."""

import os
from typing import Any

import numpy as np

from ..infra import storage
from ..infra.output import offsets
from ..infra.output.manifest import published_manifest
from ..infra.output.splits import files_of_split
from .dataset import Dataset, by_file


class Records(Dataset[dict[str, Any]]):
    """`Records(out)[i]` is a kept record, as a dict. It does not see what later runs publish.

    With a `split`, it has only the records of that split.
    """

    def __init__(self, out: str | os.PathLike[str], split: str | None = None) -> None:
        self._out = storage.absolute(os.fspath(out))
        manifest = files_of_split(split, published_manifest(self._out), self._out)
        self._format = manifest.output_format
        self._paths = [entry.path for entry in manifest.data]
        self._offsets = [entry.path for entry in manifest.beside_data(offsets.SUFFIX)]
        self._bounds = np.cumsum([0, *(entry.records for entry in manifest.data)])

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def _read(self, indices: np.ndarray) -> list[dict[str, Any]]:
        records = []
        for file, numbers in by_file(self._bounds, indices):
            uri = storage.join(self._out, self._paths[file])
            if self._format == "parquet":
                from .parquet import take_rows  # slow to import

                records += take_rows(uri, numbers)
            else:
                index = storage.join(self._out, self._offsets[file])
                count = int(self._bounds[file + 1] - self._bounds[file])
                records += offsets.IndexedLines(uri, index, count, self._format).take(numbers)
        return records
