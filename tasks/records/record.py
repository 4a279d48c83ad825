"""A record as steps see it. Steps change it through its methods, which keep track of what they did."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...infra.formats.rejection import Rejection
from .fields import Path
from .texts import Text, TextFields


@dataclass(frozen=True)
class Removal:
    reason: str  # One of a few, by which the report groups records.
    score: float | None = None
    detail: str = ""  # It follows the reason in the audit.


class Edits(NamedTuple):
    """How a record differs from its source. Only this is stored; `edits.apply` puts it into the output."""

    strings: dict[Path, str]  # Strings that were replaced where they stand, at any depth.
    fields: dict[str, Any]  # Top-level fields that were added or given a new value.
    deleted: list[str]
    rebuilt: Sequence[str] = ()  # These of the `fields` must not be fitted to the type of their old column.

    def require_declared(self, adds: Collection[str]) -> None:
        """The Parquet schema is made from what steps declare, so any other field would be lost there."""
        if undeclared := self.new_values().keys() - adds:
            raise AssertionError(f"a step set the field {min(undeclared)!r}, which its `adds` does not name")

    def new_values(self) -> dict[str, Any]:
        """As a table would hold them, with null for a deleted field."""
        return self.fields | dict.fromkeys(self.deleted)


@dataclass(slots=True)
class Record:
    # From a table, the scan reads only the text, the id and the columns that some step asks for.
    fields: dict[str, Any]
    text_fields: TextFields
    content: Text
    index: int = 0  # Its place in the corpus. Inside the scan, its place in the batch.
    outcome: Removal | Rejection | None = None  # None while it is kept.
    revisions: int = 0  # How often something that it had was changed. Adding a field does not count.
    changed_by: int = 0  # Bit n is set if the recipe's record step n has changed it. The scan sets this.
    _strings: dict[Path, str] = field(default_factory=dict)
    _replaced: dict[str, None] = field(default_factory=dict)
    _rebuilt: Sequence[str] = ()

    @property
    def text(self) -> str:
        """The text, or the words of a chat without its system prompt and tools."""
        return self.content.body

    def remove(self, removal: Removal) -> None:
        self.outcome = removal

    def add(self, name: str, value: Any) -> None:
        """Add a field that the step names in `Step.adds`."""
        self.fields[name] = value
        self._replaced[name] = None

    def rewrite(self, edit: Callable[[str], str]) -> None:
        """Pass each string of the text through `edit`, and each string of the fields that repeat it."""
        if changed := self.text_fields.rewrite(self.fields, edit):
            self._strings |= changed
            self._revise()

    def replace_text(self, new: str) -> None:
        """Replace the text, and any copy of it. This works only for a record whose content `is_plain`."""
        old = self.text
        self.rewrite(lambda text: new if text == old else text)

    def update(self, values: dict[str, Any], deleted: list[str]) -> Rejection | None:
        """Set and delete top-level fields. If that leaves no text, the result says so."""
        self.fields.update(values)
        for name in deleted:
            del self.fields[name]
        self._replaced |= dict.fromkeys([*values, *deleted])
        return self._revise()

    def convert(self, values: dict[str, Any], deleted: list[str], text_fields: TextFields) -> None:
        """Like `update`, but the text is in `text_fields` from now on. The values must be plain JSON."""
        self.fields = dict(self.fields)  # The scan still looks for unread prose in the record as it came.
        self.text_fields, self._rebuilt = text_fields, list(values)
        # A table gives every row the columns of all the others, so losing a null is no change.
        is_changed = values or any(self.fields[name] is not None for name in deleted)
        self.outcome = self.update(values, deleted)
        if not is_changed:
            self.revisions -= 1

    def edits(self) -> Edits | None:
        if not (self._strings or self._replaced):
            return None
        return Edits(
            {path: text for path, text in self._strings.items() if path[0] not in self._replaced},
            {name: self.fields[name] for name in self._replaced if name in self.fields},
            [name for name in self._replaced if name not in self.fields],
            [name for name in self._rebuilt if name in self.fields],
        )

    def _revise(self) -> Rejection | None:
        self.revisions += 1
        if isinstance(content := self.text_fields.extract(self.fields), Rejection):
            return content
        self.content = content
        return None
