"""A score that a corpus step gives to every record, as a new field and as a ground for removal.

Storing an edit for each record would cost more than a quick model does. So the scores stay in one column, and
both the removals and the field are derived from it when they are needed. A new cutoff thus needs no stage.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...infra.formats.json import codec as json_codec
from ...infra.formats.json.turn_lists import as_object
from ...infra.output.writers import Chunk
from ...infra.storage.arrays import Column

SCORE = np.dtype("<f4")
NOT_SEEN = math.nan  # An earlier step removed the record.
NO_SCORE = -math.inf  # The step could not judge the record. Its field is null, and it is below every cutoff.


@dataclass(frozen=True)
class Scores:
    field: str
    values: Column  # A `SCORE` for each record of the corpus.
    cutoff: float | None  # Records below it are removed.
    hashes: np.ndarray  # For each source, a 64-bit hash of its scores.
    taken_field_advice: str = ""  # As in `Step`.

    def read(self, start: int, stop: int) -> np.ndarray:
        """The scores in double precision, as published. In single precision, a cutoff would be rounded."""
        return self.values.read(start, stop).astype(np.float64)


def with_scores(chunk: Chunk, field: str, scores: np.ndarray) -> Chunk:
    """Append the field to lines or rows, none of which has it yet."""
    if not isinstance(chunk, bytes):
        return chunk.append_column(field, pa.array(scores.astype(np.float64), mask=~np.isfinite(scores)))
    name = json_codec.encode(field).encode()
    return b"".join(
        b"%b,%b:%b}\n"
        % (as_object(line).rstrip()[:-1], name, b"%r" % score if math.isfinite(score) else b"null")
        for line, score in zip(chunk.split(b"\n")[:-1], scores.tolist(), strict=True)
    )
