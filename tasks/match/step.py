"""The base of the steps that match records by their signatures."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from ...infra.shards import Json
from ..step import CorpusStep, Needs, RunContext, ScanColumn
from .banding import Banding
from .parts import PartOption, warn_of_plain_text

if TYPE_CHECKING:
    import numpy as np

    from ..read.sources import Source
    from ..records.encoded import Encoded
    from ..scan.corpus import Corpus
    from ..scan.decisions import Decisions


class MatchStep(CorpusStep):
    """A step that removes a record when its signature agrees with that of an earlier kept record."""

    gpu = "possible"
    lanes: ClassVar[int]
    reason: ClassVar[str]

    part: PartOption = "all"

    @abstractmethod
    def signatures(self, texts: "Encoded", device: str = "cpu") -> "np.ndarray":
        """A row of 16-bit lanes for each text. A row of zeros never matches."""

    @abstractmethod
    def banding(self) -> Banding: ...

    def signature_data(self) -> Json:
        """All that the signatures depend on. Options that are left out can change without a new scan."""
        return self.part

    def needs(self) -> Needs:
        # A lane takes 2 bytes. A band's key takes 16 while it is matched, and 16 more in the index.
        return Needs(disk_per_record=2 * self.lanes + 32 * self.banding().bands)

    def check_gpu(self, device: str) -> dict[str, bool]:
        from .grouping import agrees_with_cpu

        return {"grouping": agrees_with_cpu(device)}

    def scan_columns(self, sources: Sequence["Source"], context: RunContext) -> list[ScanColumn]:
        warn_of_plain_text(self.name, self.part, sources, context)
        row = "<u2", (self.lanes,)
        return [ScanColumn(self.name, row, self.signature_data(), from_texts=self.signatures)]

    def decide(self, corpus: "Corpus", context: RunContext) -> "Decisions":
        from .duplicates import find_duplicates

        return find_duplicates(self.name, self.reason, self.banding(), corpus, context)
