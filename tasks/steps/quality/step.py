"""The `quality` step: length bounds, and the heuristics of Gopher, C4 and FineWeb."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from pydantic import Field, field_validator, model_validator

from ....infra.options import unknown
from ....infra.shards import Json
from ....infra.sizes import MB
from ...records.record import Record, Removal
from ...step import BatchContext, Needs, RecordStep, Tally
from ..language import model as languages
from .rules import C4, SPACES, Count, FineWeb, GopherQuality, GopherRepetition

RuleSet = Literal["gopher_repetition", "gopher_quality", "c4", "fineweb"]

_VERSION = 1  # Raise this when the same text and options would get another verdict.


class Quality(RecordStep):
    """Remove records by simple measures of their text. The first rule that fails is the reason."""

    name = "quality"
    caller_options = ("rules", "min_characters", "max_characters")

    rules: tuple[RuleSet, ...] = Field(get_args(RuleSet), description="The sets of rules to apply.")
    min_characters: Count = Field(None, description="Not counting white space at either end.")
    max_characters: Count = Field(None, description="Not counting white space at either end.")
    gopher_repetition: GopherRepetition = GopherRepetition.model_validate({})
    gopher_quality: GopherQuality = GopherQuality.model_validate({})
    c4: C4 = C4.model_validate({})
    fineweb: FineWeb = FineWeb.model_validate({})
    annotate: bool = Field(
        False, description="Add the field `quality_reason`: the rule that failed, or null."
    )
    remove: bool = Field(True, description="False keeps every record.")

    @field_validator("rules", mode="before")
    @classmethod
    def _in_fixed_order(cls, given: Any) -> Any:
        given = given.replace(",", " ").split() if isinstance(given, str) else given
        if not isinstance(given, list | tuple):
            return given
        for name in given:
            if name not in get_args(RuleSet):
                raise ValueError(unknown("set of rules", name, get_args(RuleSet)))
        return tuple(name for name in get_args(RuleSet) if name in given)

    @model_validator(mode="after")
    def _check_bounds(self) -> "Quality":
        words = self.gopher_quality
        for measure, least, most in (
            ("characters", self.min_characters, self.max_characters),
            ("words", words.min_words, words.max_words),
            ("word_length", words.min_word_length, words.max_word_length),
        ):
            if least is not None and most is not None and least > most:
                raise ValueError(f"min_{measure} is above max_{measure}, which would remove every record")
        return self

    def adds(self) -> Mapping[str, type]:
        return {"quality_reason": str} if self.annotate else {}

    def removes(self) -> bool:
        return self.remove

    def edits(self) -> Literal["nothing", "text"]:
        return "text" if "c4" in self.rules and self.c4.rewrite else "nothing"

    def needs(self) -> Needs:
        return Needs(memory=languages.RESIDENT + 30 * MB if self.rules else 0)

    def cache_data(self) -> Json:
        return [super().cache_data(), _VERSION, languages.model_checksum()]

    def load(self) -> dict[str, int]:
        if self.rules:
            from .page import Page

            page = Page("Grüße aus Wien.")
            page.broken_assumptions()
            for name in self.rules:
                list(page.measure(getattr(self, name), spaced=True)[1])  # This loads their kernels.
        return {}

    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        for record in records:
            verdict = self._by_length(record.text) or self._by_rules(record.text, context.tally)
            if self.annotate:
                record.add("quality_reason", verdict.reason if isinstance(verdict, Removal) else None)
            if isinstance(verdict, Removal) and self.remove:
                record.remove(verdict)
            elif isinstance(verdict, str) and record.content.is_plain:
                record.replace_text(verdict)

    def _by_length(self, text: str) -> Removal | None:
        if self.min_characters is None and self.max_characters is None:
            return None
        if (length := len(text.strip())) < (self.min_characters or 0):
            return Removal("min_characters", length)
        too_long = self.max_characters is not None and length > self.max_characters
        return Removal("max_characters", length) if too_long else None

    def _by_rules(self, text: str, tally: Tally) -> Removal | str | None:
        """The rule that fails, or else the new text if C4 drops lines of it."""
        if not self.rules:
            return None
        from .page import Page

        page = Page(text)
        tally.update(broken := page.broken_assumptions())
        for name in self.rules:
            rules = getattr(self, name)
            kept, measures = page.measure(rules, spaced=SPACES not in broken)
            if removal := rules.first_failure(measures, broken):
                return removal
            if self.c4.rewrite and kept != page.text:
                page = Page(kept)
        return None if page.text is text else page.text
