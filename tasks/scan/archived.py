"""The records of a source that is gone, as the scan needs them: what became of each is known already."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...infra.errors import ShardwiseError
from ...infra.formats.batch import Batch
from ...infra.output.archive import Row
from ..read.sources import Source
from ..records.record import Record
from ..records.texts import Text

BEFORE_ARCHIVING = "removed before its source was archived"  # The report's reason for all such records.

_RECORDS_AT_ONCE = 8192


class Known(NamedTuple):
    fate: str  # "kept", "removed" or "rejected"
    row: Row
    # Only a kept record has these: its place among the published ones, and its fields.
    start: int = 0
    stop: int = 0
    fields: Any = None


def known_records(source: Source, published: Iterable[Batch]) -> Iterator[list[Known]]:
    """Batches of all its records, in input order. `published` has the kept ones."""
    assert source.archived
    kept = (
        (n == 0, *record)
        for batch in published
        for n, record in enumerate(
            zip(batch.starts.tolist(), batch.stops.tolist(), batch.records, strict=True)
        )
    )
    held: list[Known] = []
    count = 0
    for fate, row in source.archived.archive.audit():
        starts_batch, *place = next(kept, (False, 0, 0, None)) if fate == "kept" else (False,)
        if fate == "kept" and not isinstance(place[-1], dict):
            raise mismatch(source)
        if held and (starts_batch or len(held) == _RECORDS_AT_ONCE):
            yield held
            held = []
        held.append(Known(fate, row, *place))
        count += 1
    if count != source.archived.read or next(kept, None):
        raise mismatch(source)
    yield held


def mismatch(source: Source) -> ShardwiseError:
    return ShardwiseError(
        f"The output does not hold the records of {source.uri} as its manifest says. "
        "Add that source back, or run `shardwise verify`."
    )


def before_cuts(record: Record, cuts: Sequence[Row]) -> Text:
    """The text as its duplicates have it. A cut holds the blank lines within it, which also stayed."""
    if not cuts:
        return record.content
    pieces = [record.text] if record.content.is_plain else record.text_fields.strings(record.fields)
    left, lines = iter("\n".join(pieces).split("\n")), list[str]()
    for cut in cuts:
        lines += itertools.islice(left, max(0, cut["first_line"] - 1 - len(lines)))
        for line in cut["text"].split("\n") if cut["text"] else ():
            lines.append(line if line.strip(" \t\r") else next(left, line))
    return Text(text := "\n".join([*lines, *left]), text)
