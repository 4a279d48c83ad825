"""The items of the benchmarks that `decontaminate` protects."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ....infra.errors import InputError
from ....infra.formats.field_names import ASKS, TESTS, meaning_of, plain_name
from ....infra.formats.json import codec as json_codec
from ...read.sources import Source
from ...records.fields import columns_of, locate
from ...records.text_names import NoText, choose
from ...records.texts import Text, TextFields, find_fields, record_id
from .files import Warn, benchmark_error, numbered_records
from .labels import Labels

_SAMPLED_ITEMS = 1000
_MOST_FIELDS_IN_WARNING = 10
# Unrelated pages share much with solutions and tests, such as a loop that finds primes, or 1, 2, 3 and on.
_GENERIC_CODE = ("canonical_solution", *TESTS)


class Item(NamedTuple):
    name: str  # Its file, its number there, and its id.
    strings: list[str]
    # The strings that ask the question, without their labels. The item is safe only if one can be found.
    questions: Sequence[str] = ()
    unlabelled: Sequence[str] = ()  # Its strings with some or all of their labels taken off.
    file: str = ""


def read_items(source: Source, wanted: Sequence[str], warn: Warn) -> Iterator[Item]:
    try:
        records = numbered_records(source, warn)
        head = list(itertools.islice(records, _SAMPLED_ITEMS))
        fields = _find_fields(source, [record for _, record in head], wanted)
        if not wanted and (unread := _unread_questions(fields)):
            warn(
                f"the prose in {', '.join(unread)} of {source.uri} is not searched for, only {fields}. "
                "If it holds the questions, name it with decontaminate.field."
            )
        ignored = _ignored_fields(fields, wanted)
        asking = replace(fields, names=_question_fields(fields.names))
        labels = Labels.shared_by([text for _, record in head for text in _questions(asking, record)[:1]])
        file = json_codec.escape_surrogates(source.uri)
        for number, record in itertools.chain(head, records):
            id = record_id(record, "id")
            name = f"{file}:{number}" + (f" ({id[:100]})" if id else "")
            strings = fields.strings({key: value for key, value in record.items() if key not in ignored})
            questions = _questions(asking, record) if len(strings) > 1 else strings
            forms = {text: labels.unlabelled_forms(text) for text in dict.fromkeys([*strings, *questions])}
            yield Item(
                name,
                strings,
                tuple(forms[text][-1] if forms[text] else text for text in questions),
                tuple(itertools.chain(*forms.values())),
                file,
            )
    except InputError as error:
        raise benchmark_error(error) from None


def _find_fields(source: Source, sample: Sequence[dict[str, Any]], wanted: Sequence[str]) -> TextFields:
    # A file needs only one of the `wanted` fields, since each benchmark names its fields differently.
    present = [name for name in wanted if any(locate(record, name) for record in sample)]
    try:
        fields = find_fields(
            source.uri, sample, present or wanted or _question_fields_without_answers(sample)
        )
        # A short question must be found whole, so a `text` that joins it to its answer would hide it.
        if not wanted and fields.only and any(plain_name(name) in ASKS for name in fields.copies):
            apart = [{name: value for name, value in r.items() if name != fields.only} for r in sample]
            with contextlib.suppress(InputError):
                return find_fields(source.uri, apart, ())
        return fields
    except InputError as error:
        if source.format.name != "csv" or source.options.columns:
            raise
        raise InputError(
            f"{error} If the file has no header, name its columns: --set 'read.columns=[question,answer]'."
        ) from None


def _question_fields_without_answers(sample: Sequence[dict[str, Any]]) -> list[str]:
    """The question fields, if no others hold text. Unlike training data, a benchmark may have no answers."""
    try:
        choose(sample, ())
    except LookupError as error:
        if isinstance(error, NoText):
            return [name for record in sample for name in record if plain_name(name) in ASKS]
    return []


def _unread_questions(fields: TextFields) -> list[str]:
    """The fields with prose that are not read, except those whose names show that they are no questions."""
    may_ask = (None, "chat", "context", "ask")
    return [name[:80] for name in fields.unread if meaning_of(name) in may_ask][:_MOST_FIELDS_IN_WARNING]


def _question_fields(names: tuple[str, ...]) -> tuple[str, ...]:
    """Those of these fields that hold the question, rather than its choices or its answer."""
    meanings = ("chat", "history", "context", "ask", "detail")
    asking = [name for name in names if meaning_of(name) in meanings]
    asking = [name for name in asking if plain_name(name) not in ("choices", "options")]
    return tuple(asking or [name for name in names if meaning_of(name) is None] or names)


def _ignored_fields(fields: TextFields, wanted: Sequence[str]) -> set[str]:
    """The fields of an example that are not part of an item, unless the user names them."""
    return {
        name
        for name in (*fields.names, *fields.optional)
        if name not in wanted
        and (meaning_of(name) in ("system", "tools") or plain_name(name) in _GENERIC_CODE)
    }


def _questions(asking: TextFields, record: dict[str, Any]) -> list[str]:
    record = {name: record[name] for path in asking.names for name in columns_of(path) if name in record}
    content = asking.extract(record)
    if isinstance(content, Text) and content.example and content.example.is_chat:
        said = [content.example.context, *(turn.text for turn in content.example.turns_of("prompt"))]
        if any(said):
            return list(filter(None, said))
    return asking.strings(record)
