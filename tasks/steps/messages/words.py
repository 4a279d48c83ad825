"""Whether a converted example still says all that a field of its source said."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from ....infra.formats.field_names import ROLE_KEYS
from ...records.repeats import holds
from ...records.values import decoded, parsed

# What these keys hold is how a layout marks its turns and parts, which the new layout does in its own way.
_MARKS = frozenset({*ROLE_KEYS, "type", "status", "cache_control", "media_type"})
_TRANSCRIPT_WORDS = frozenset({"human", "assistant", "think", "tool_call", "tool_calls", "function"})
# The words that the usual templates put around an example. The longest are Alpaca's opening sentences.
_TEMPLATE_WORDS = _TRANSCRIPT_WORDS | frozenset(
    """below is an instruction that describes a task paired with input provides further context write response
    appropriately completes the request system user bot gpt ai model question answer q prompt output solution
    problem s inst sys im_start im_end endoftext begin_of_text start_header_id end_header_id eot_id bos eos
    start_of_turn end_of_turn end""".split()  # noqa: SIM905
)
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[bfnrt])")
_WORD = re.compile(r"\w+")


class ExampleWords:
    """The words of a converted example, with which the fields of its source are compared."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields, self._strings = fields, set(_strings(fields, with_keys=True))

    def covers(self, value: Any) -> bool:
        """Whether the example has all the words of this value, apart from labels such as `Human:`."""
        return self._words_beyond(value) <= _TRANSCRIPT_WORDS

    def is_repeated_by(self, value: Any, sources: list[Any]) -> bool:
        """Whether it only quotes the example, or renders it. `sources` are the fields that were read."""
        if not isinstance(value, str | bytes | list) or not (strings := list(_strings(value))):
            return False
        quotes = holds(self._fields, strings) or any(holds(strings, text) for text in _strings(sources))
        return quotes and self._words_beyond(value) <= _TEMPLATE_WORDS

    def _words_beyond(self, value: Any) -> set[str]:
        texts = [text for text in _strings(value) if text not in self._strings]
        return _words(texts) - self._words if texts else set()

    @functools.cached_property
    def _words(self) -> set[str]:
        return _words(list(self._strings))


def _strings(value: Any, with_keys: bool = False) -> Iterator[str]:
    """The strings in a value, at any depth.

    Unless it is `with_keys`, JSON inside a string is parsed, and the values of `_MARKS` are left out.
    """
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if type(value) is not str:
            value = decoded(value)
        if isinstance(value, dict):
            waiting += (
                [*value, *value.values()] if with_keys else (value[k] for k in value if k not in _MARKS)
            )
        elif isinstance(value, list):
            waiting += value
        elif isinstance(value, str) and not with_keys and (inner := parsed(value)) is not value:
            waiting.append(inner)
        elif isinstance(value, str) and value.strip():
            yield value


def _words(texts: list[str]) -> set[str]:
    """A string has the same words whether or not it is spelled as JSON."""
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", " ".join(texts))
    return set(_WORD.findall(text.lower()))
