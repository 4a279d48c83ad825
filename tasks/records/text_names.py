"""Which fields hold the text, judged by their names in a source's first records."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ...infra.formats import field_names as usual
from ...infra.formats.field_names import ROLE_KEYS, SETUP, meaning_of, plain_name, reading_order
from ...infra.formats.json.codec import kind_of
from .fields import locate, value_at
from .repeats import UNSPACED, holds, is_template, normalised, strings_in, without
from .turns import has_roles, has_speakers, is_answered, logged_answers
from .values import decoded, from_cell, is_filled

_LISTED = 40  # An error message lists at most this many fields.
_COMPARED = 100  # How many records decide what a field holds, or whether it repeats another.
# These are read even if they first appear after the sample.
_LATE_BESIDE_CHATS = (*SETUP, *usual.PREFERENCES, "images", "image", "audio", "audios", "video", "videos")
_LATE_IN_EXCHANGES = (*_LATE_BESIDE_CHATS, *usual.DETAILS, *usual.ANSWERS, "reasoning", "reasoning_content")
# These pairs of answers may be whole chats, with the request inside them.
_NEED_NO_REQUEST = ("chosen", "rejected", "conversation")
_SPELLED_ROLE = re.compile(rf"""["']({"|".join(ROLE_KEYS)})["'] ?:""")
_IDENTIFIER = re.compile(r"[A-Za-z0-9_.-]{1,40}")
_NUMBER = re.compile(r"-?[0-9.]{1,30}(e-?[0-9]+)?")
# A question or a command has three words or its own punctuation, unlike a file name or a search term.
_REQUEST = re.compile(rf"\S\s++\S++\s++\S|[?？؟.:]\s*+\Z|[{UNSPACED}]{{4}}")
_MAY_BE_NUMBERS = (*usual.CHATS, "pos", "neg", "positive", "negative")

Record = dict[str, Any]
Sample = Sequence[Record]


class Choice(NamedTuple):
    """One way to read the text. These become the first fields of a `TextFields`."""

    names: tuple[str, ...]
    optional: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()  # Those of the names whose strings spell turns.


class NoText(LookupError):
    """These records hold no text, though later ones might."""


def choose(sample: Sample, wanted: Sequence[str], wants_examples: bool = False) -> Choice:
    """Choose the fields that hold the text, or check those that the user `wanted`.

    It raises LookupError, with a message for the user, when no choice fits or several do.
    With `wants_examples`, the fields of an example win over a plain text beside them, even over a `text`.
    """
    if wanted:
        return _validate_wanted(sample, tuple(dict.fromkeys(wanted)))
    if not sample:
        return Choice(("text",))
    if len(sample) == 1 and _holds_columns(sample[0]):
        raise LookupError(
            "it seems to hold whole columns in one record. Save one object for each record, "
            "or insist on this one with --text-field."
        )
    found = _Names(sample, wants_examples).choices()
    if len(found) == 1:
        return found[0]
    candidates = " or in ".join(" + ".join(choice.names) for choice in found)
    problem = f"the text could be in {candidates}" if found else "no field with a usual name holds text"
    error = LookupError if found else NoText
    raise error(f"{problem}. {_listing(sample)} Name the right one with --text-field.")


class _Names:
    """The fields of a sample, and the ways in which they could make up a text."""

    def __init__(self, sample: Sample, wants_examples: bool = False) -> None:
        self._sample, self._wants_examples = sample, wants_examples
        self._counts = Counter(name for record in sample for name, v in record.items() if _is_text(v))
        self._present = dict.fromkeys(name for r in sample for name, v in r.items() if v is not None)
        # Beside other text, a `code` of "E42" is a label, and a CSV file's `turns` of "3" is a count.
        labels = [name for name in self._with_text(["code"]) if self._matches(name, _IDENTIFIER)]
        labels += [name for name in self._with_text(_MAY_BE_NUMBERS) if self._matches(name, _NUMBER)]
        if any(meaning_of(name) and name not in labels for name in self._counts):
            for name in labels:
                del self._counts[name]

    def choices(self) -> list[Choice]:
        plain = [self._plain_text(name) for name in self._with_text(("text", *usual.PLAIN))]
        chats = [self._chat(name) for name in self._with_text_or_turns(usual.CHATS)]
        exchanges = self._exchanges()
        found = {choice: self._count(choice.names) for choice in (*plain, *chats, *exchanges)}
        # A field that only a few records have does not compete with one that most have.
        common = [choice for choice, count in found.items() if count and 2 * count >= max(found.values())]
        if self._wants_examples:
            examples = [c for c in common if c in exchanges or self._holds_turns(c.names[0], c in chats)]
            common = examples or common
        # A passage beside a request and an answer is read with them or repeats them, and is no rival.
        for exchange in [choice for choice in common if choice in exchanges]:
            common = [c for c in common if c not in plain or not self._belongs(c.names[0], exchange.names)]
        if texts := [choice for choice in common if [name.lower() for name in choice.names] == ["text"]]:
            return [choice for choice in texts if choice.names == ("text",)] or texts
        if any(choice in chats for choice in common):
            # Chat data sets often repeat their first turns as `prompt` and the like.
            return [choice for choice in common if choice in chats or choice in plain]
        return common

    def _named(self, known: Iterable[str]) -> list[str]:
        """The sample's fields that have one of these names, in the order of the names."""
        order = {word: n for n, word in enumerate(known)}
        names = [name for name in self._present if "." not in name and plain_name(name) in order]
        return sorted(names, key=lambda name: order[plain_name(name)])

    def _with_text(self, known: Iterable[str]) -> list[str]:
        """The fields of these names that hold text in some record."""
        return [name for name in self._named(known) if self._counts[name]]

    def _with_text_or_turns(self, known: Iterable[str]) -> list[str]:
        """The fields of these names that hold text or a turn in some record."""
        return [name for name in self._named(known) if self._count([name])]

    def _count(self, names: Sequence[str]) -> int:
        """In how many records the commonest of these fields holds text or turns."""
        return max(self._counts[n] or sum(has_roles(r.get(n)) for r in self._sample) for n in names)

    def _mostly(self, names: Sequence[str], test: Callable[[Record], bool]) -> bool:
        """Whether the test holds for most of the first records that fill all these fields."""
        records = [r for r in self._sample if all(is_filled(r.get(name)) for name in names)][:_COMPARED]
        return 2 * sum(map(test, records)) > len(records)

    def _holds_turns(self, name: str, is_named_as_chat: bool) -> bool:
        values = (_parsed_cell(record.get(name)) for record in self._sample)
        return any(isinstance(v, list | dict) if is_named_as_chat else has_roles(v) for v in values)

    def _plain_text(self, name: str) -> Choice:
        """The choice of a field that is named as plain text. It may still turn out to hold a chat."""
        is_list = any(isinstance(record.get(name), list) for record in self._sample)
        if is_list and self._mostly([name], lambda record: has_speakers(record[name])):
            return self._chat(name)
        return Choice((name,), _optional(self._sample, [name], SETUP) if is_list else ())

    def _chat(self, name: str) -> Choice:
        if not any(isinstance(_parsed_cell(record.get(name)), list | dict) for record in self._sample):
            return Choice((name,), _optional(self._sample, [name], SETUP))  # A dialogue written out as text.
        names = [name, *self._preferences()]
        if len(names) == 1 and self._mostly([name], lambda record: _is_unanswered(record[name])):
            answers = self._with_text_or_turns(usual.ANSWERS) or self._logged_replies()
            if answers:
                names += [*self._with_text(usual.REASONING), *answers]
        return self._choice(names, _LATE_BESIDE_CHATS)

    def _logged_replies(self) -> list[str]:
        """The fields that hold an API's whole reply, with the answer inside it."""
        names = self._named((*usual.ANSWERS, "choices")) if self._wants_examples else []
        return [
            name for name in names if any(logged_answers(_parsed_cell(r.get(name))) for r in self._sample)
        ]

    def _preferences(self) -> list[str]:
        if sides := self._with_text_or_turns((*usual.CHOSEN, *usual.REJECTED)):
            return sides
        candidates = self._with_text_or_turns(usual.CANDIDATES)
        return candidates if len(candidates) > 1 and not self._named(usual.ANSWERS) else []

    def _exchanges(self) -> list[Choice]:
        """The ways to read the fields as a request with its answer, or with a better and a worse one."""
        details = self._named(usual.DETAILS)
        found = []
        for asks in self._asks():
            request = asks or [name for name in details if plain_name(name) in ("input", "inputs")]
            sides = self._preferences()
            answers = self._named(usual.ANSWERS) + sides
            if not request and not all(plain_name(side).startswith(_NEED_NO_REQUEST) for side in sides):
                answers = self._named(usual.ANSWERS)  # Without a query, `pos` holds parts of speech.
            if request and not answers:
                answers = self._rare_answers(request)
            choices = self._named(usual.CHOICES) if asks and answers else []
            choices = choices if len(choices) > 1 else []
            has_choices = bool(asks and self._with_text(("choices", "options")))
            if not (has_choices or (answers and (asks or details or len(answers) > 1))):
                continue
            # Beside two answers, reasoning is a judge's, and belongs to neither.
            names = [*asks, *details, *choices, *([] if sides else self._named(usual.REASONING)), *answers]
            if request:
                passages = [name for name in self._with_text(usual.PASSAGES) if name not in names]
                asked, answered = request[0], (answers or request)[0]
                if self._wants_examples:
                    passages = [name for name in passages if not self._renders(name, asked, answered)]
                if any(self._stands_alone(name, asked, answered) for name in passages):
                    continue
                names += [name for name in passages if self._adds_to(names, name)]
            found.append(self._choice(sorted(names, key=reading_order), _LATE_IN_EXCHANGES, bool(sides)))
        return found

    def _asks(self) -> list[list[str]]:
        """The ways to read the request. A `prompt` often only renders the `instruction` or the `question`."""
        asks = self._with_text((*usual.ASKS, "anchor"))
        for name in asks[::-1]:
            others = [other for other in asks if other != name]
            if plain_name(name) != "instruction" and any(self._quotes(name, other) for other in others):
                asks.remove(name)
        if asks and plain_name(asks[0]) == "instruction":
            read = [asks[0], *self._named(usual.DETAILS)]
            return [[asks[0], *(name for name in asks[1:] if self._adds_to(read, name))]]
        return [[name] for name in asks] or [[]]

    def _rare_answers(self, request: list[str]) -> list[str]:
        """The answer of a record that has none under a usual name."""
        answers = self._named(usual.RARE_ANSWERS)[:1] or self._with_text(("code",))
        if plain_name(request[0]) in ("query", "anchor"):
            answers = answers or self._with_text(("passage", "document"))
        is_code = any(plain_name(name) in ("code", "canonical_solution") for name in answers)
        return answers + self._with_text(usual.TESTS) if is_code else answers

    def _belongs(self, passage: str, names: Sequence[str]) -> bool:
        """Whether the field `passage` is one of these fields, or only repeats them."""
        if passage in names:
            return True
        is_beside = self._mostly([passage], lambda record: any(is_filled(record.get(n)) for n in names))
        return is_beside and not self._adds_to(names, passage)

    def _quotes(self, outer: str, inner: str) -> bool:
        return self._mostly([outer, inner], lambda record: holds(record[outer], record[inner]))

    def _stands_alone(self, passage: str, request: str, answer: str) -> bool:
        """Whether it is a `text` that renders the other two, or one that has them as its metadata."""
        if passage.lower() != "text":
            return False
        may_be_metadata = plain_name(request) not in ("instruction", "question", "problem")
        if may_be_metadata and self._mostly([passage, request], lambda r: not _is_request(r[request])):
            return True
        return self._quotes(passage, request) and self._quotes(passage, answer)

    def _renders(self, passage: str, request: str, answer: str) -> bool:
        """Whether it is a `text` that was made from the request and the answer, and so is not their context.

        Quoting the whole request is enough, since it may word the answer in another way.
        """
        if passage.lower() != "text" or not self._quotes(passage, request):
            return False
        return self._quotes(passage, answer) or self._mostly([request], lambda r: _is_request(r[request]))

    def _adds_to(self, names: Sequence[str], name: str) -> bool:
        """Whether this field says something that these do not, in the records that have both."""

        def adds(record: Record) -> bool:
            read = [record.get(other) for other in names]
            if not any(map(is_filled, read)) or holds(read, record[name]):
                return False
            text = normalised(" ".join(strings_in(record[name])))
            rest = without(text, map(normalised, strings_in(read)))
            return not (holds(text, record.get(names[0])) and rest != text and is_template(rest))

        return self._mostly([name], adds)

    def _choice(self, names: Sequence[str], late: Sequence[str], has_sides: bool = False) -> Choice:
        """These fields with their optional ones. `has_sides` says that they hold a preference pair."""
        if has_sides:
            late = [word for word in late if meaning_of(word) != "reasoning"]
        further = _setup(self._sample, names)
        # OpenAI's preference files hold the chat and its tools inside `input`.
        if "input" in names and any(has_roles(value_at(r, "input.messages")) for r in self._sample):
            names = ["input.messages" if name == "input" else name for name in names]
            late = [word for word in late if word != "input"]
            further.append("input.tools")
        further += self.verdicts(names)
        return Choice(
            tuple(names), _optional(self._sample, names, late, further), _cells(self._sample, names)
        )

    def verdicts(self, names: Sequence[str]) -> list[str]:
        """The fields that say which of two answers is better, or whether a single answer is good."""
        meanings = set(map(meaning_of, names))
        if "candidate" in meanings:
            return self._named(usual.VERDICTS)
        if "chat" in meanings or "completion" in map(plain_name, names):
            return list(filter(self._is_boolean, self._named(("label", "kto_tag"))))
        return []

    def _matches(self, name: str, pattern: re.Pattern[str]) -> bool:
        return self._mostly([name], lambda record: bool(pattern.fullmatch(str(record[name])[:50])))

    def _is_boolean(self, name: str) -> bool:
        return self._mostly([name], lambda record: str(record[name]).lower() in ("true", "false"))


def _parsed_cell(value: Any) -> Any:
    """The list or the object that a string holds, as in a CSV cell. Any other value stays as it is."""
    value = decoded(value)
    return from_cell(value) if isinstance(value, str) else value


def _is_request(value: Any) -> bool:
    return any(map(_REQUEST.search, strings_in(value)))


def _is_unanswered(chat: Any) -> bool:
    return has_roles(chat := _parsed_cell(chat)) and not is_answered(chat)


def _setup(sample: Sample, read: Sequence[str]) -> list[str]:
    """The fields that hold a system prompt, tools or attachments for those that are `read`."""
    present = dict.fromkeys(name for record in sample for name in record if "." not in name)
    found = [name for name in present if meaning_of(name) in ("system", "tools", "attachment")]
    if any(is_filled(r.get(name)) for name in found if plain_name(name) in usual.ATTACHMENTS for r in sample):
        found = [name for name in found if plain_name(name) not in usual.RARE_ATTACHMENTS]
    # `instructions` is the system prompt only in OpenAI's Responses format.
    if not ("input" in read and any(has_roles(record.get("input")) for record in sample)):
        found = [name for name in found if plain_name(name) != "instructions"]
    return found


def _cells(sample: Sample, names: Sequence[str]) -> tuple[str, ...]:
    """The fields in which most strings spell turns. One answer that happens to spell a chat stays text."""
    found = []
    for name in names:
        values = (decoded(value_at(record, name)) for record in sample)
        strings = [value for value in values if value and isinstance(value, str)][:_COMPARED]
        likely = filter(_SPELLED_ROLE.search, strings)
        if 2 * sum(has_roles(from_cell(string)) for string in likely) > len(strings):
            found.append(name)
    return tuple(found)


def _optional(
    sample: Sample, names: Sequence[str], late: Sequence[str], further: Sequence[str] = ()
) -> tuple[str, ...]:
    """The fields to read beside `names` wherever a record has them.

    `late` are usual names that may first appear after the sample. They get the letter case that the source
    has for them. `further` are fields that were found in the sample.
    """
    spellings = {name.lower(): name for record in sample for name in record}
    # A late name is not read if the sample shows it holding something else, as a `chosen` of true or false.
    unfit = {
        name for r in sample for name, v in r.items() if name.lower() in usual.PREFERENCES and v is not None
    }
    found = dict.fromkeys([*(spellings.get(word, word) for word in late), *further])
    return tuple(name for name in found if name not in names and name not in unfit)


def _is_text(value: Any) -> bool:
    return isinstance(value, str | bytes | list)


def _holds_columns(record: dict[str, Any]) -> bool:
    """Whether it is a table as `{"id": [...], "text": [...]}`, which would pass for one long chat."""
    lengths = {len(value) if isinstance(value, list) else 0 for value in record.values()}
    if len(lengths) != 1 or min(lengths) < 2 or any(meaning_of(name) == "chat" for name in record):
        return False
    return any(isinstance(value[0], str) for value in record.values())


def _validate_wanted(sample: Sample, wanted: tuple[str, ...]) -> Choice:
    for path in wanted:
        if sample and not any(locate(record, path) for record in sample):
            paths = {name.lower(): name for name in field_kinds(sample)}
            nearest = difflib.get_close_matches(path.lower(), paths, n=1)
            hint = f"; did you mean {paths[nearest[0]]!r}?" if nearest else "."
            raise NoText(f"--text-field {path} is not in its first records{hint} {_listing(sample)}")
    values = [value for path in wanted for record in sample if (value := value_at(record, path)) is not None]
    if values and not any(_is_text(value) or has_roles(value) for value in values):
        raise LookupError(f"--text-field {' + '.join(wanted)} holds no text. {_listing(sample)}")
    cells = _cells(sample, [path for path in wanted if path.lower() != "text"])
    has_turns = bool(cells) or any(isinstance(value, list) or has_roles(value) for value in values)
    late = SETUP if has_turns or any(meaning_of(path) == "chat" for path in wanted) else ()
    further = _setup(sample, wanted)
    if not has_turns:
        further = [name for name in further if len(wanted) > 1 and meaning_of(name) == "attachment"]
    if has_turns or len(wanted) > 1:
        further += _Names(sample).verdicts(wanted)
    return Choice(wanted, _optional(sample, wanted, late, further), cells)


def field_kinds(sample: Sample) -> dict[str, str]:
    """What each field holds, by its dotted path, outer fields first."""
    kinds: dict[str, str] = {}
    level = [("", record) for record in sample]
    for _ in range(3):
        fields = [(prefix + name, value) for prefix, holder in level for name, value in holder.items()]
        for path, value in fields:
            if kinds.get(path, "null") == "null":
                kinds[path] = kind_of(value)
        level = [(path + ".", value) for path, value in fields if isinstance(value, dict)]
    return kinds


def _listing(sample: Sample) -> str:
    fields = [f"{path[:80]} ({kind})" for path, kind in field_kinds(sample).items()]
    more = f" and {len(fields) - _LISTED} more" if len(fields) > _LISTED else ""
    return f"Fields found: {', '.join(fields[:_LISTED]) or 'none'}{more}."
