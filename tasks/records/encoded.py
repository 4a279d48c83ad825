"""A batch of texts in UTF-8, made once for all the steps that hash them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from .texts import Text


@dataclass(frozen=True)
class Encoded:
    data: np.ndarray  # Each `Text.body`, back to back.
    offsets: np.ndarray
    differing: dict[int, bytes] = field(default_factory=dict)  # Each `Text.whole` that is not its body.

    @classmethod
    def of(cls, texts: Sequence[Text]) -> "Encoded":
        bodies = [text.body.encode("utf-8", "surrogatepass") for text in texts]
        differing = {
            n: text.whole.encode("utf-8", "surrogatepass")
            for n, text in enumerate(texts)
            if text.whole is not text.body
        }
        return cls(np.frombuffer(b"".join(bodies), np.uint8), np.cumsum([0, *map(len, bodies)]), differing)

    def wholes(self) -> Iterator[bytes | memoryview]:
        view = self.data.data
        for n, (start, stop) in enumerate(itertools.pairwise(self.offsets.tolist())):
            yield self.differing.get(n, view[start:stop])
