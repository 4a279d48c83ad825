"""The four sets of quality rules. An option `min_X` or `max_X` bounds the measure X; null turns it off."""

import functools
import math
from collections.abc import Collection, Iterable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, TypeAdapter, WrapValidator

from ....infra.options import Options
from ...records.record import Removal

# What a rule may assume of a text. The manifest counts the texts that break the assumption by these names.
ENGLISH = "skipped rules that assume English"
SPACES = "skipped rules that assume spaces"

GRAM_MEASURES = [f"top_{n}_gram" if n < 5 else f"repeated_{n}_grams" for n in range(2, 11)]

Measures = Iterable[tuple[str, float]]
Share = Annotated[float | None, Field(ge=0, le=1)]
Ratio = Annotated[float | None, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int | None, Field(ge=0, lt=2**62)]
_UNBOUNDED = 0.0, math.inf
_SHARE: TypeAdapter[float | None] = TypeAdapter(Share)


def _share_or_auto(given: Any, _: object) -> Any:
    return given if given == "auto" else _SHARE.validate_python(given)


# A default that depends on the language is a value of its own, so that a recipe that was saved with all
# its defaults still tells them from what the user chose.
ShareByLanguage = Annotated[float | Literal["auto"] | None, WrapValidator(_share_or_auto)]


def _rule(default: Any, description: str) -> Any:
    return Field(default, description=description)


class Rules(Options):
    name: ClassVar[str]
    assumes: ClassVar[dict[str, str]]  # A measure is skipped for a text that breaks its assumption.

    def skipping(self, broken: Collection[str]) -> dict[str, Any]:
        """Its options, with those turned off whose assumption is broken."""
        return {
            option: None if self.assumes.get(option.partition("_")[2]) in broken else value
            for option, value in self
        }

    @functools.cached_property
    def _bounds(self) -> dict[str, tuple[float, float]]:
        """The least and the most that each measure may be."""
        bounds: dict[str, tuple[float, float]] = {}
        for option, value in self:
            side, _, measure = option.partition("_")
            if value is True:  # A rule that is a switch allows no occurrence at all.
                bounds[option] = 0, 0
            elif value is not None and side in ("min", "max"):
                least, most = bounds.get(measure, _UNBOUNDED)
                bounds[measure] = (value, most) if side == "min" else (least, value)
        return bounds

    def first_failure(self, measures: Measures) -> Removal | None:
        """The reason is the option that would let the text through, and the score is what was measured."""
        bounds = self._bounds
        for measure, value in measures:
            least, most = bounds.get(measure, _UNBOUNDED)
            if value < least or value > most:
                bound = f"min_{measure}" if value < least else f"max_{measure}"
                option = measure if measure in type(self).model_fields else bound  # A switch has no bound.
                return Removal(f"{self.name}.{option}", float(value))
        return None


class GopherRepetition(Rules):
    name = "gopher_repetition"
    assumes: ClassVar = dict.fromkeys(GRAM_MEASURES, SPACES)

    max_repeated_paragraphs: Share = _rule(0.30, "Share of paragraphs that repeat an earlier one.")
    max_repeated_paragraph_characters: Share = _rule(0.20, "Share of characters in those paragraphs.")
    max_repeated_lines: Share = _rule(0.30, "Share of lines that repeat an earlier one.")
    max_repeated_line_characters: Share = _rule(0.20, "Share of characters in those lines.")
    max_top_2_gram: Ratio = _rule(0.20, "Share of characters in the commonest pair of tokens.")
    max_top_3_gram: Ratio = _rule(0.18, "Share of characters in the commonest 3-gram.")
    max_top_4_gram: Ratio = _rule(0.16, "Share of characters in the commonest 4-gram.")
    max_repeated_5_grams: Share = _rule(0.15, "Share of characters in repeated 5-grams.")
    max_repeated_6_grams: Share = _rule(0.14, "Share of characters in repeated 6-grams.")
    max_repeated_7_grams: Share = _rule(0.13, "Share of characters in repeated 7-grams.")
    max_repeated_8_grams: Share = _rule(0.12, "Share of characters in repeated 8-grams.")
    max_repeated_9_grams: Share = _rule(0.11, "Share of characters in repeated 9-grams.")
    max_repeated_10_grams: Share = _rule(0.10, "Share of characters in repeated 10-grams.")


class GopherQuality(Rules):
    name = "gopher_quality"
    assumes: ClassVar = {
        **dict.fromkeys(["words", "hashes", "ellipses", "tokens_with_letters"], SPACES),
        "word_length": ENGLISH,
    }

    min_words: Count = _rule(50, "Words, which are tokens that are not all punctuation.")
    max_words: Count = _rule(100_000, "Words.")
    min_word_length: Ratio = _rule(3, "Mean characters in a word.")
    max_word_length: Ratio = _rule(10, "Mean characters in a word.")
    max_hashes: Ratio = _rule(0.1, "# signs per token.")
    max_ellipses: Ratio = _rule(0.1, "Ellipses per token.")
    max_bullet_lines: Share = _rule(0.9, "Share of lines that start with a bullet or a dash.")
    max_ellipsis_lines: Share = _rule(0.3, "Share of lines that end in an ellipsis.")
    min_tokens_with_letters: ShareByLanguage = _rule(
        "auto", "Share of tokens that hold a letter; auto is 0.8 in English, and 0.65 in other languages."
    )
    min_stop_words: Count = _rule(
        2, "How many different stop words occur. In English: the, be, to, of, and, that, have, with."
    )
    min_stop_word_share: ShareByLanguage = _rule(
        "auto", "Share of stop words, without the two commonest; auto is off in English, and set by language."
    )


class C4(Rules):
    name = "c4"
    assumes: ClassVar = {"sentences": SPACES}

    max_word_length: Count = _rule(1000, "Drop lines with a longer word.")
    citations: bool = _rule(True, "Delete marks such as [12] and [citation needed].")
    unpunctuated_lines: bool = _rule(False, "Drop lines that do not end a sentence.")
    min_line_words: Count = _rule(3, "Drop lines with fewer words.")
    lorem_ipsum: bool = _rule(True, 'Remove pages that say "lorem ipsum".')
    javascript_lines: bool = _rule(True, "Drop lines that mention JavaScript.")
    curly_bracket: bool = _rule(True, "Remove pages that hold a curly bracket.")
    policy_lines: bool = _rule(True, "Drop lines about cookies, privacy policies and terms of use.")
    min_sentences: Count = _rule(5, "Sentences in the lines that stay.")
    rewrite: bool = _rule(True, "The lines that stay become the text; false only judges.")

    def skipping(self, broken: Collection[str]) -> dict[str, Any]:
        by_line = {"max_word_length": None, "unpunctuated_lines": False, "min_line_words": 1}
        return super().skipping(broken) | (by_line if SPACES in broken else {})


class FineWeb(Rules):
    name = "fineweb"
    assumes: ClassVar = dict.fromkeys(["punctuated_lines", "short_lines", "newlines"], SPACES)

    min_punctuated_lines: Share = _rule(0.12, "Share of lines that end a sentence.")
    max_short_lines: Share = _rule(0.67, "Share of lines that are short.")
    short_line_length: int = Field(
        30, ge=0, lt=2**62, description="The characters of the longest short line."
    )
    max_repeated_line_characters: Share = _rule(0.01, "Share of characters in repeated lines.")
    max_newlines: Ratio = _rule(0.3, "Line feeds per token.")


SETS: dict[str, type[Rules]] = {rules.name: rules for rules in (GopherRepetition, GopherQuality, C4, FineWeb)}
