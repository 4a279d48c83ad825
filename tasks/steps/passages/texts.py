"""The texts of a batch of records as lines and keys. The `keys` and `cut` stages both work from it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...kernels.dedup import passages as kernel
from ...records.encoded import pack
from ...records.record import Edits, Record
from ...scan.fetching import Fetched
from .rule import EXAMPLES, MOST_LINES, REASONS_TO_LEAVE, TOO_LONG, Rule

LEFT_ALONE = np.dtype([("record", "<i8"), ("reason", "<i8")])  # The reason is a place in REASONS_TO_LEAVE.

# The records of the texts, or the name of the field from which all were taken without parsing.
Origin = Sequence[Record] | str


class Texts:
    def __init__(
        self, data: np.ndarray, offsets: np.ndarray, numbers: np.ndarray, origin: Origin, rule: Rule
    ) -> None:
        """The texts lie back to back in `data`. `numbers` are their records' places in the corpus."""
        self.data, self.offsets, self.numbers, self._origin = data, offsets, numbers, origin
        self.lines = kernel.split_lines(data, offsets)
        self.keys = kernel.keys_of_lines(self.lines, rule.min_characters, rule.max_line_repeats is not None)
        self.text_of_line = np.repeat(np.arange(len(numbers)), np.diff(self.lines.bounds))

    def cut(self, is_cut: np.ndarray, places: Iterable[int]) -> Iterator[tuple[int, Edits]]:
        """The edits that take the marked lines out of the texts at these places, by record number."""
        left, offsets = kernel.without_lines(self.data, self.offsets, self.lines, is_cut)
        for n in places:
            text = str(left[offsets[n] : offsets[n + 1]].data, "utf-8", "surrogatepass")
            if isinstance(self._origin, str):
                yield int(self.numbers[n]), Edits({(self._origin,): text}, {}, [])
                continue
            if (record := self._origin[n]).content.is_plain:
                record.replace_text(text)
            else:
                own = slice(self.lines.bounds[n], self.lines.bounds[n + 1])
                _cut_fields(record, set(self.lines.numbers[own][is_cut[own]].tolist()))
            if edits := record.edits():
                yield record.index, edits


def take_texts(batch: Fetched, rule: Rule) -> tuple[Texts, np.ndarray]:
    """The texts that take part, and a LEFT_ALONE row for each other record."""
    fields = batch.source.kept_fields
    if fields and fields.only and not fields.copies:  # Then no record needs to be parsed.
        plain = batch.plain_texts()
        if plain and plain.characters.max() < MOST_LINES:
            data = plain.data[: plain.offsets[-1]]
            return Texts(data, plain.offsets, batch.numbers, fields.only, rule), np.zeros(0, LEFT_ALONE)
    records, left_alone = [], []
    for record in batch.records():
        if not _is_only_text(record):
            left_alone.append((record.index, REASONS_TO_LEAVE.index(EXAMPLES)))
        elif len(record.text) >= MOST_LINES and record.text.count("\n") >= MOST_LINES:
            left_alone.append((record.index, REASONS_TO_LEAVE.index(TOO_LONG)))
        else:
            records.append(record)
    data, offsets = pack("\n".join(_strings(record)) for record in records)
    numbers = np.array([record.index for record in records], np.int64)
    return Texts(data, offsets, numbers, records, rule), np.array(left_alone, LEFT_ALONE)


def _is_only_text(record: Record) -> bool:
    """False for chats and for objects such as sections, whose labels and addresses must never be cut."""
    if (example := record.content.example) is None:
        return True
    has_more = example.attachments or example.system or example.tools
    return example.is_document and not (has_more or any(turn.unknown for turn in example.turns))


def _strings(record: Record) -> list[str]:
    """The text, or its pieces if it lies in several fields, such as a title and a body."""
    return [record.text] if record.content.is_plain else record.text_fields.strings(record.fields)


def _cut_fields(record: Record, numbers: set[int]) -> None:
    """Cut the lines with these numbers, which count from 1 through all pieces of the record's text."""
    strings, shortened, first = _strings(record), [], 1
    for string in strings:
        lines = string.split("\n")
        shortened.append("\n".join(line for n, line in enumerate(lines, first) if n not in numbers))
        first += len(lines)
    # Equal pieces may lose different lines, so they are replaced in order. Their copies come after them.
    in_order, copies = iter(shortened), dict(zip(strings, shortened, strict=True))
    record.rewrite(lambda string: next(in_order, copies.get(string, string)))
