"""The two kinds of step: those that judge a record alone, and those that match it with earlier ones."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ...infra.options import Options

if TYPE_CHECKING:
    import numpy as np

    from ..texts import Text


class Step(Options):
    name: ClassVar[str]

    def resident(self) -> int:
        """About how many bytes its libraries and models take in each worker, before any work."""
        return 0


@dataclass(frozen=True)
class Removal:
    reason: str
    score: float | None = None


Judge = Callable[[list[str]], Sequence[Removal | None]]


class RecordStep(Step):
    """A step that runs inside the scan."""

    def identity(self) -> object:
        """All that its verdicts depend on. Called once, before any work, so it may refuse bad options."""
        return self

    @abstractmethod
    def judge(self) -> Judge:
        """Called on a worker: a function that gives each text of a batch a removal, or None to keep it."""


@dataclass(frozen=True)
class Banding:
    """Records are compared when all `rows` lanes of any of their `bands` agree."""

    bands: int
    rows: int
    least: int  # the lanes that must agree, out of all, to make a duplicate


class MatchStep(Step):
    """A step that removes a record when its signature agrees with that of an earlier kept record."""

    lanes: ClassVar[int]
    reason: ClassVar[str]

    def signing(self) -> str:
        """Names the way that signatures are made, for the scan's cache."""
        return self.name

    @abstractmethod
    def sign(self, texts: Sequence["Text"]) -> "np.ndarray":
        """A row of 16-bit lanes for each text, whatever the step's options. All zeros: leave it alone."""

    @abstractmethod
    def banding(self) -> Banding: ...
