"""The files that account for records: `removed/`, `rejected/`, `cuts/` and the places in `index/`."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

# Row n of a data file's places file says where its record n came from.
PLACES = pa.schema([("id", pa.string()), ("source", pa.string()), ("record", pa.int64())])
PLACES_SUFFIX = "places.parquet"

REMOVED = pa.schema(
    [
        *PLACES,
        ("step", pa.string()),
        ("reason", pa.string()),
        ("score", pa.float64()),
        *(field.with_name(f"twin_{field.name}") for field in PLACES),
    ]
)

# Lines that were cut out of a record's text. They are counted from 1, in the text as the step found it.
CUTS = pa.schema(
    [
        *PLACES,
        ("step", pa.string()),
        ("reason", pa.string()),
        ("first_line", pa.int32()),
        ("last_line", pa.int32()),
        ("text", pa.string()),
        *(field.with_name(f"twin_{field.name}") for field in PLACES),
    ]
)


def rejected_lines(rows: Iterable[dict[str, Any]]) -> bytes:
    fields = ("source", "record", "reason", "excerpt", "id")
    lines = (json.dumps({name: row[name] for name in fields}, ensure_ascii=False) + "\n" for row in rows)
    return "".join(lines).encode(errors="replace")
