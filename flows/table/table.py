"""What `curate_table` needs of each kind of table."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np


@dataclass(frozen=True)
class Edited:
    """The kept records as `write` wrote them, when the steps may have changed some."""

    source: Path
    files: list[str]
    order: np.ndarray  # For each kept row, its place among the records of those files.
    warn: Callable[[str], None]


class Table(ABC):
    """A snapshot of the caller's table, so that later changes to the original cannot shift its rows.

    The stages read a copy in a file. Results are taken from the snapshot, and only what the steps changed
    comes from the files that the stages wrote. That is why indexes, types and odd objects stay as they are.
    """

    suffix: ClassVar[str]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def write(self, path: Path) -> None:
        """Write a record for each row, in the format that `suffix` names."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> Any:
        """These ascending rows, in the type that the caller gave."""

    @abstractmethod
    def take_edited(self, rows: np.ndarray, edited: Edited) -> Any: ...
