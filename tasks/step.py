"""The kinds of step: those that judge or edit a record alone, and those that match it with earlier ones."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ..infra.options import Options

if TYPE_CHECKING:
    import numpy as np

    from .records.encoded import Encoded


class Step(Options):
    name: ClassVar[str]

    def resident(self) -> int:
        """About how many bytes its libraries and models take in each worker, before any work."""
        return 0

    def effort(self) -> int:
        """How many times more work than the scan it makes of a byte, which is worth as many more workers."""
        return 1


@dataclass(frozen=True)
class Removal:
    reason: str  # one of a few, by which the report groups records
    score: float | None = None
    detail: str = ""  # follows the reason in the audit

    def as_note(self) -> dict[str, object]:
        detailed = {"reason": f"{self.reason} {self.detail}", "kind": self.reason} if self.detail else {}
        return {"reason": self.reason, "score": self.score, **detailed}


Tally = Counter[str]  # whatever a step wants counted in the manifest
Verdict = Removal | str | None  # None keeps the text, and a string takes its place
Judge = Callable[[list[str], Tally], Sequence[Verdict]]
Editor = Callable[[str, Tally], str]


class RecordStep(Step):
    """A step that runs inside the scan."""

    def identity(self) -> object:
        """All that its results depend on. Called once, before any work, so it may refuse bad options."""
        return self

    def summary(self) -> dict[str, int]:
        """Called on a worker: counts for the manifest that do not add up over records."""
        return {}


class FilterStep(RecordStep):
    """A step that judges a record by its text. It can replace only a text that is a single string."""

    reads_setup: ClassVar[bool] = False  # its texts include system prompts and tool lists

    @abstractmethod
    def judge(self) -> Judge:
        """Called on a worker: a function that gives each text of a batch a verdict."""


class EditStep(RecordStep):
    """A step that rewrites each string of a record's text: every turn, system prompt and tool call."""

    @abstractmethod
    def editor(self) -> Editor: ...

    def redact(self, excerpt: str, cut: bool) -> str:
        """Text that the scan did not edit, made fit to be shown. `cut`: it may end inside a word."""
        return self.editor()(excerpt, Counter())


def redacted(steps: Sequence[Step], excerpt: str, cut: bool = False) -> str:
    for step in steps:
        if isinstance(step, EditStep):
            excerpt = step.redact(excerpt, cut)
    return excerpt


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
    def sign(self, texts: "Encoded", device: str = "cpu") -> "np.ndarray":
        """A row of 16-bit lanes for each text, whatever the step's options. All zeros: leave it alone."""

    @abstractmethod
    def banding(self) -> Banding: ...
