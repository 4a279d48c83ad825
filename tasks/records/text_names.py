"""Which fields hold the text, judged by their names in a source's first records."""

import difflib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ...infra.formats.field_names import (
    ANSWERS,
    ASKS,
    ATTACHMENTS,
    CHATS,
    DETAILS,
    PLAIN,
    PREFERENCES,
    RARE_ANSWERS,
    REASONING,
    SETUP,
)
from ...infra.formats.json.codec import kind_of
from .fields import locate, value_at

_EXCHANGE = (*ASKS, *DETAILS, *ANSWERS, *PREFERENCES)
_ROLES = {
    **dict.fromkeys(CHATS, "chat"),
    **dict.fromkeys(ASKS, "ask"),
    **dict.fromkeys(ANSWERS, "answer"),
    "system_prompt": "system",
    "functions": "tools",
}
_LISTED = 40

Sample = Sequence[dict[str, Any]]
Choice = tuple[tuple[str, ...], tuple[str, ...]]  # the fields with the text, and optional further ones


class NoText(LookupError):
    """These records hold no text, though later ones might."""


def role_of(name: str) -> str:
    """One word for names that mean the same, so that `output` in one source equals `response` in another."""
    return _ROLES.get(name.lower(), name.lower())


def reading_order(name: str) -> int:
    """Sorts a request before its details, and those before its answers."""
    return next((n for n, word in enumerate(_EXCHANGE) if word == name.strip().lower()), -1)


def choose(sample: Sample, wanted: Sequence[str]) -> Choice:
    """Raises LookupError, with a message for the user, when nothing fits or several things do."""
    if wanted:
        return _validate_wanted(sample, tuple(dict.fromkeys(wanted)))
    if not sample:
        return ("text",), ()
    if len(sample) == 1 and _holds_columns(sample[0]):
        raise LookupError(
            "it seems to hold whole columns in one record. Save one object for each record, "
            "or insist on this one with --text-field."
        )
    # A field that only a few records have does not compete with one that most have.
    counts = Counter(name for record in sample for name, value in record.items() if _is_text(value))
    found = {choice: max(counts[name] for name in choice[0]) for choice in _candidates(sample, counts)}
    common = [choice for choice, count in found.items() if 2 * count >= max(found.values())]
    if (("text",), ()) in common:
        return ("text",), ()
    common = [choice for choice in common if [name.lower() for name in choice[0]] == ["text"]] or common
    if any(role_of(names[0]) == "chat" for names, _ in common):
        # Chat data sets often repeat their first turns as `prompt` and the like.
        common = [choice for choice in common if role_of(choice[0][0]) == "chat"]
    if len(common) == 1:
        return common[0]
    candidates = " or in ".join(" + ".join(names) for names, _ in common)
    problem = f"the text could be in {candidates}" if common else "no field with a usual name holds text"
    error = LookupError if common else NoText
    raise error(f"{problem}. {_listing(sample)} Name the right one with --text-field.")


def _is_text(value: Any) -> bool:
    return isinstance(value, str | bytes | list)


def _holds_columns(record: dict[str, Any]) -> bool:
    """Whether it is a table as `{"id": [...], "text": [...]}`, which would pass for one long chat."""
    lengths = {len(value) if isinstance(value, list) else 0 for value in record.values()}
    if len(lengths) != 1 or min(lengths) < 2 or any(role_of(name) == "chat" for name in record):
        return False
    return any(isinstance(value[0], str) for value in record.values())


def _candidates(sample: Sample, counts: Counter[str]) -> Iterator[Choice]:
    present = dict.fromkeys(name for record in sample for name, value in record.items() if value is not None)

    def among(known: Sequence[str]) -> list[str]:
        return [name for word in known for name in present if name.strip().lower() == word]

    for name in among(("text", *PLAIN, *CHATS)):
        if counts[name]:
            sides = among(PREFERENCES) if _is_chat(sample, name) else []
            yield (
                (name, *sides),
                _in_source_case(sample, (*SETUP, *ATTACHMENTS)) if _is_chat(sample, name) else (),
            )
    details, answers = among((*DETAILS, *REASONING)), among((*ANSWERS, *PREFERENCES)) or among(RARE_ANSWERS)
    # Where both occur, `prompt` only repeats `instruction` and `input`, so `instruction` wins.
    asks = [[name] for name in among(["instruction"]) or among(ASKS) if counts[name]]
    if answers and (asks or details or len(answers) > 1):
        for ask in asks or [[]]:
            names = (*ask, *details, *answers)
            further = _in_source_case(sample, (*DETAILS, *ANSWERS, *PREFERENCES, *SETUP))
            if any(counts[name] for name in names):
                yield names, tuple(name for name in further if name not in names)


def _is_chat(sample: Sample, path: str) -> bool:
    return role_of(path) == "chat" or any(isinstance(value_at(record, path), list) for record in sample)


def _in_source_case(sample: Sample, known: Sequence[str]) -> tuple[str, ...]:
    """These names in the letter case that the source gives them."""
    spellings = {name.lower(): name for record in sample for name in record}
    return tuple(spellings.get(word, word) for word in known)


def _validate_wanted(sample: Sample, wanted: tuple[str, ...]) -> Choice:
    for path in wanted:
        if sample and not any(locate(record, path) for record in sample):
            paths = {name.lower(): name for name in field_kinds(sample)}
            nearest = difflib.get_close_matches(path.lower(), paths, n=1)
            hint = f"; did you mean {paths[nearest[0]]!r}?" if nearest else "."
            raise NoText(f"--text-field {path} is not in its first records{hint} {_listing(sample)}")
    values = [value for path in wanted for record in sample if (value := value_at(record, path)) is not None]
    if values and not any(map(_is_text, values)):
        raise LookupError(f"--text-field {' + '.join(wanted)} holds no text. {_listing(sample)}")
    setup = _in_source_case(sample, SETUP) if any(_is_chat(sample, path) for path in wanted) else ()
    return wanted, tuple(name for name in setup if name not in wanted)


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
