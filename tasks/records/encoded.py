"""A batch of texts in UTF-8, made once for all the steps that hash them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh3_64_intdigest

from .example import Example, Part
from .texts import Text


@dataclass(frozen=True)
class Encoded:
    data: np.ndarray  # The texts, back to back. That of an example is empty.
    offsets: np.ndarray
    # These are the records that are more than one string, by their places in the batch.
    composed: dict[int, Text] = field(default_factory=dict)

    @classmethod
    def of(cls, texts: Sequence[Text]) -> "Encoded":
        data, offsets = pack("" if example_of(text) else text.body for text in texts)
        return cls(data, offsets, {n: text for n, text in enumerate(texts) if not text.is_plain})

    def examples(self) -> dict[int, Example]:
        return {n: example for n, text in self.composed.items() if (example := example_of(text))}

    def identities(self, part: Part) -> Iterator[bytes | memoryview | None]:
        """For each record, bytes that are equal when that part is. None if an example has no such part."""
        view = self.data.data
        for n, (start, stop) in enumerate(itertools.pairwise(self.offsets.tolist())):
            if not (text := self.composed.get(n)):
                yield view[start:stop]
            elif part != "all" and (example := example_of(text)):
                yield _encode(example.identity(part)) or None
            else:
                yield _encode(text.whole)


def example_of(text: Text) -> Example | None:
    """The example to compare part by part. A title and a body have no parts, and are compared as one text."""
    example = text.example
    return None if example and example.is_document and not example.attachments else example


def pack(texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """The `data` and `offsets` that the kernels take."""
    encoded = list(map(_encode, texts))
    return np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)])


def hash_attachments(example: Example | None, part: Part) -> int:
    """A hash of the attachments in this part of the example, or zero if there are none."""
    attachments = example.attachments_of(part) if example else []
    return xxh3_64_intdigest(ascii(list(map(tuple, attachments))).encode()) if attachments else 0


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
