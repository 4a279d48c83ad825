"""The option `part`, which the steps that find duplicates share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from ..records.example import Part

if TYPE_CHECKING:
    from ..read.sources import Source
    from ..step import RunContext

PartOption = Annotated[Part, Field(description="What to compare of an example: all, prompt or response.")]


def warn_of_plain_text(step: str, part: Part, sources: Sequence["Source"], context: "RunContext") -> None:
    """Warn if `part` is set although some sources have plain text, which has no parts."""
    plain = (s.uri for s in sources if s.kept_fields and s.kept_fields.is_one_text)
    if part != "all" and (first := next(plain, None)):
        others = f" and {more:,} more" if (more := sum(1 for _ in plain)) else ""
        context.warn(
            f"{step}.part is {part}, but the records of {first}{others} are plain text, which is compared "
            "whole. If they have fields for a prompt and a response, name those with --text-field."
        )
