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
        import numpy as np
        from xxhash import xxh3_128_digest

        nothing = bytes(2 * self.lanes)
        hashes = b"".join(
            [
                nothing if identity is None else xxh3_128_digest(identity)
                for identity in texts.identities(self.part)
            ]
        )
        return np.frombuffer(hashes, np.uint16).reshape(-1, self.lanes)

    def banding(self) -> Banding:
        return Banding(bands=1, rows=self.lanes, least=self.lanes)
