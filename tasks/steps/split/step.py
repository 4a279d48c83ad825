"""The `split` step: train, validation and test sets that do not leak into each other."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from ....infra.shards import SpanResult
from ....infra.sizes import counted
from ...match.banding import Banding, minhash_banding
from ...step import CorpusStep, ExtraFiles, Needs, RunContext, ScanColumn

if TYPE_CHECKING:
    from ...read.sources import Source
    from ...scan.corpus import Corpus
    from ...scan.decisions import Decisions
    from ...write.parts import Written

_PROMPT_LANES = 256
_GROUP_LANES = 8  # Together they are a 128-bit hash.


class Split(CorpusStep):
    """Divide the kept records into train, validation and test, and keep related records together."""

    name = "split"
    makes_splits = True
    caller_options = ("validation", "test", "by", "seed", "threshold")
    missing_field_advice = "split.by names the field whose records must stay together."

    validation: float = Field(0.05, ge=0, le=1, description="The share of the records for validation.")
    test: float = Field(0, ge=0, le=1, description="The share of the records for testing.")
    by: str | None = Field(None, min_length=1, description="Records that share this field land in one split.")
    seed: int = Field(0, ge=0, lt=1 << 63, description="Another seed gives another division.")
    # Two prompts that are each 0.9 like a third are at least 0.8 alike, and must already share a split when
    # it comes. The default is lower than that, since MinHash only estimates.
    threshold: float = Field(
        0.75, ge=0.2, le=1, description="The Jaccard similarity at which prompts land in one split."
    )

    @model_validator(mode="after")
    def _leave_room_for_training(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1, since the rest is for training")
        return self

    def reads(self) -> Sequence[str]:
        return [self.by] if self.by else []

    def removes(self) -> bool:
        return bool(self.by)

    def needs(self) -> Needs:
        # As in `MatchStep.needs`, for two signatures. The group and the draw take less than one more band.
        return Needs(disk_per_record=2 * (2 * _PROMPT_LANES + 32 * (self._banding().bands + 2)))

    def scan_columns(self, sources: Sequence["Source"], context: RunContext) -> list[ScanColumn]:
        from . import keys

        signature = "<u2", (_PROMPT_LANES,)
        columns = [
            ScanColumn(keys.PROMPTS, signature, keys.VERSION, from_texts=keys.prompts),
            ScanColumn(keys.SYMBOLS, signature, keys.VERSION, from_texts=keys.prompts_with_symbols),
            ScanColumn(keys.DRAWS, "<u8", keys.VERSION, from_texts=keys.draws),
        ]
        if self.by:
            groups = functools.partial(keys.groups, self.by)
            columns.append(ScanColumn(keys.GROUPS, ("<u2", (_GROUP_LANES,)), self.by, from_records=groups))
        return columns

    def decide(self, corpus: "Corpus", context: RunContext) -> "Decisions":
        from ...match.duplicates import find_duplicates
        from ...match.keep_first import Nearest
        from ...scan.decisions import Decisions
        from . import keys
        from .assign import Assigner, assign

        # None of these removes anything. They only say which earlier record each record follows.
        prompts = [
            find_duplicates(name, "", self._banding(), corpus, context, Nearest)
            for name in (keys.PROMPTS, keys.SYMBOLS)
        ]
        equal = Banding(bands=1, rows=_GROUP_LANES, least=_GROUP_LANES)
        groups = find_duplicates(keys.GROUPS, "", equal, corpus, context) if self.by else None
        assigner = Assigner(corpus, prompts, groups, self.validation, self.test, self.seed)
        results = assign(assigner, self.cache_data(), context)
        if removed := sum(piece.rows for result in results for piece in result.value.removals):
            context.warn(
                f"split removed {counted(removed, 'record')} that would have leaked: each has the "
                f"{self.by} of a record in one split, and a prompt similar to that of a record in another."
            )
        if ungrouped := sum(result.value.ungrouped for result in results):
            context.warn(
                f"split.by is {self.by}, which is missing, null or empty in {counted(ungrouped, 'record')}. "
                "Those records are grouped by their prompts alone."
            )
        return Decisions(self.name, "its group and its prompt are in different splits", results)

    def after_write(self, written: Sequence[SpanResult["Written"]], context: RunContext) -> ExtraFiles:
        counts = Counter[str]()
        for result in written:
            counts.update(result.value.splits)
        shares = {"train": 1 - self.validation - self.test, "validation": self.validation, "test": self.test}
        # Archived records may be in a split that has no share any more.
        shares = {name: share for name, share in shares.items() if share or counts[name]}
        for name, share in shares.items():
            if warning := self._size_warning(name, share, counts[name], counts.total()):
                context.warn(warning)
        return ExtraFiles(manifest={"splits": {name: counts[name] for name in shares}})

    def _banding(self) -> Banding:
        return minhash_banding(self.threshold, _PROMPT_LANES)

    def _size_warning(self, name: str, share: float, count: int, total: int) -> str | None:
        """A warning if a split is empty, or has under half or over twice its share of many records."""
        expected = share * total
        is_near_share = expected / 2 <= count <= 2 * expected or abs(count - expected) < 20
        if not total or (count and is_near_share):
            return None
        alike = f"similar prompts or the same {self.by}" if self.by else "similar prompts"
        return (
            f"split: {name} got {count:,} of {counted(total, 'record')}, but its share is {100 * share:g}%. "
            f"Splits are drawn by chance, and records with {alike} stay together. "
            "Try another split.seed or a larger share. If the prompts are mostly one template, raise "
            "split.threshold."
        )
