"""Finds the document to tokenize in a record: a text, a chat, or fields that are joined."""

from typing import Any, NamedTuple

from ....infra.errors import ShardwiseError
from ....infra.formats.rejection import Rejection
from ...records.example import Example
from ...records.texts import TextFields, find_fields
from .plain import joined


class Joined(NamedTuple):
    """An example that is not a chat, such as an instruction and its answer."""

    text: str
    example: Example


Document = str | Joined | Example


def documents_of(
    records: list[Any], fields: TextFields | None, wanted: tuple[str, ...], tabular: bool
) -> list[Document]:
    """Without `fields`, the text is looked for in each record, as the scan did."""
    if fields and fields.only:
        # This is a fast path: calling `_document` would take longer than tokenizing a short text.
        texts = [record.get(fields.only) for record in records]
        if set(map(type, texts)) == {str}:
            return texts
    return [
        _document(record, fields or find_fields("data/", [record], wanted), tabular) for record in records
    ]


def _document(record: dict[str, Any], fields: TextFields, tabular: bool) -> Document:
    if isinstance(text := fields.extract(record, verbatim=not tabular), Rejection):
        raise ShardwiseError(
            f"A record in data/ cannot be tokenized ({text.reason}). Run `shardwise verify`."
        )
    if text.example is None:
        return text.body
    return text.example if text.example.is_chat else Joined(joined(text.example, text.body), text.example)
