"""What `curate_table` needs of each kind of table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np


@dataclass(frozen=True)
class Edited:
    """The kept records as `write` wrote them, when the steps may have changed some."""

    source: Path  # The scratch file that the steps read.
    files: list[str]
    order: np.ndarray  # For each kept row, its place among the records of those files.
    converted_fields: Collection[str]  # The fields into which a step such as `messages` moved the text.
    warn: Callable[[str], None]


class Table(ABC):
    """A snapshot of the caller's table, so that later changes to the original cannot shift its rows.

    The stages read a copy in a file. Results are taken from the snapshot, and only what the steps changed
    comes from the files that the stages wrote. That is why indexes, types and odd objects stay as they are.
    """

    suffix: ClassVar[str]

    @abstractmethod
    def __len__(self) -> int: ...

    def media_columns(self) -> list[str]:
        """The columns that are known to hold pictures, sounds or videos."""
        return []

    @abstractmethod
    def write(self, path: Path) -> None:
        """Write a record for each row, in the format that `suffix` names."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> Any:
        """Return these rows, which are in ascending order, in the type that the caller gave."""

    @abstractmethod
    def take_edited(self, rows: np.ndarray, edited: Edited) -> Any:
        """Like `take`, but with the changes that the steps made."""


def field_of_bare_text(own: str, names: Sequence[str]) -> str:
    """Choose the field to give back for a bare text that went into the field `own`."""
    # A step that converts a text, such as HTML, leaves the result in the usual field.
    return next((name for name in (own, "text") if name in names), names[0])


def warn_of_lost_fields(names: Sequence[str], remedy: str, edited: Edited) -> None:
    if names:
        edited.warn(
            f"the steps added {', '.join(names[:10])}, for which bare texts have no place. "
            f"To keep what steps add, give {remedy}."
        )
