"""What the step needs of either kind of model."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ....infra.errors import InputError

if TYPE_CHECKING:
    import numpy as np

_MOST_LABELS_IN_ERROR = 300


class Scored(NamedTuple):
    scores: "np.ndarray"  # NaN where the model failed, and `NO_SCORE` where it found nothing to read.
    shortened: Sequence[bool]  # For each text, whether the model saw only a part of it.


class Scorer(Protocol):
    def score(self, texts: Sequence[str], share: float, progress: Callable[[int], None]) -> Scored:
        """Score each text. `share` is the fraction of a full batch that the model may take at once."""


def choose_label(model: str, labels: Sequence[str], wanted: str | None, prefix: str = "") -> int:
    """The position of the wanted label, which may be given without the `prefix`."""
    if wanted is None and len(labels) == 1:
        return 0
    if wanted is not None:
        for name in wanted, prefix + wanted:
            if name in labels:
                return labels.index(name)
    listed = ", ".join(
        repr(label.removeprefix(prefix)[:80]) for label in sorted(labels)[:_MOST_LABELS_IN_ERROR]
    )
    if len(labels) > _MOST_LABELS_IN_ERROR:
        listed += f" and {len(labels) - _MOST_LABELS_IN_ERROR:,} more"
    if wanted is None:
        raise InputError(f"Set classify.label to the label to score. The labels of {model} are {listed}.")
    choice = f"Its labels are {listed}." if len(labels) > 1 else f"It has only {listed}, and needs no label."
    raise InputError(f"classify.label: {model} has no label {wanted!r}. {choice}")


def well_formed(text: str) -> str:
    """The text with `?` for each lone surrogate, which fastText and transformers both refuse."""
    return text if text.isascii() else text.encode(errors="replace").decode()
