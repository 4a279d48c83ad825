"""The `fuzzy` step: Jaccard similarity of word 5-grams, estimated by MinHash."""

from typing import TYPE_CHECKING

from pydantic import Field

from ...infra.shards import Json
from ..match.banding import Banding, minhash_banding
from ..match.step import MatchStep

if TYPE_CHECKING:
    import numpy as np

    from ..records.encoded import Encoded


class Fuzzy(MatchStep):
    """Remove records that share most of their word 5-grams with an earlier one."""

    name = "fuzzy"
    finds_duplicates = "similar"
    reason = "near duplicate"
    lanes = 256
    caller_options = ("threshold",)

    threshold: float = Field(0.8, ge=0.2, le=1, description="The Jaccard similarity that makes a duplicate.")
    symbols: bool = Field(False, description="Count symbols as words in plain text too, as code needs.")

    def signature_data(self) -> Json:
        from ..kernels.dedup import minhash

        return [minhash.VERSION, self.part, self.symbols]

    def signatures(self, texts: "Encoded", device: str = "cpu") -> "np.ndarray":
        from ..match.signatures import minhashes

        return minhashes(texts, self.part, self.symbols, device)

    def banding(self) -> Banding:
        return minhash_banding(self.threshold, self.lanes)

    def check_gpu(self, device: str) -> dict[str, bool]:
        from ..kernels.dedup import minhash, minhash_cuda
        from ..records.encoded import pack

        # In short texts of all lengths every word counts, and the last text spans many blocks.
        words = [
            f"{word}{n}" for n in range(600) for word in ["Word", "GRÖßE", "漢字", "ﬁ㌖", "हिन्दी", "𐐀, "]
        ]
        batch = pack(" ".join(words[length : 2 * length]) for length in [*range(60), 1800])

        def agrees(symbols: bool) -> bool:
            signatures, unsure = minhash_cuda.signer().attempt(*batch, symbols)
            return not unsure.any() and bool((signatures == minhash.sign(*batch, symbols)).all())

        return {"MinHash": agrees(symbols=False) and agrees(symbols=True), **super().check_gpu(device)}
