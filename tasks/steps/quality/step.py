"""The `quality` step: length bounds, and the heuristics of Gopher, C4 and FineWeb."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from pydantic import Field, ValidationError, field_validator, model_validator

from ....infra.options import unknown
from ....infra.shards import Json
from ....infra.sizes import MB, counted
from ...records.record import Record, Removal
from ...step import BatchContext, Needs, RecordStep, Tally
from ..language import model as detector
from . import overrides, stop_words
from .rules import C4, ENGLISH, SETS, Count, FineWeb, GopherQuality, GopherRepetition

if TYPE_CHECKING:
    from .page import Language, Page

RuleSet = Literal["gopher_repetition", "gopher_quality", "c4", "fineweb"]

NO_STOP_WORDS = "skipped stop words for lack of a list"

_VERSION = 4  # Raise this when the same text and options would get another verdict.
# Each punctuation mark is a token, so languages with longer words or more commas than English have fewer
# tokens with letters. Tables of numbers and markup have fewer still.
_LETTERED_IN_ENGLISH, _LETTERED_ELSEWHERE = 0.8, 0.65


@functools.cache
def _page_class() -> type["Page"]:
    """Imports `Page` late, since it needs Numba, and only once, since an import for each record is slow."""
    from .page import Page

    return Page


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
    languages: dict[str, overrides.Overrides] = Field(
        {}, description="For a language code, the options of the rules that differ for its texts."
    )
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

    @field_validator("languages", mode="before")
    @classmethod
    def _read_languages(cls, given: Any) -> Any:
        return overrides.by_code(given or {}) if given is None or isinstance(given, Mapping) else given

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

    @model_validator(mode="after")
    def _check_languages(self) -> "Quality":
        for code, changes in self.languages.items():
            try:
                self._overridden(changes, broken=() if code == "en" else (ENGLISH,))
            except ValidationError as error:
                problem = error.errors()[0]
                place = ".".join(map(str, ["languages", code, *problem["loc"]]))
                raise ValueError(f"{place}: {problem['msg'].removeprefix('Value error, ')}") from None
        return self

    def _overridden(self, changes: overrides.Overrides, broken: Sequence[str]) -> "Quality":
        """A copy of this step with these changes, and without the rules whose assumptions are `broken`.

        Those rules are turned off first, so that a language's own options can turn them on again.
        """
        options = self.model_dump(exclude={"languages"})
        options |= {name: getattr(self, name).skipping(broken) for name in SETS}
        return Quality.model_validate(overrides.merged(options, changes))

    @functools.cached_property
    def _resolved(self) -> dict["Language", "Quality"]:
        return {}

    def _for_language(self, language: "Language") -> "Quality":
        """The options for the texts of one language, with a number or null in place of each `auto`."""
        if language not in self._resolved:
            step = self._overridden(self.languages.get(language.code, {}), language.broken)
            words, automatic = step.gopher_quality, dict[str, float | None]()
            if words.min_tokens_with_letters == "auto":
                lettered = _LETTERED_ELSEWHERE if language.is_clear else _LETTERED_IN_ENGLISH
                automatic["min_tokens_with_letters"] = lettered
            if words.min_stop_word_share == "auto":
                # A user who lowers Gopher's two stop words would not want a stricter rule in their place.
                is_on = language.broken and (words.min_stop_words or 0) >= 2
                automatic["min_stop_word_share"] = stop_words.least_share(language.code) if is_on else None
            self._resolved[language] = step._overridden({"gopher_quality": automatic}, broken=())
        return self._resolved[language]

    def adds(self) -> Mapping[str, type]:
        return {"quality_reason": str} if self.annotate else {}

    def removes(self) -> bool:
        return self.remove

    def edits(self) -> Literal["nothing", "text"]:
        steps = [self, *(self._overridden(changes, broken=()) for changes in self.languages.values())]
        return "text" if any("c4" in step.rules and step.c4.rewrite for step in steps) else "nothing"

    def needs(self) -> Needs:
        return Needs(memory=detector.RESIDENT + 35 * MB if self.rules or self.languages else 0)

    def cache_data(self) -> Json:
        return [super().cache_data(), _VERSION, detector.model_checksum(), stop_words.version()]

    def load(self) -> dict[str, int]:
        if self.rules or self.languages:
            page = _page_class()("Grüße aus Wien.").in_its_language()
            for name in self.rules:
                list(page.measure(getattr(self, name))[1])  # This loads their kernels.
        return {}

    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        for record in records:
            verdict = self._judge(record.text, context.tally)
            if self.annotate:
                record.add("quality_reason", verdict.reason if isinstance(verdict, Removal) else None)
            if isinstance(verdict, Removal) and self.remove:
                record.remove(verdict)
            elif isinstance(verdict, str) and record.content.is_plain:
                record.replace_text(verdict)

    def warnings(self, tally: Mapping[str, int]) -> list[str]:
        if not (unchecked := tally.get(NO_STOP_WORDS)):
            return []
        return [
            f"quality passed {counted(unchecked, 'record')} in languages for which it has no stop words, so "
            "keyword spam may be among them. Leave those languages out with language.keep, or accept this "
            "with quality.languages.CODE.min_stop_words=null."
        ]

    def _judge(self, text: str, tally: Tally) -> Removal | str | None:
        """The rule that fails, or else the new text if C4 drops lines of it."""
        if not self.languages and ((removal := self._by_length(text)) or not self.rules):
            return removal  # The language makes no difference, so it is not looked for.
        page = _page_class()(text).in_its_language()
        step = self._for_language(page.language)
        for assumption in page.language.broken:
            tally[assumption] += 1
        verdict = step._by_length(text) or step._by_rules(page)
        is_wanted = "gopher_quality" in step.rules and step.gopher_quality.min_stop_words
        if is_wanted and not page.language.has_stop_words and not isinstance(verdict, Removal):
            tally[NO_STOP_WORDS] += 1
        return verdict

    def _by_length(self, text: str) -> Removal | None:
        if self.min_characters is None and self.max_characters is None:
            return None
        if (length := len(text.strip())) < (self.min_characters or 0):
            return Removal("min_characters", length)
        too_long = self.max_characters is not None and length > self.max_characters
        return Removal("max_characters", length) if too_long else None

    def _by_rules(self, page: "Page") -> Removal | str | None:
        text = page.text
        for name in self.rules:
            rules = getattr(self, name)
            kept, measures = page.measure(rules)
            if removal := rules.first_failure(measures):
                return removal
            if self.c4.rewrite and kept != page.text:
                page = page.with_text(kept)
        return None if page.text is text else page.text
