"""Which records are compared, and how closely they must agree."""

import math
from typing import NamedTuple

# A pair exactly at the threshold shares a given band this often, and some band at least this often.
_BAND_PROBABILITY = 0.17
_RECALL = 0.94


class Banding(NamedTuple):
    """Records are compared when all `rows` lanes (16-bit numbers) of any of their `bands` agree."""

    bands: int
    rows: int
    least: int  # A duplicate agrees with its twin in at least this many of all lanes.


def minhash_banding(threshold: float, lanes: int) -> Banding:
    """The banding that finds MinHash signatures with this Jaccard similarity."""
    similarity = min(threshold, 0.999)
    # Two lanes are the fewest that keep unrelated records out of each other's buckets.
    rows = min(16, max(2, round(math.log(_BAND_PROBABILITY) / math.log(similarity))))
    bands = math.ceil(math.log(1 - _RECALL) / math.log(1 - similarity**rows))
    return Banding(min(bands, lanes // rows), rows, math.ceil(threshold * lanes))
