"""The texts of a batch of records as lines and keys. The `keys` and `cut` stages both work from it."""

from collections.abc import Sequence

import numpy as np

from ...kernels.dedup import passages as kernel
from ...records.encoded import example_of, pack
from ...records.record import Record
from .rule import EXAMPLES, MOST_LINES, REASONS_TO_LEAVE, TOO_LONG, Rule

LEFT_ALONE = np.dtype([("record", "<i8"), ("reason", "<i8")])  # The reason is a place in REASONS_TO_LEAVE.


class Texts:
    def __init__(self, records: Sequence[Record], rule: Rule) -> None:
        self.records: list[Record] = []  # Those that take part.
        texts, left_alone = [], []
        for record in records:
            if example_of(record.content):
                left_alone.append((record.index, REASONS_TO_LEAVE.index(EXAMPLES)))
            elif _has_too_many_lines(text := "\n".join(_strings(record))):
                left_alone.append((record.index, REASONS_TO_LEAVE.index(TOO_LONG)))
            else:
                self.records.append(record)
                texts.append(text)
        self.left_alone = np.array(left_alone, LEFT_ALONE)
        self.data, self.offsets = pack(texts)
        self.lines = kernel.split_lines(self.data, self.offsets)
        self.keys = kernel.keys_of_lines(self.lines, rule.min_characters, rule.max_line_repeats is not None)
        self.numbers = np.array([record.index for record in self.records], np.int64)  # In the corpus.
        self.text_of_line = np.repeat(np.arange(len(texts)), np.diff(self.lines.bounds))

    def cut(self, is_cut: np.ndarray, chosen: Sequence[int]) -> None:
        """Take the lines that `is_cut` marks out of the records at these places."""
        left, offsets = kernel.without_lines(self.data, self.offsets, self.lines, is_cut)
        for n in chosen:
            if (record := self.records[n]).content.is_plain:
                record.replace_text(str(left[offsets[n] : offsets[n + 1]].data, "utf-8", "surrogatepass"))
            else:
                own = slice(self.lines.bounds[n], self.lines.bounds[n + 1])
                _cut_fields(record, set(self.lines.numbers[own][is_cut[own]].tolist()))


def _strings(record: Record) -> list[str]:
    """The text, or its pieces if it lies in several fields, such as a title and a body."""
    return [record.text] if record.content.is_plain else record.text_fields.strings(record.fields)


def _has_too_many_lines(text: str) -> bool:
    return len(text) >= MOST_LINES and text.count("\n") >= MOST_LINES


def _cut_fields(record: Record, numbers: set[int]) -> None:
    """`numbers` counts the lines through all pieces of the text."""
    shortened, first = {}, 1
    for string in _strings(record):
        lines = string.split("\n")
        shortened[string] = "\n".join(line for n, line in enumerate(lines, first) if n not in numbers)
        first += len(lines)
    record.rewrite(lambda string: shortened.get(string, string))
