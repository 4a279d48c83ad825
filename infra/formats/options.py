"""Settings for reading sources: the `read` section of a recipe."""

import codecs
from typing import TYPE_CHECKING, Literal

from pydantic import Field, field_validator

from ..options import Options
from ..sizes import MB, Size
from .registry import FORMATS

if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[*FORMATS]
Quoting = Literal["double", "backslash", "none"]
OutputFormat = Literal["jsonl", "jsonl.gz", "jsonl.zst", "parquet"]

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}


class ReadOptions(Options):
    format: FormatName | None = Field(None, description="Read every source as this. Default: detected.")
    encoding: str | None = Field(None, description="Of every text source, such as cp1251. Default: detected.")
    text_unit: Literal["line", "paragraph", "file"] = Field(
        "line", description="What makes one record of plain text."
    )
    text_separator: str | None = Field(
        None, description="The line between the records of plain text. It takes the place of text_unit."
    )
    separator: str | None = Field(
        None, description="Between CSV cells: comma, semicolon, tab, pipe or a character. Default: detected."
    )
    quoting: Quoting | None = Field(
        None, description="How a quote is written inside a quoted CSV cell. Default: detected."
    )
    header_line: int | None = Field(None, ge=1, description="The line of a CSV's header. Default: detected.")
    columns: tuple[str, ...] | None = Field(
        None, min_length=1, description="Column names, for CSV files that have no header."
    )
    records_key: str | None = Field(
        None, description="The key under which a JSON object holds its array of records. Default: detected."
    )
    max_record_size: Size = Field(256 * MB, description="Larger records are rejected unread.")
    max_depth: int = Field(100, ge=1, le=500, description="Records nested deeper are rejected.")
    max_rejected: float = Field(
        0.1, ge=0, le=1, description="The share of rejected records past which the run fails."
    )
    skip_damaged: bool = Field(False, description="Leave out damaged sources instead of failing.")

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"unknown encoding {name!r}; examples: utf-8, cp1252, shift_jis") from None
        return codecs.lookup(name).name.removesuffix("-sig")  # A byte-order mark is always dropped.

    @field_validator("text_separator")
    @classmethod
    def _normalize_text_separator(cls, given: str | None) -> str | None:
        if given is None:
            return None
        marker = given.strip(" \t\r\n")
        if not marker:
            raise ValueError("expected the text of a marker line; for empty lines, use text_unit: paragraph")
        if "\n" in marker or "\r" in marker:
            raise ValueError("expected a single line, such as <|endoftext|>")
        return "\f" if marker == "\\f" else marker

    @field_validator("separator")
    @classmethod
    def _normalize_separator(cls, given: str | None) -> str | None:
        if given is None:
            return None
        separator = _SEPARATORS.get(given.lower(), given)
        if len(separator) != 1 or separator in '"\r\n':
            raise ValueError("expected comma, semicolon, tab, pipe, space or a single character")
        return separator
