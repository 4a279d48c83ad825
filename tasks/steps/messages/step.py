"""The `messages` step, and the conversion of one record."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from ....infra.formats.field_names import plain_name
from ....infra.formats.json import codec as json_codec
from ....infra.formats.rejection import Rejection
from ....infra.shards import Json
from ...records.openai_form import tools_of
from ...records.record import Record, Removal
from ...records.texts import TextFields
from ...records.values import is_filled
from ...step import BatchContext, Needs, RecordStep
from . import leftovers, notes
from .conversation import conversation_of
from .notes import NotConvertible
from .reading import Reading
from .words import ExampleWords

# Raise this when the same record would be converted differently.
_VERSION = 2
_TURNS = ("messages", "prompt", "chosen", "rejected")
_ATTACHMENTS = ("images", "image", "audio", "audios", "video", "videos")


class Messages(RecordStep):
    """Rewrite every example in TRL's conversational layout, and remove other records."""

    name = "messages"
    converts = (*_TURNS, "tools")

    def converted_fields(self, fields: TextFields | None) -> TextFields:
        return _converted_fields(fields)

    def edits(self) -> Literal["any field"]:
        return "any field"

    def cache_data(self) -> Json:
        return _VERSION

    def needs(self) -> Needs:
        return Needs(effort=4, disk_per_byte=1)  # The scan stores each converted example as an edit.

    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        for record in records:
            try:
                context.tally.update(_convert(record, context))
            except NotConvertible as error:
                record.remove(Removal(error.reason))
                if error.note:
                    context.tally[error.note] += 1
            except RecursionError:
                record.outcome = Rejection("nested too deeply to convert", "")

    def warnings(self, tally: Mapping[str, int]) -> list[str]:
        return notes.warnings(tally)


@functools.lru_cache(maxsize=256)
def _converted_fields(fields: TextFields | None) -> TextFields:
    """Whatever stays of the old text is a copy, so that `pii` and `clean` edit it too."""
    meanings = fields.meanings if fields else {}
    attachments = [name for name, meaning in meanings.items() if meaning == "attachment"]
    old = [name for name, meaning in meanings.items() if meaning not in ("attachment", "verdict")]
    copies = (
        leftovers.PREFIX + path if path.partition(".")[0] in leftovers.RESERVED else path
        for path in (*old, *(fields.copies if fields else ()), *leftovers.TEXT_NAMES)
    )
    optional = dict.fromkeys(["tools", *attachments, *_ATTACHMENTS])
    return TextFields(_TURNS, tuple(optional), copies=tuple(dict.fromkeys(copies)))


def _convert(record: Record, context: BatchContext) -> set[str]:
    """Convert the record in place, and return the notes to count for it."""
    if record.content.example is None or record.content.example.is_document:
        raise NotConvertible(notes.NO_EXAMPLE)
    fields, given = record.text_fields, _unpadded(record, context)
    reading = Reading.of(given, fields)
    if _is_transcript(reading):
        raise NotConvertible(notes.NO_EXAMPLE)
    read, noted = dict(reading.values), reading.notes
    example = reading.example(given)
    new: dict[str, Any] = conversation_of(example, noted)
    if notes.OPEN_ENDED in noted and any(fields.meanings[name] == "answer" for name in fields.names):
        raise NotConvertible(notes.NO_ANSWER)  # Its earlier turns are only the history of its request.
    if not example.rejected and _is_half_a_pair(reading, fields):
        raise NotConvertible(notes.NO_REJECTED)
    if tools := [tool for tool in tools_of(example) if isinstance(tool, dict)]:  # Templates take no others.
        new["tools"] = tools
    new = leftovers.as_plain_json(new)

    # A field of the source is deleted only if the converted example has all its words.
    words, used = ExampleWords(new), list[str]()
    for name, meaning in fields.meanings.items():
        if name not in read:
            used.append(name)  # It is empty, or missing.
        elif meaning == "attachment" or name in reading.kept or _is_read_later(name, context):
            continue
        elif read[name] == new.get(name) or words.covers(read[name]):
            used.append(name)
        else:
            noted.add(notes.PARTLY_READ + name)
    rest, text_fields = leftovers.without(record.fields, used), _converted_fields(fields)

    # A remaining field whose name means something to TRL is renamed, or deleted if it repeats the example.
    for name in [name for name in rest if name in leftovers.RESERVED]:
        value = rest.pop(name)
        may_go = name in leftovers.TEXT_NAMES and name not in read
        if is_filled(value) and not (may_go and words.is_repeated_by(value, list(read.values()))):
            renamed = leftovers.new_name(name, rest)
            rest[renamed] = leftovers.as_plain_json(value)
            noted.add(notes.RENAMED + name)
            if name in leftovers.TEXT_NAMES and renamed not in text_fields.copies:
                text_fields = replace(text_fields, copies=(*text_fields.copies, renamed))
    if is_filled(rest.get("chat_template_kwargs")):
        noted.add(notes.TEMPLATE_OPTIONS)
    _store(record, rest | new, text_fields, context)
    return noted


def _unpadded(record: Record, context: BatchContext) -> dict[str, Any]:
    if context.table is None:
        return record.fields
    from ...records.padding import without_padding

    return without_padding(record.fields, record.text_fields.columns_with_words, context.table)


def _is_transcript(reading: Reading) -> bool:
    """Whether all that it has, beside a system prompt and tools, is a chat written out as one text."""
    said = [name for name in reading.values if reading.meanings[name] not in ("system", "tools")]
    return len(said) == 1 and reading.meanings[said[0]] == "chat" and type(reading.values[said[0]]) is str


def _is_half_a_pair(reading: Reading, fields: TextFields) -> bool:
    """Whether it has a chosen answer, in a source that has rejected ones. It must not pass for a chat."""
    has_pairs = any(reading.meanings[name] == "rejected" for name in fields.names)
    return has_pairs and any(reading.meanings[name] == "chosen" for name in reading.values)


def _is_read_later(name: str, context: BatchContext) -> bool:
    """A field by which a later step groups, such as a `context`, has to stay."""
    return name in context.read_later and plain_name(name) not in leftovers.RESERVED


def _store(record: Record, fields: dict[str, Any], text_fields: TextFields, context: BatchContext) -> None:
    """Give the record these fields. One that is already right is not touched, so it keeps its bytes."""

    def is_same(new: Any, old: Any) -> bool:
        if new is old:
            return True
        # A table may hold 1 as 1.0, which Python takes for equal.
        return new == old and (not context.table or json_codec.encode(new) == json_codec.encode(old))

    old = record.fields
    changed = {
        name: value for name, value in fields.items() if name not in old or not is_same(value, old[name])
    }
    record.convert(changed, [name for name in old if name not in fields], text_fields)
