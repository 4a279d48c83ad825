"""The text and the id of a record, as the steps see them."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...infra.errors import InputError
from ...infra.formats.field_names import meaning_of, reading_order
from ...infra.formats.json import codec as json_codec
from ...infra.formats.rejection import Rejection, excerpt
from .example import Example
from .fields import Path, columns_of, keys_to, locate, value_at
from .layouts import meanings_of, read_example
from .other_fields import OtherFields, find_late_prose, varied_subset
from .rewriting import Edit, rewrite_field
from .text_names import NoText, choose, field_kinds
from .turns import has_roles, is_answered
from .values import decoded, from_cell, is_filled, parsed

_MOST_NOTED = 1000


@dataclass(slots=True)
class Text:
    whole: str  # Everything, with roles. Two records are identical when this is.
    body: str  # The words alone, without system prompts and tool lists.
    example: Example | None = None  # None for plain text.

    @property
    def is_plain(self) -> bool:
        """Whether it is one string of the record, rather than a chat or several fields."""
        return self.whole is self.body


@dataclass(frozen=True)
class RawInput:
    """What a step reads in place of text, such as HTML, and turns into text."""

    field: str
    option: str  # The one that names the field, for messages.
    formats: tuple[str, ...]  # The formats of web pages that become inputs with the step.


@dataclass(frozen=True)
class TextFields:
    """Where the records of one source have their text. It extracts that text, and passes edits over it."""

    names: tuple[str, ...]  # The main fields, as dotted paths.
    # These are read too where a record has them, so that a field which first appears late is not overlooked.
    optional: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()  # The strings of these fields spell turns, as the cells of a CSV file do.
    copies: tuple[str, ...] = ()  # These repeat part of the text. They are edited with it, but not read.
    unread: tuple[str, ...] = ()  # These hold other prose, of which the user is warned.
    # If the sample was only part of the source: the top-level fields that it filled, and those that it left
    # empty. The scan looks for prose in any field but the filled ones.
    sampled: tuple[str, ...] = ()
    empty: tuple[str, ...] = ()
    raw: str = ""  # The one of the `names` that a step has yet to turn into text. See `RawInput`.

    def __str__(self) -> str:
        return " + ".join(self.names)

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """The top-level names to read. A source need not have them all."""
        return tuple(
            dict.fromkeys(column for path in (*self._paths, *self.copies) for column in columns_of(path))
        )

    @functools.cached_property
    def columns_with_words(self) -> frozenset[str]:
        return frozenset(name for name in self.columns if meaning_of(name) != "attachment")

    @property
    def cache_data(self) -> list[Sequence[str]]:
        return [self.names, self.optional, self.cells, self.copies, *([self.raw] if self.raw else [])]

    @functools.cached_property
    def only(self) -> str | None:
        """The name of the field that holds the whole text, if there is just one."""
        return self.names[0] if len(self.names) == 1 and not self.optional else None

    @property
    def is_one_text(self) -> bool:
        """Whether the records are plain text, or the pieces of one, such as a title and a body."""
        are_pieces = len(self.names) > 1 and "document" in self.meanings.values()
        return bool(self.only) or are_pieces

    @functools.cached_property
    def _paths(self) -> Sequence[str]:
        paths = (*self.names, *self.optional)
        # A record's text must not depend on which of its fields the sample happened to show.
        return sorted(paths, key=reading_order) if "answer" in map(meaning_of, self.optional) else paths

    @functools.cached_property
    def _spelled(self) -> frozenset[str]:
        """The fields in which a string may spell a list."""
        named = (
            name for name in (*self._paths, *self.copies) if meaning_of(name) in ("chat", "history", "tools")
        )
        return frozenset([*named, *self.cells])

    @functools.cached_property
    def _edited(self) -> Sequence[str]:
        return [*(name for name in self._paths if self.meanings[name] != "attachment"), *self.copies]

    @functools.cached_property
    def meanings(self) -> dict[str, str]:
        """What each field that is read is to an example, in reading order."""
        return meanings_of(self._paths, self.names)

    @functools.cached_property
    def _are_all_top_level(self) -> bool:
        return not any("." in name for name in self._paths)

    def extract(self, record: dict[str, Any], verbatim: bool = False) -> Text | Rejection:
        """The text of a record, or a `Rejection` if it has none. For `verbatim`, see `read_example`."""
        if self.only and type(text := record.get(self.only)) is str:
            return Text(text, text)
        values = self.values(record)
        given = [values.get(name) for name in self.names]
        if not any(isinstance(value, str | list) or has_roles(value) for value in given):
            return self._rejection(record)
        filled = {name: value for name, value in values.items() if is_filled(value)}
        if len(given) == 1 and isinstance(text := given[0], str) and filled.keys() <= set(self.names):
            return Text(text, text)
        try:
            example, body = read_example(filled, self.meanings, verbatim)
            # The first character keeps this apart from a plain text that happens to spell the same JSON.
            return Text("\x00" + example.identity("all"), body, example)
        except RecursionError:
            return Rejection("nested too deeply to compare", "")

    def values(self, record: dict[str, Any]) -> dict[str, Any]:
        """What the fields hold, in reading order. Turns that a string spells are parsed."""
        return {name: self._read(record, name) for name in self._paths_in(record)}

    def may_miss_example(self, record: dict[str, Any]) -> bool:
        """Whether the record may be an example in another layout than the one that these fields read."""
        if not any(is_filled(value_at(record, name)) for name in self.names):
            return True
        others = [name for name in record if name not in self.meanings and is_filled(record[name])]
        may_be_reply = any(meaning_of(name) == "answer" or name == "choices" for name in others)
        if may_be_reply and not is_answered(self._read(record, self.names[0])):
            return True
        if self.only:
            return any(meaning_of(name) in ("chat", "ask", "chosen") for name in others)
        is_first_missing = not is_filled(value_at(record, self.names[0]))
        return is_first_missing and any(meaning_of(name) in ("chat", "ask") for name in others)

    def rewrite(self, record: dict[str, Any], edit: Edit) -> dict[Path, str]:
        """Pass every string of the text and of its copies through `edit`, in place.

        It returns the strings that changed, by their paths.
        """
        changed: dict[Path, str] = {}
        for name in self._edited:
            if type(text := record.get(name)) is str and name == self.only:
                if (new := edit(text)) != text:
                    record[name] = changed[(name,)] = new
            elif text is not None or "." in name:
                changed |= self._rewrite(record, name, edit, with_keys=True)
        return changed

    def strings(self, record: dict[str, Any]) -> list[str]:
        """Each string of the text, without those of its copies."""
        found: list[str] = []

        def note(text: str) -> str:
            found.append(text)
            return text

        for name in self._edited:
            if name not in self.copies:
                self._rewrite(record, name, note, with_keys=False)
        return found

    def with_other_fields(self, sample: Sequence[dict[str, Any]]) -> "TextFields":
        """Find the `copies` and the `unread` fields in these records."""
        others, read = OtherFields(), [*self.names, *self.optional]
        for record in varied_subset(sample):
            if isinstance(text := self.extract(record), Text):
                others.add(record, read, text.body, text.example)
        copies = others.copies()
        # So many chats repeat their first turn as `prompt` that one which the sample missed is edited too.
        if meaning_of(self.names[0]) == "chat" and "prompt" not in read and not others.has_seen("prompt"):
            copies += ("prompt",)
        return replace(self, copies=copies, unread=others.unread())

    def with_sampled_fields(self, sample: Sequence[dict[str, Any]]) -> "TextFields":
        """Note which fields these records fill, so that the scan can tell those that first appear later."""
        filled = {
            name for record in varied_subset(sample) for name, value in record.items() if is_filled(value)
        }
        empty = {name for name in sample[0] if name not in filled and name not in self.columns}
        return replace(self, sampled=tuple(sorted(filled)[:_MOST_NOTED]), empty=tuple(sorted(empty)))

    def add_late_prose(self, found: list[str], records: Sequence[dict[str, Any] | Rejection]) -> list[str]:
        """Add to `found` the fields that the sample did not fill, and that hold prose in these records."""
        if not self.sampled:
            return found
        objects = [record for record in records if type(record) is dict]
        late = find_late_prose(objects, frozenset([*self.sampled, *self.columns, *found]))
        return sorted([*found, *late])[:_MOST_NOTED]

    def _rewrite(self, record: dict[str, Any], name: str, edit: Edit, with_keys: bool) -> dict[Path, str]:
        if not (slot := locate(record, name)):
            return {}
        (holder, key), value, path = slot, self._read(record, name), keys_to(record, name)
        is_spelled = isinstance(value, list | dict) and value is not holder[key]
        # A list of tools keeps its spelling. A chat is parsed, so that attachments can be told from words.
        if not is_spelled or (meaning_of(name) == "tools" and parsed(holder[key]) == value):
            return rewrite_field(holder, path, edit, with_keys)
        if not rewrite_field({key: value}, path, edit, with_keys):
            return {}
        holder[key] = json_codec.encode(value)
        return {path: holder[key]}

    def _paths_in(self, record: dict[str, Any]) -> Iterable[str]:
        return filter(record.__contains__, self._paths) if self._are_all_top_level else self._paths

    def _read(self, record: dict[str, Any], name: str) -> Any:
        value = decoded(value_at(record, name) if "." in name else record.get(name))
        if isinstance(value, str) and name in self._spelled:
            found = from_cell(value)
            return found if isinstance(found, list) or has_roles(found) else value
        return value

    def _rejection(self, record: dict[str, Any]) -> Rejection:
        states = (
            f"{name} is {json_codec.kind_of(value_at(record, name)) if locate(record, name) else 'missing'}"
            for name in self.names
        )
        return Rejection(excerpt("no text: " + ", ".join(states)), excerpt(json_codec.encode(record)))


def find_fields(
    uri: str, sample: Sequence[dict[str, Any]], wanted: Sequence[str], wants_examples: bool = False
) -> TextFields:
    """Decide from a source's first records where its text is. `wanted` is the user's own choice."""
    try:
        return TextFields(*choose(sample, wanted, wants_examples)).with_other_fields(sample)
    except LookupError as error:
        raise InputError(f"{uri}: {json_codec.escape_surrogates(error.args[0])}") from None


def find_raw_fields(
    uri: str, sample: Sequence[dict[str, Any]], wanted: Sequence[str], raw: RawInput
) -> TextFields:
    """Like `find_fields`, but the raw field stands for `text`. A source without it needs `wanted` fields."""
    values = [decoded(value_at(record, raw.field)) for record in sample]
    if not sample or any(isinstance(value, str) for value in values):
        names = [raw.field if name == "text" else name for name in wanted]
        names = list(dict.fromkeys(names if raw.field in names else [raw.field, *names]))
        found = find_fields(uri, sample, names) if len(names) > 1 else TextFields((raw.field,))
        return replace(found, raw=raw.field).with_other_fields(sample)
    if wanted and raw.field not in wanted:
        return find_fields(uri, sample, wanted)
    names = [json_codec.escape_surrogates(name[:80]) for name in list(field_kinds(sample))[:40]]
    raise InputError(
        f"{uri}: its first records have no text in the field {raw.field!r}. Their fields: "
        f"{', '.join(names)}. Name the right one with --set {raw.option}=NAME. If the source holds "
        "plain text, name that with --text-field, and it is passed on as it is."
    ) from NoText()


def record_id(record: dict[str, Any], id_field: str) -> str | None:
    """The id as text that UTF-8 can hold; None when it is missing or null."""
    value = value_at(record, id_field) if "." in id_field else record.get(id_field)
    if type(value) is bytes:
        value = decoded(value)
    if type(value) is str:
        return value if value.isascii() else json_codec.escape_surrogates(value)
    if type(value) is int:
        return str(value)
    return None if value is None else json_codec.encode(value).strip('"')
