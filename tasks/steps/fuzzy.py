"""The `fuzzy` step: Jaccard similarity of word 5-grams, estimated by MinHash."""

import math
from typing import TYPE_CHECKING

from pydantic import Field

from ..match.step import Banding, MatchStep

if TYPE_CHECKING:
    import numpy as np

    from ..records.encoded import Encoded

# A pair exactly at the threshold shares a given band this often, and some band at least this often.
_BAND_PROBABILITY = 0.17
_RECALL = 0.94


class Fuzzy(MatchStep):
    """Remove records that share most of their word 5-grams with an earlier one."""

    name = "fuzzy"
    finds_duplicates = "similar"
    reason = "near duplicate"
    lanes = 256
    caller_options = ("threshold",)

    threshold: float = Field(0.8, ge=0.2, le=1, description="The Jaccard similarity that makes a duplicate.")

    def signature_version(self) -> str:
        from ..kernels.dedup import minhash

        return str(minhash.VERSION)

    def signatures(self, texts: "Encoded", device: str = "cpu") -> "np.ndarray":
        from ..kernels.dedup import minhash, minhash_cuda

        sign = minhash_cuda.signer().sign if device == "cuda" else minhash.sign
        return sign(texts.data, texts.offsets)

    def banding(self) -> Banding:
        similarity = min(self.threshold, 0.999)
        # Two lanes are the fewest that keep unrelated records out of each other's buckets.
        rows = min(16, max(2, round(math.log(_BAND_PROBABILITY) / math.log(similarity))))
        bands = math.ceil(math.log(1 - _RECALL) / math.log(1 - similarity**rows))
        return Banding(min(bands, self.lanes // rows), rows, math.ceil(self.threshold * self.lanes))

    def check_gpu(self, device: str) -> dict[str, bool]:
        from ..kernels.dedup import minhash, minhash_cuda
        from ..records.encoded import Encoded, Text

        # In short texts of all lengths every word counts, and the last text spans many blocks.
        words = [
            f"{word}{n}" for n in range(600) for word in ["Word", "GRÖßE", "漢字", "ﬁ㌖", "हिन्दी", "𐐀, "]
        ]
        texts = [" ".join(words[length : 2 * length]) for length in [*range(60), 1800]]
        batch = Encoded.of([Text(text, text) for text in texts])
        signatures, unsure = minhash_cuda.signer().attempt(batch.data, batch.offsets)
        agrees = not unsure.any() and (signatures == minhash.sign(batch.data, batch.offsets)).all()
        return {"MinHash": bool(agrees), **super().check_gpu(device)}
