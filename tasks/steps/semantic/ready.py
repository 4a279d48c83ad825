"""Vectors that the records bring along in `embedding_field`: how long they are, and which can be used."""

import contextlib
import functools
import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....infra.formats.json import codec as json_codec
from ....infra.formats.rejection import Rejection, excerpt
from ....infra.shards import Extent, Facts, Job, Span, Stage, cache_key
from ...read.sources import Readers, Source, guarded, unpack_stage
from ...read.survey import first_samples
from ...records.fields import columns_of, locate, value_at
from ...records.texts import Text
from .vectors import unit_rows

FIELDS_SHOWN = 20
_NO_NUMBER = str | bytes | list | dict | None


@dataclass(frozen=True)
class ReadyVectors:
    field: str
    width: int

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of(self.field)

    def take(self, records: Sequence[Any], found: list[Text | Rejection]) -> np.ndarray:
        """A row for each record. One whose vector cannot be used becomes a rejection in `found`."""
        layout, values = struct.Struct(f"{self.width}d"), np.zeros((len(records), self.width))
        for n, (record, text) in enumerate(zip(records, found, strict=True)):
            if isinstance(text, Text):
                with contextlib.suppress(struct.error, OverflowError):
                    layout.pack_into(values.data, n * layout.size, *(_numbers(record, self.field) or ()))
                    continue
                values[n] = 0
        rows = unit_rows(values)
        for n in np.flatnonzero(~rows.any(axis=1)).tolist():
            if isinstance(text := found[n], Text):
                reason = f"no embedding: {self.field} {self._fault(records[n])}"
                found[n] = Rejection(excerpt(reason), excerpt(text.body))
        return rows

    def _fault(self, record: dict[str, Any]) -> str:
        if not locate(record, self.field):
            return "is missing"
        if (numbers := _numbers(record, self.field)) is None:
            return f"is {json_codec.kind_of(value_at(record, self.field))}, not a list of numbers"
        if len(numbers) != self.width:
            return f"has the wrong length, {len(numbers)} instead of {self.width}"
        if other := [value for value in numbers if isinstance(value, _NO_NUMBER)]:
            return f"holds {json_codec.kind_of(other[0])} instead of a number"
        return "holds NaN or infinity" if any(numbers) else "is all zeros"


def _numbers(record: dict[str, Any], field: str) -> list[Any] | None:
    value = value_at(record, field)
    if isinstance(value, str):  # as a CSV cell holds it
        with contextlib.suppress(ValueError, RecursionError):
            value = json_codec.decode(value)
    return value if isinstance(value, list) else None


def width_stage(sources: Sequence[Source], field: str) -> Stage:
    """For each source, the commonest `width` among its first vectors, or else its `fields`."""
    extents = [
        Extent(cache_key(source.key, field), source.uri, 1, min(source.file.size, 1 << 20), source)
        for source in sources
    ]
    return Stage(
        "semantic-width",
        extents,
        functools.partial(_width, field),
        needs=unpack_stage,
        keep_after_publish=True,
    )


def _width(field: str, job: Job) -> list[Facts]:
    readers = Readers(job.given)

    def width(span: Span) -> Facts:
        names: dict[str, None] = {}
        for sample in first_samples(span.extent.payload, readers, job):
            vectors = filter(None, (_numbers(record, field) for record in sample))
            if widths := Counter(len(vector) for vector in vectors if not isinstance(vector[0], _NO_NUMBER)):
                return {"width": widths.most_common(1)[0][0]}
            names |= dict.fromkeys(excerpt(name) for record in sample for name in record)
        return {"fields": list(names)[:FIELDS_SHOWN]}

    return [guarded(span, width) for span in job.spans]
