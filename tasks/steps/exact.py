"""The `exact` step: identical text."""

from typing import TYPE_CHECKING

from ..match.banding import Banding
from ..match.step import MatchStep

if TYPE_CHECKING:
    import numpy as np

    from ..records.encoded import Encoded


class Exact(MatchStep):
    """Remove records whose text is identical to an earlier one."""

    name = "exact"
    finds_duplicates = "identical"
    reason = "identical text"
    lanes = 8  # Together they are a 128-bit hash.

    def signatures(self, texts: "Encoded", device: str = "cpu") -> "np.ndarray":
        from ..match.signatures import hashes

        return hashes(texts, self.part)

    def banding(self) -> Banding:
        return Banding(bands=1, rows=self.lanes, least=self.lanes)
