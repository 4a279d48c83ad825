"""The fields beside a record's text: those that repeat it, and those with prose that no step would read."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...infra.formats.field_names import TITLES, meaning_of, plain_name
from .example import Example
from .fields import Path, keys_to
from .repeats import PHRASE, UNSPACED, is_template, normalised, strings_in, without
from .values import parsed

# A field counts as a copy, or as prose, if it is that in this share of the records that fill it.
_COPY_SHARE = 0.25
_PROSE_SHARE = 0.1
_SENTENCE_WORDS = 7
_PASSAGE_WORDS = 18
_TITLE_WORDS = 35
_SPREAD = 50
_MOST_RECORDS = 250
_MOST_FIELDS = 100
_MOST_STRINGS = 100  # Only this many strings of one field in one record are looked at.
_DEEPEST = 10
_LONGEST_PARSED = 1_000_000
_PROSE_CHARACTERS = 2000  # Whether a string is prose is judged from this many of its first characters.

# It matches a word that is not part of a path or an address, and captures its first letter.
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|(?<!\S)[(\"'“]?([^\W\d_])[^\s/@={UNSPACED}]*+(?![/@=])")
_SENTENCE_END = re.compile(r"(?:[.!?](?!\S)|[.!?][\"')”]|[。！？।؟])")
# A string without this is one word, even when it is read as JSON.
_MAY_BE_PHRASE = re.compile(rf"[\s\\{UNSPACED}]")
# What these fields hold is about the record, however long it is.
_ABOUT = re.compile(r"licen[cs]e|copyright|rights|citation|authors?$|user_?agent|keywords|tags$|categories")
# This stands in a path for any turn of a chat, as in `messages[].critique`.
_IN_TURNS = "[]."
_HEADINGS = (*TITLES, "name", "journal", "topic", "label")


def varied_subset(sample: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Few enough records to study closely: some from all over, and some for each set of filled fields."""
    stride = len(sample) // _SPREAD or 1
    shapes: Counter[tuple[Any, ...]] = Counter()
    rare = []
    for n, record in enumerate(sample):
        shape = tuple(
            [(key, *filter(v.get, v)) if type(v) is dict else key for key, v in record.items() if v]
        )
        shapes[shape] += 1
        if n % stride and shapes[shape] <= 3:
            rare.append(record)
    return [*sample[::stride], *rare][:_MOST_RECORDS]


@dataclass
class OtherFields:
    """Counts how often each field beside the text repeats that text, and how often it holds other prose.

    It takes the records of a sample one by one. Fields are named by their dotted paths.
    """

    _filled: Counter[str] = field(default_factory=Counter)
    _repeating: Counter[str] = field(default_factory=Counter)
    _prose: Counter[str] = field(default_factory=Counter)

    def add(self, record: dict[str, Any], read: Sequence[str], body: str, example: Example | None) -> None:
        """`read` names the fields that gave the `body` and the `example`."""
        text = _ReadText(body, example)
        taken = {keys_to(record, name) for name in read}
        others = itertools.chain(_fields_beside(record, (), taken), _keys_of_turns(example, read))
        for path, value in others:
            if _is_one_word(value) and not meaning_of(path):  # Most metadata takes this short cut.
                if value:
                    self._filled[path] += 1
            elif meaning_of(path) != "attachment" and (strings := _first_strings(value)):
                self._filled[path] += 1
                self._judge(path, strings, text)

    def has_seen(self, path: str) -> bool:
        return bool(self._filled[path])

    def copies(self) -> tuple[str, ...]:
        """The fields that repeat the text.

        One repeat is enough for a request, which may well be the first turn of only some chats.
        """
        found = [
            path
            for path, count in self._repeating.items()
            if (meaning_of(path) == "ask" or count >= _COPY_SHARE * self._filled[path])
            and not is_in_turns(path)
        ]
        return tuple(found[:_MOST_FIELDS])

    def unread(self) -> tuple[str, ...]:
        """The fields that hold prose which no step reads."""
        found = [path for path, n in self._prose.most_common() if n >= _PROSE_SHARE * self._filled[path]]
        return tuple(found[:_MOST_FIELDS])

    def _judge(self, path: str, strings: list[str], text: "_ReadText") -> None:
        is_known = meaning_of(path) in ("ask", "answer")
        repeats = has_prose = False
        for string in strings:
            if not (is_known or PHRASE.search(string)):
                continue  # An id, an address or a label may well stand in the text too.
            lowered = normalised(string)
            if (lowered.rstrip(". …") or lowered) in text.whole:
                repeats = True
            elif (rest := without(lowered, text.pieces)) != lowered:
                repeats = True
                has_prose |= not is_template(rest) and _is_prose(path, string)
            else:
                has_prose |= _is_prose(path, string)
        if repeats:
            self._repeating[path] += 1
        if has_prose:
            self._prose[path] += 1


@dataclass
class _ReadText:
    """All that steps read of a record, normalised only if some field is to be compared with it."""

    body: str
    example: Example | None

    @functools.cached_property
    def pieces(self) -> list[str]:
        if not (example := self.example):
            return [normalised(self.body)]
        found = [example.system, example.context]
        for turn in example.turns_of("all"):
            found += [turn.reasoning, *(piece for piece in turn.content if isinstance(piece, str))]
        return [normalised(piece) for piece in found if piece]

    @functools.cached_property
    def whole(self) -> str:
        return " ".join([normalised(self.body), *self.pieces]) if self.example else self.pieces[0]


def find_late_prose(records: Sequence[dict[str, Any]], known: frozenset[str]) -> set[str]:
    """The top-level fields that are not `known`, and that hold prose in any of these records."""
    if known.issuperset(itertools.chain.from_iterable(records)):  # Nearly every batch ends here.
        return set()
    late = ((name, value) for r in records for name, value in r.items() if value and name not in known)
    return {name for name, value in late if not _is_one_word(value) and _has_prose(name, value)}


def _has_prose(name: str, value: Any) -> bool:
    fields = (
        field for field in _fields_beside({name: value}, (), ()) if meaning_of(field[0]) != "attachment"
    )
    return any(_is_prose(path, text) for path, inner in fields for text in _first_strings(inner))


def is_in_turns(path: str) -> bool:
    return _IN_TURNS in path


def _fields_beside(holder: Any, path: Path, taken: Collection[Path]) -> Iterator[tuple[str, Any]]:
    """The dotted path and the value of each field that is not `taken`.

    A list is one field, as it is for --text-field, unless something inside it is taken.
    """
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if (inner := (*path, key)) in taken:
            continue
        is_entered = (
            isinstance(value, dict) and len(inner) < _DEEPEST and meaning_of(str(key)) != "attachment"
        )
        if is_entered or any(keys[: len(inner)] == inner for keys in taken):
            yield from _fields_beside(value, inner, taken)
        elif isinstance(value, str | bytes | list | dict):
            yield ".".join(map(str, inner)), value


def _keys_of_turns(example: Example | None, read: Sequence[str]) -> Iterator[tuple[str, Any]]:
    turns = example.turns_of("all") if example else []
    values: dict[str, list[Any]] = {}
    for turn in turns:
        for key, value in turn.extra.items():
            values.setdefault(f"{read[0]}{_IN_TURNS}{key}", []).append(value)
    return iter(values.items())


def _is_one_word(value: Any) -> bool:
    return type(value) is str and not _MAY_BE_PHRASE.search(value)


def _first_strings(value: Any) -> list[str]:
    return list(itertools.islice(_strings(value), _MOST_STRINGS))


def _strings(value: Any) -> Iterator[str]:
    """The strings in a value. JSON inside a string is parsed, since its keys would pass for words."""
    if isinstance(value, list) and value and isinstance(value[0], int | float):
        return  # A vector or a list of tokens is not worth walking.
    for string in strings_in(value):
        yield from strings_in(parsed(string) if len(string) <= _LONGEST_PARSED else string)


def _is_prose(path: str, text: str) -> bool:
    """A sentence or a long run of words. A list of names is none, since most of its words are capitalised."""
    if _ABOUT.search(name := plain_name(path)):
        return False
    if name == "code" and "\n" in text.strip():  # A program has few words, and is training data all the same.
        return True
    initials = _WORD.findall(text := text[:_PROSE_CHARACTERS])
    if name.endswith(_HEADINGS):
        enough = _TITLE_WORDS
    else:
        enough = _SENTENCE_WORDS if _SENTENCE_END.search(text) else _PASSAGE_WORDS
    return len(initials) >= enough and 2 * sum(map(str.isupper, initials)) < len(initials)
