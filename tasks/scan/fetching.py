"""Scanned records as their source has them, and parsing them once their edits are applied."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...infra.errors import ShardwiseError
from ...infra.formats.json.lines import split_lines
from ...infra.formats.json.turn_lists import decode_record
from ...infra.formats.ranges import Reader
from ...infra.formats.rejection import Rejection
from ...infra.formats.tables import values as columns
from ...infra.formats.tables.files import present
from ...infra.output.writers import Chunk
from ..kernels.text.lifting import Lifted, lift
from ..read.sources import Source
from ..records.record import Record
from .results import Fate


def fetch(source: Source, reader: Reader, rows: np.ndarray, batch_bytes: int) -> Iterator[Chunk]:
    """Read the records that have these ascending `RECORD` rows, without their edits.

    If the scan stored them whole as edits, the source is not read, and each is an empty object.
    """
    if not (source.stored and (rows["fate"] == Fate.KEPT).all()):
        return reader.fetch(rows["start"], rows["stop"], batch_bytes)
    sizes = rows["notes_size"].astype(np.int64)
    _, counts = np.unique((np.cumsum(sizes) - sizes) // batch_bytes, return_counts=True)
    return (b"{}\n" * count for count in counts.tolist())


@dataclass(frozen=True)
class Fetched:
    """Some records of one source, with their edits."""

    source: Source
    numbers: np.ndarray  # Their places in the corpus.
    is_kept: np.ndarray  # Whether the scan kept each.
    chunk: Chunk
    only_text: bool

    def records(self) -> list[Record]:
        source = self.source
        wanted = source.kept_fields.columns if self.only_text and source.kept_fields else None
        parsed = zip(parse(self.chunk, wanted), self.numbers.tolist(), self.is_kept.tolist(), strict=True)
        return [_as_record(source, *record) for record in parsed]

    def plain_texts(self) -> Lifted | None:
        """The texts in UTF-8, if they are all plain and a kernel can take them out without any parsing."""
        fields, lines = self.source.kept_fields, self.chunk
        if not (fields and fields.only and isinstance(lines, bytes) and self.is_kept.all()):
            return None
        return lift(fields.only.encode(errors="replace"), lines, *split_lines(lines, len(lines)))


def parse(chunk: Chunk, wanted: Sequence[str] | None) -> list[dict[str, Any]]:
    if isinstance(chunk, bytes):
        return [decode_record(line) for line in io.BytesIO(chunk)]
    return columns.rows(chunk.select(names) if (names := present(chunk.schema, wanted)) else chunk)


def _as_record(source: Source, fields: dict[str, Any], index: int, is_kept: bool) -> Record:
    """A record that the scan removed has no edits, so its text is where the source has it."""
    text_fields = source.converted if source.converted and is_kept else source.text_fields(fields)
    if isinstance(content := text_fields.extract(fields), Rejection):
        raise ShardwiseError(f"A record of {source.uri} is not as the scan found it: {content.reason}.")
    return Record(fields, text_fields, content, index)
