"""The `where` step: keep the records whose fields meet a condition."""

import functools
from collections.abc import Mapping, Sequence
from typing import ClassVar

from pydantic import Field, field_validator

from ....infra.shards import Json
from ....infra.sizes import counted
from ...records.record import Record, Removal
from ...step import BatchContext, RecordStep
from .condition import INCOMPARABLE, Condition

# Raise this when the same condition would keep other records.
_VERSION = 1

_parsed = functools.lru_cache(maxsize=16)(Condition)


class Where(RecordStep):
    """Keep the records whose fields meet a condition."""

    name = "where"
    caller_options = verbatim_options = ("condition",)
    reason_options: ClassVar = {"condition not met": "condition"}
    missing_field_advice = "Text needs quotes, as in lang == 'de'. Fields that other steps add come too late."

    condition: str = Field(description="A Python expression, such as score >= 3 and meta.lang == 'de'.")

    @field_validator("condition")
    @classmethod
    def _can_be_parsed(cls, condition: str) -> str:
        _parsed(condition)
        return condition

    def reads(self) -> Sequence[str]:
        return _parsed(self.condition).fields

    def cache_data(self) -> Json:
        return [self.condition, _VERSION]

    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        condition, removal = _parsed(self.condition), Removal("condition not met")
        for record in records:
            if not condition.holds(record.fields, context.tally):
                record.remove(removal)

    def warnings(self, tally: Mapping[str, int]) -> list[str]:
        if not (count := tally.get(INCOMPARABLE)):
            return []
        return [
            f"where found {INCOMPARABLE} in {counted(count, 'record')}, such as a word and a number. "
            "Those comparisons count as not met."
        ]
