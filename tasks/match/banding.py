"""Which records are compared, and how closely they must agree."""

from typing import NamedTuple


class Banding(NamedTuple):
    """Records are compared when all `rows` lanes (16-bit numbers) of any of their `bands` agree."""

    bands: int
    rows: int
    least: int  # A duplicate agrees with its twin in at least this many of all lanes.
