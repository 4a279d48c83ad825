"""Reads the vectors that records already have in `embedding_field`, and rejects those that are unusable."""

import contextlib
import functools
import itertools
import struct
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....infra.errors import DamagedSource, InputError
from ....infra.formats.json import codec as json_codec
from ....infra.formats.rejection import Rejection, excerpt
from ....infra.packed import Packed
from ....infra.shards import Job, Span
from ...read.sources import Source, for_each_source
from ...read.survey import field_names, first_samples, sampling_stage
from ...records.fields import locate, value_at
from ...records.record import Record
from ...step import RunContext, ScanColumn
from .search import VECTORS, row_type, unit_rows

_NOT_A_NUMBER = str | bytes | list | dict | None


def ready_column(field: str, sources: Sequence[Source], context: RunContext) -> ScanColumn:
    width = _find_width(field, sources, context)
    return ScanColumn(
        VECTORS, row_type(width), [field, width], from_records=functools.partial(_read_vectors, field, width)
    )


def _read_vectors(field: str, width: int, records: Sequence[Record]) -> np.ndarray:
    """A row for each record. One whose vector cannot be used is rejected."""
    layout, values = struct.Struct(f"{width}d"), np.zeros((len(records), width))
    for n, record in enumerate(records):
        try:
            layout.pack_into(values.data, n * layout.size, *(_numbers(record.fields, field) or ()))
        except (struct.error, OverflowError):
            values[n] = 0
    rows = unit_rows(values)
    for record in (records[n] for n in np.flatnonzero(~rows.any(axis=1)).tolist()):
        reason = f"no embedding: {field} {_fault(record.fields, field, width)}"
        record.outcome = Rejection(excerpt(reason), excerpt(record.text))
    return rows


def _fault(record: dict[str, Any], field: str, width: int) -> str:
    """Why the record's vector cannot be used, as the end of a sentence about the field."""
    if not locate(record, field):
        return "is missing"
    if (numbers := _numbers(record, field)) is None:
        return f"is {json_codec.kind_of(value_at(record, field))}, not a list of numbers"
    if len(numbers) != width:
        return f"has the wrong length, {len(numbers)} instead of {width}"
    if other := [value for value in numbers if isinstance(value, _NOT_A_NUMBER)]:
        return f"holds {json_codec.kind_of(other[0])} instead of a number"
    return "holds NaN or infinity" if any(numbers) else "is all zeros"


def _numbers(record: dict[str, Any], field: str) -> list[Any] | None:
    value = value_at(record, field)
    if isinstance(value, str):  # A CSV cell holds it as JSON text.
        with contextlib.suppress(ValueError, RecursionError):
            value = json_codec.decode(value)
    return value if isinstance(value, list) else None


def _find_width(field: str, sources: Sequence[Source], context: RunContext) -> int:
    """The first source that has vectors sets their length."""
    for start, stop in (0, 1), (1, None):  # The first source usually has some, so it is tried alone.
        group = Packed(itertools.islice(sources, start, stop))
        stage = sampling_stage("semantic-width", group, field, functools.partial(_widths, field), int)
        if width := next(filter(None, (result.value for result in context.run(stage))), None):
            return width
    if names := field_names(sources, context.run):
        raise InputError(
            f"semantic.embedding_field: no source begins with a list of numbers in {field!r}. "
            f"The fields are {', '.join(map(repr, names[:20]))}."
        )
    return 1  # There are no records, so any width will do.


def _widths(field: str, job: Job) -> list[int | DamagedSource]:
    """For each source, the commonest length among its first vectors, or 0 if it has none."""

    def width(source: Source, span: Span) -> int:
        for sample in first_samples(source, job):
            vectors = filter(None, (_numbers(record, field) for record in sample))
            if widths := Counter(
                len(vector) for vector in vectors if not isinstance(vector[0], _NOT_A_NUMBER)
            ):
                return widths.most_common(1)[0][0]
        return 0

    return for_each_source(job, width)
