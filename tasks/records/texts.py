"""The text and the id of a record, as the steps see them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...infra.errors import InputError
from ...infra.formats.field_names import CHATS, reading_order
from ...infra.formats.json import codec as json_codec
from ...infra.formats.rejection import Rejection, excerpt
from .example import Example
from .fields import Path, columns_of, keys_to, locate, value_at
from .layouts import meanings_of, read_example
from .text_names import choose
from .turns import has_roles
from .values import decoded, from_cell, is_filled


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
class TextFields:
    names: tuple[str, ...]
    # These are read too where a record has them, so that a field which first appears late is not overlooked.
    optional: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " + ".join(self.names)

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """The top-level names to read. A source need not have them all."""
        return tuple(dict.fromkeys(column for path in self._paths for column in columns_of(path)))

    @property
    def cache_data(self) -> list[Sequence[str]]:
        return [self.names, self.optional]

    @functools.cached_property
    def only(self) -> str | None:
        """The name of the field that holds the whole text, if there is just one."""
        return self.names[0] if len(self.names) == 1 and not self.optional else None

    @functools.cached_property
    def _paths(self) -> Sequence[str]:
        # A record's text must not depend on which of its fields the sample happened to show.
        return sorted((*self.names, *self.optional), key=reading_order) if self.optional else self.names

    @functools.cached_property
    def _meanings(self) -> dict[str, str]:
        return meanings_of(self._paths, self.names)

    def values(self, record: dict[str, Any]) -> dict[str, Any]:
        """The fields that the record fills, in reading order."""
        return {name: value for name in self._paths if (value := _read(record, name)) not in (None, "", [])}

    def extract(self, record: dict[str, Any], verbatim: bool = False) -> Text | Rejection:
        """For `verbatim`, see `read_example`."""
        if self.only and type(text := record.get(self.only)) is str:
            return Text(text, text)
        values = {name: _read(record, name) for name in self._paths if name in record or "." in name}
        given = [values.get(name) for name in self.names]
        if not any(isinstance(value, str | list) or has_roles(value) for value in given):
            return self._rejection(record)
        filled = {name: value for name, value in values.items() if is_filled(value)}
        if len(given) == 1 and isinstance(text := given[0], str) and filled.keys() <= set(self.names):
            return Text(text, text)
        try:
            example, body = read_example(filled, self._meanings, verbatim)
            # The first character keeps this apart from a plain text that happens to spell the same JSON.
            return Text("\x00" + example.identity("all"), body, example)
        except RecursionError:
            return Rejection("nested too deeply to compare", "")

    def rewrite(self, record: dict[str, Any], edit: Callable[[str], str]) -> dict[Path, str]:
        """Pass every string in these fields through `edit`, in place. Returns those that changed."""
        changed: dict[Path, str] = {}
        for name in self._paths:
            if not (slot := locate(record, name)):
                continue
            (holder, key), value, path = slot, _read(record, name), keys_to(record, name)
            if isinstance(value, list) and value is not holder[key]:  # The chat was parsed from a string.
                if _rewrite([value], 0, (), edit):
                    holder[key] = changed[path] = json_codec.encode(value)
            else:
                changed |= _rewrite(holder, key, path, edit)
        return changed

    def strings(self, record: dict[str, Any]) -> list[str]:
        found: list[str] = []

        def note(text: str) -> str:
            found.append(text)
            return text

        self.rewrite(record, note)
        return found

    def _rejection(self, record: dict[str, Any]) -> Rejection:
        states = (
            f"{name} is {json_codec.kind_of(value_at(record, name)) if locate(record, name) else 'missing'}"
            for name in self.names
        )
        return Rejection(excerpt("no text: " + ", ".join(states)), excerpt(json_codec.encode(record)))


def _rewrite(holder: Any, key: str | int, path: Path, edit: Callable[[str], str]) -> dict[Path, str]:
    value, changed = decoded(holder[key]), {}
    if isinstance(value, str):
        if (new := edit(value)) != value:
            holder[key] = changed[path] = new
    elif isinstance(value, dict | list):
        for inner in value if isinstance(value, dict) else range(len(value)):
            changed |= _rewrite(value, inner, (*path, inner), edit)
    return changed


def _read(record: dict[str, Any], name: str) -> Any:
    value = decoded(value_at(record, name) if "." in name else record.get(name))
    if isinstance(value, str) and name.lower() in (*CHATS, "tools", "functions"):
        return from_cell(value)
    return value


def find_fields(uri: str, sample: Sequence[dict[str, Any]], wanted: Sequence[str]) -> TextFields:
    """Decide from a source's first records where its text is. `wanted` is the user's own choice."""
    try:
        return TextFields(*choose(sample, wanted))
    except LookupError as error:
        raise InputError(f"{uri}: {json_codec.escape_surrogates(error.args[0])}") from None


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
