"""The forms of a record's text by which it is remembered, and hashes for finding it in excerpts."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any

from xxhash import xxh3_64_intdigest

from ..records.fields import value_at
from ..records.texts import Text, TextFields
from ..records.values import decoded
from ..step import Step, converter, redacted

_OPENING = 32  # A text's opening is this many of its first letters and digits.
_SEARCHED = 1000  # The characters of a text among which its opening must lie.
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[bfnrt]")


def plain(text: str) -> Text:
    return Text(text, text)


def as_read(record: dict[str, Any], fields: TextFields) -> Text | None:
    return text if isinstance(text := fields.extract(record), Text) else None


def as_masked(record: dict[str, Any], fields: TextFields, steps: Sequence[Step]) -> Text | None:
    """The text as the steps would leave it, as far as that can be told without models or users' code."""
    if fields.raw and (step := converter(steps)):
        raw = decoded(value_at(record, fields.raw))
        try:
            text = step.raw_to_text(raw) if isinstance(raw, str) else ""
        except Exception:  # Its library may be missing here, or fail on this page as it did in the scan.
            return None
        return plain(redacted(steps, text)) if text else None
    record = copy.deepcopy(record)
    fields.rewrite(record, lambda text: redacted(steps, text))
    return as_read(record, fields)


def opening(text: str) -> int | None:
    """A hash of the first letters of a text, unless it has too few to be told from others."""
    letters = _letters(text[:_SEARCHED])[:_OPENING]
    return xxh3_64_intdigest(letters.encode()) if len(letters) == _OPENING else None


def openings_in(excerpt: str) -> Iterator[int]:
    """The `opening` of every text that may start in an excerpt, which may spell it as JSON does."""
    unescaped = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", excerpt)
    for letters in {_letters(excerpt), _letters(unescaped)}:
        for start in range(len(letters) - _OPENING + 1):
            yield xxh3_64_intdigest(letters[start : start + _OPENING].encode())


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))
