"""The `exact` step: identical text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .base import Banding, MatchStep

if TYPE_CHECKING:
    import numpy as np

    from ..texts import Text


class Exact(MatchStep):
    """Remove records whose text is identical to an earlier one."""

    name = "exact"
    reason = "identical text"
    lanes = 8  # a 128-bit hash

    def sign(self, texts: Sequence["Text"], device: str = "cpu") -> "np.ndarray":
        import numpy as np
        from xxhash import xxh3_128_digest

        digests = [xxh3_128_digest(text.whole.encode("utf-8", "surrogatepass")) for text in texts]
        return np.frombuffer(b"".join(digests), np.uint16).reshape(-1, self.lanes)

    def banding(self) -> Banding:
        return Banding(bands=1, rows=self.lanes, least=self.lanes)
