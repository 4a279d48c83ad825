"""The `extract` step: replace a page's HTML by its main text."""

import functools
import importlib.metadata
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from ....infra.errors import InputError
from ....infra.formats.pages.counts import CUT_SHORT, NOT_A_PAGE
from ....infra.formats.rejection import Rejection
from ....infra.shards import Json
from ....infra.sizes import MB, counted
from ...records.fields import Path, keys_to, value_at
from ...records.record import Record, Removal
from ...records.texts import RawInput, TextFields
from ...records.values import decoded, is_filled
from ...step import BatchContext, Needs, RecordStep
from . import extractors

# Raise this when the same page would give another text.
_VERSION = 2
_TEXT = "text"
_NO_HTML = "records with no HTML"
_OLD_TEXT = "old texts replaced"
_UNDECODABLE = "texts with undecodable characters"


class Extract(RecordStep):
    """Replace the HTML of web pages by their main text. WARC and HTML files become inputs."""

    name = "extract"
    caller_options = ("extractor", "field")
    converts = (_TEXT,)

    extractor: extractors.Name = Field(
        "resiliparse", description="resiliparse is fast. trafilatura finds the main text more often."
    )
    field: str = Field("html", min_length=1, description="The field with the HTML, in JSON, CSV or tables.")

    def raw_input(self) -> RawInput:
        return RawInput(self.field, "extract.field", ("warc", "html"))

    def converted_fields(self, fields: TextFields | None) -> TextFields:
        return _converted_fields(fields)

    def edits(self) -> Literal["any field"]:
        return "any field"

    def cache_data(self) -> Json:
        try:
            versions = [importlib.metadata.version(name) for name in (self.extractor, "fastwarc", "w3lib")]
        except importlib.metadata.PackageNotFoundError as error:
            raise InputError(
                f"The extract step needs {error.name}, which is not installed. "
                "In Shardwise's folder, run: pip install '.[html]'"
            ) from None
        return [super().cache_data(), versions, _VERSION]

    def needs(self) -> Needs:
        # The scan stores each main text as an edit.
        if self.extractor == "trafilatura":
            return Needs(memory=100 * MB, effort=100, disk_per_byte=0.1)
        return Needs(memory=50 * MB, effort=10, disk_per_byte=0.1)

    def load(self) -> dict[str, int]:
        extractors.load(self.extractor)
        return {}

    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        for record in records:
            if field := record.text_fields.raw:
                self._convert(record, field, context)
                context.alive()
            else:
                context.tally[_NO_HTML] += 1

    def raw_to_text(self, raw: str) -> str:
        return extractors.load(self.extractor)(raw).strip()

    def warnings(self, tally: Mapping[str, int]) -> list[str]:
        others = {
            name.removeprefix(NOT_A_PAGE): n for name, n in tally.items() if name.startswith(NOT_A_PAGE)
        }
        listed = ", ".join(f"{name} {others[name]:,}" for name in sorted(others, key=lambda k: -others[k]))
        found = [f"extract passed over the WARC records that are not pages: {listed}."] if others else []
        if count := tally.get(CUT_SHORT):
            found.append(f"The crawler cut {counted(count, 'page')} short, so the text may end early.")
        if count := tally.get(_NO_HTML):
            found.append(
                f"extract passed on {counted(count, 'record')} unchanged, from sources that hold text and "
                "no HTML. If one does hold HTML, name its field with extract.field, or call the file .html."
            )
        if count := tally.get(_OLD_TEXT):
            found.append(
                f"extract replaced the field 'text' that {counted(count, 'record')} already had. "
                "To keep it, rename it in the source."
            )
        if count := tally.get(_UNDECODABLE):
            found.append(
                f"extract found U+FFFD, which stands for undecodable bytes, in {counted(count, 'text')}. "
                "If HTML files declare the wrong encoding, name the right one with read.encoding."
            )
        return found

    def _convert(self, record: Record, field: str, context: BatchContext) -> None:
        if not isinstance(html := decoded(value_at(record.fields, field)), str):
            record.outcome = Rejection(f"no HTML: {field} is not text", "")
            return
        try:
            text = self.raw_to_text(html)
        except MemoryError:
            raise
        except Exception as error:  # Its message may quote the page.
            record.outcome = Rejection(f"{self.extractor} failed on it ({type(error).__name__})", "")
            return
        if not text:
            record.remove(Removal("no main text"))
            return
        if "\ufffd" in text:
            context.tally[_UNDECODABLE] += 1
        if field != _TEXT and is_filled(record.fields.get(_TEXT)):
            context.tally[_OLD_TEXT] += 1
        outer, *inner = keys_to(record.fields, field)
        values = {str(outer): _without(record.fields[str(outer)], tuple(inner))} if inner else {}
        deleted = [] if inner or outer == _TEXT else [str(outer)]
        record.convert(values | {_TEXT: text}, deleted, _converted_fields(record.text_fields))


@functools.lru_cache(maxsize=256)
def _converted_fields(fields: TextFields | None) -> TextFields:
    """The same fields, with `text` in place of the HTML. Those of a source without HTML do not change."""
    if fields is None:
        return TextFields((_TEXT,))
    if not fields.raw:
        return fields
    names = tuple(_TEXT if name == fields.raw else name for name in fields.names)
    copies = tuple(name for name in fields.copies if name.partition(".")[0] != _TEXT)
    return TextFields(names, fields.optional, copies=copies)


def _without(holder: Any, path: Path) -> Any:
    """A copy of a nested value that lacks what the path leads to."""
    copy = holder.copy()
    if len(path) > 1:
        copy[path[0]] = _without(holder[path[0]], path[1:])
    else:
        del copy[path[0]]
    return copy
