"""The `exact` step: identical text."""

from typing import TYPE_CHECKING

from ..step import Banding, MatchStep

if TYPE_CHECKING:
    import numpy as np

    from ..records.encoded import Encoded


class Exact(MatchStep):
    """Remove records whose text is identical to an earlier one."""

    name = "exact"
    reason = "identical text"
    lanes = 8  # a 128-bit hash

    def sign(self, texts: "Encoded", device: str = "cpu") -> "np.ndarray":
        import numpy as np
        from xxhash import xxh3_128_digest

        return np.frombuffer(b"".join(map(xxh3_128_digest, texts.wholes())), np.uint16).reshape(
            -1, self.lanes
        )

    def banding(self) -> Banding:
        return Banding(bands=1, rows=self.lanes, least=self.lanes)
