"""The `fuzzy` step: Jaccard similarity of word 5-grams, estimated by MinHash."""

import math
from typing import TYPE_CHECKING

from pydantic import Field

from ..step import Banding, MatchStep

if TYPE_CHECKING:
    import numpy as np

    from ..records.encoded import Encoded

# A pair exactly at the threshold shares a given band this often, and some band at least this often.
_BAND_CHANCE = 0.17
_RECALL = 0.94


class Fuzzy(MatchStep):
    """Remove records that share most of their word 5-grams with an earlier one."""

    name = "fuzzy"
    reason = "near duplicate"
    lanes = 256

    threshold: float = Field(0.8, ge=0.2, le=1, description="The Jaccard similarity that makes a duplicate.")

    def signing(self) -> str:
        from ..kernels.dedup import minhash

        return f"{self.name} {minhash.VERSION}"

    def sign(self, texts: "Encoded", device: str = "cpu") -> "np.ndarray":
        from ..kernels.dedup import minhash, minhash_cuda

        sign = minhash_cuda.signer().sign if device == "cuda" else minhash.sign
        return sign(texts.data, texts.offsets)

    def banding(self) -> Banding:
        similarity = min(self.threshold, 0.999)
        # Two lanes are the fewest that keep unrelated records out of each other's buckets.
        rows = min(16, max(2, round(math.log(_BAND_CHANCE) / math.log(similarity))))
        bands = math.ceil(math.log(1 - _RECALL) / math.log(1 - similarity**rows))
        return Banding(min(bands, self.lanes // rows), rows, math.ceil(self.threshold * self.lanes))
