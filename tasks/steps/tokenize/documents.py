"""Finds the document to tokenize in a record: a text, a chat, or fields that are joined."""

from typing import Any, NamedTuple

from ....infra.errors import ShardwiseError
from ....infra.formats.field_names import meaning_of
from ....infra.formats.rejection import Rejection
from ...records.example import Example
from ...records.texts import TextFields, find_fields
from .plain import joined


class Joined(NamedTuple):
    """An example that is not a chat, such as an instruction and its answer."""

    text: str
    example: Example
    is_exchange: bool  # A title and a body are joined too, but nobody would make a chat of them.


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
    if (example := text.example) is None:
        return text.body
    if example.is_chat:
        return example
    # An empty answer makes no turn, so the names of the fields count too.
    is_exchange = bool(example.turns_of("response")) or "answer" in map(meaning_of, fields.names)
    return Joined(joined(example, text.body), example, is_exchange)
