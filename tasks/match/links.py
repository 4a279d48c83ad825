"""The rows that the stages of matching hand to each other."""

import numpy as np

ENTRY = np.dtype([("key", "<u8"), ("record", "<i8")])  # One band of one record.
CANDIDATE = np.dtype([("earlier", "<i8"), ("later", "<i8")])  # Two records that share a small bucket.

# A link ties a record to a possible twin. The kernel `keep_first` explains the fields.
# Only the UNSEARCHED links of `semantic` have a `cluster`.
LINK = np.dtype(
    [
        ("record", "<i8"),
        ("other", "<i8"),
        ("score", "<f4"),
        ("kind", "u1"),
        ("slots", "u1"),
        ("cluster", "<u2"),
    ]
)
