"""One text as the quality rules see it: its language and its measures."""

from functools import cached_property
from typing import NamedTuple

from ...kernels.quality import c4, char_flags, counting, repeats, splitting
from ..language import model as languages
from . import stop_words
from .overrides import CHINESE, UNDETECTED
from .rules import C4, ENGLISH, GRAM_MEASURES, SPACES, FineWeb, GopherQuality, Measures, Rules

# Only this many characters are measured, to bound memory. Gopher's longest page, 100,000 words, has fewer.
_MEASURED = 1 << 21
# A text is unspaced if this share of its letters is from scripts without spaces. The share is low, since
# one such character says as much as several letters, and such texts often quote English.
_UNSPACED_SHARE = 0.15
_UNSPACED_WITH_LISTS = ("ja", "th", "zh")
_KANA_IN_JAPANESE = 0.2  # The least share. Chinese may quote a Japanese name or title.
# English prose has a stop word in about every eight tokens, and no other language has this many.
_ENGLISH_STOP_WORD_SHARE = 0.05
# The next three are probabilities that the detector gives.
_SURELY_FOREIGN = 0.5
_CLEARLY_FOREIGN = 0.65  # Below this, a table of foreign letters in an English text can win the guess.
_HARDLY_ENGLISH = 0.1
# The detector is seldom sure of these languages, so their stop words must confirm its guess.
_POORLY_DETECTED = ("so", "sw", "yo")
_ENOUGH_TO_CONFIRM = stop_words.Found(distinct=5, share=0.03)
# It may not guess Yoruba at all, and has no code for some others. Their stop words alone must identify them.
_NOT_GUESSED = (*UNDETECTED, "yo")
_ENOUGH_WITHOUT_GUESS = stop_words.Found(distinct=8, share=0.12)
# What people type for a full stop or a question mark, beside the characters that Unicode gives that name.
_FULL_STOPS = {
    **dict.fromkeys(["as", "bh", "bn", "hi", "mai", "mr", "ne", "or", "pa", "sa"], "|৷"),
    "am": "፡:",
    **dict.fromkeys(["ar", "arz"], "،"),  # Arabic joins a paragraph's sentences with commas.
    "el": ";",
    "hy": ":",
}


class Language(NamedTuple):
    """What is known of a text's language, as far as it changes which rules apply."""

    code: str = "en"
    broken: tuple[str, ...] = ()  # The assumptions of the rules that do not hold.
    has_stop_words: bool = True
    is_clear: bool = False  # It is not English, nor partly English, nor junk that got a weak guess.


_AS_ENGLISH = Language()


class Page:
    """A text with its measures, which are computed when a rule first needs them."""

    def __init__(self, text: str, language: Language = _AS_ENGLISH) -> None:
        self.text, self.language = text, language
        self._head = text[:_MEASURED]
        self._table, self._codes = char_flags.flag_table(), char_flags.code_points(self._head)
        if language.broken:
            self._table = char_flags.flag_table_with(_FULL_STOPS.get(language.code, ""))

    @cached_property
    def _tokens(self) -> tuple[splitting.TokenRows, splitting.Hashes]:
        return splitting.split(self._table, self._codes)

    @cached_property
    def _words(self) -> tuple[int, ...]:
        return counting.count_words(*self._tokens)

    @cached_property
    def _lines(self) -> tuple[int, int, int]:
        return repeats.repeated_parts(self._table, self._codes, 1)

    @cached_property
    def _signs(self) -> tuple[int, int, int]:
        return counting.count_signs(self._codes)

    def in_its_language(self) -> "Page":
        """This page, to be measured in its detected language. A new page assumes English, as most are."""
        language = self._identify()
        return Page(self.text, language) if language.broken else self

    def with_text(self, text: str) -> "Page":
        return Page(text, self.language)

    def _identify(self) -> Language:
        """Detects the language. Unclear text counts as English, so that the full rules catch junk."""
        if self._is_unspaced():
            code = self._unspaced_language()
            return Language(code, (SPACES, ENGLISH), code in _UNSPACED_WITH_LISTS)
        *_, stops, distinct = self._words
        if distinct > 2 and stops >= _ENGLISH_STOP_WORD_SHARE * len(self._tokens[1]):
            return _AS_ENGLISH
        found = dict(languages.identify(self._head))
        english, scores = found.pop("en", 0), list(found.values())
        is_sure, is_mixed = max(scores, default=0) >= _SURELY_FOREIGN, english >= _HARDLY_ENGLISH
        if not is_sure and english < 2 * _HARDLY_ENGLISH:
            for code in found:
                if code in _POORLY_DETECTED and self._confirms(code):
                    return Language(code, (ENGLISH,), is_clear=True)
            for code in _NOT_GUESSED:
                if self._confirms(code, _ENOUGH_WITHOUT_GUESS):
                    return Language(code, (ENGLISH,), is_clear=True)
        # Close neighbours, such as Croatian and Bosnian, share their probability.
        if not is_sure and (is_mixed or sum(scores[:3]) < _SURELY_FOREIGN):
            return _AS_ENGLISH
        code = next(iter(found))
        has_list = stop_words.has_list(code)
        is_mixed |= (
            code in _UNSPACED_WITH_LISTS
        )  # Few of its letters are in that script, or it would be unspaced.
        # Single letters do not confirm a guess, since a table of an alphabet or of codes has them all.
        is_clear = not is_mixed and (
            scores[0] >= _CLEARLY_FOREIGN or (has_list and self._confirms(code, shortest=2))
        )
        return Language(code, (ENGLISH,), has_list, is_clear)

    def _unspaced_language(self) -> str:
        """Judges by the script first, since the detector is slower and confuses Chinese and Japanese."""
        letters, han, kana, thai = counting.count_scripts(self._table, self._codes)
        if 2 * thai > letters:
            return "th"
        if 2 * (han + kana) <= letters:
            code = next(iter(languages.identify(self._head)), "en")
            if code not in ("ja", "zh", *CHINESE):
                return code
        return "ja" if kana > _KANA_IN_JAPANESE * (han + kana) else "zh"

    def _confirms(self, code: str, least: stop_words.Found = _ENOUGH_TO_CONFIRM, shortest: int = 1) -> bool:
        found = stop_words.count(self._head, code, shortest)
        return found is not None and found.distinct >= least.distinct and found.share >= least.share

    def _is_unspaced(self) -> bool:
        if self._head.isascii():
            return False
        # Traditional Amharic has a mark of its own between words.
        if "፡" in self._head and self._head.count("፡") > self._head.count(" "):
            return True
        return counting.unspaced_share(self._table, self._codes) >= _UNSPACED_SHARE

    def measure(self, rules: Rules) -> tuple[str, Measures]:
        """The text as this set of rules leaves it, and the measures that they bound."""
        if type(rules) is C4:  # With pydantic models, `isinstance` is slow enough to show.
            return self._c4(rules)
        if type(rules) is FineWeb:
            return self.text, self._fineweb(rules)
        return self.text, self._quality(rules) if type(rules) is GopherQuality else self._repetition()

    def _repetition(self) -> Measures:
        length = len(self._codes) or 1
        parts, copies, characters = repeats.repeated_parts(self._table, self._codes, 2)
        yield "repeated_paragraphs", copies / (parts or 1)
        yield "repeated_paragraph_characters", characters / length
        parts, copies, characters = self._lines
        yield "repeated_lines", copies / (parts or 1)
        yield "repeated_line_characters", characters / length
        grams = repeats.repeated_grams(*self._tokens).tolist()[2:]
        for name, characters in zip(GRAM_MEASURES, grams, strict=True):
            yield name, characters / length

    def _quality(self, rules: GopherQuality) -> Measures:
        words, characters, lettered, _, distinct = self._words
        tokens, text = len(self._tokens[1]) or 1, self._head
        yield "words", words * len(self.text) // (len(text) or 1)
        yield "word_length", characters / (words or 1)
        hashes, _, ellipses = self._signs
        yield "hashes", hashes / tokens
        yield "ellipses", ellipses / tokens
        lines, bullets, ellipses = counting.count_marked_lines(self._table, self._codes)
        yield "bullet_lines", bullets / (lines or 1)
        yield "ellipsis_lines", ellipses / (lines or 1)
        yield "tokens_with_letters", lettered / tokens
        code, broken, has_stop_words, _ = self.language
        if not broken:
            yield "stop_words", distinct
        is_wanted = rules.min_stop_word_share or (broken and rules.min_stop_words)
        if is_wanted and has_stop_words and (found := stop_words.count(text, code)):
            if broken:
                yield "stop_words", found.distinct
            yield "stop_word_share", found.share

    def _fineweb(self, rules: FineWeb) -> Measures:
        lines, ended, short = counting.count_filled_lines(self._table, self._codes, rules.short_line_length)
        _, newlines, _ = self._signs
        yield "punctuated_lines", ended / (lines or 1)
        yield "short_lines", short / (lines or 1)
        yield "repeated_line_characters", self._lines[2] / (len(self._codes) - newlines or 1)
        yield "newlines", newlines / (len(self._tokens[1]) or 1)

    def _c4(self, rules: C4) -> tuple[str, Measures]:
        """The text without the lines that C4 drops, and its measures."""
        chosen = (
            (c4.LOREM_IPSUM if rules.lorem_ipsum else 0)
            | (c4.CURLY_BRACKET if rules.curly_bracket else 0)
            | (c4.JAVASCRIPT if rules.javascript_lines else 0)
            | (c4.POLICY if rules.policy_lines else 0)
            | (c4.CITATIONS if rules.citations else 0)
            | (c4.UNPUNCTUATED if rules.unpunctuated_lines else 0)
        )
        least, longest = rules.min_line_words or 0, rules.max_word_length or _MEASURED
        kept, is_changed, sentences, fatal = c4.keep_lines(
            self._table, self._codes, chosen, least, longest, rules.min_sentences or 0
        )
        measures = {
            "lorem_ipsum": fatal == c4.LOREM_IPSUM,
            "curly_bracket": fatal == c4.CURLY_BRACKET,
            "sentences": sentences,
        }
        if is_changed and len(self.text) <= _MEASURED:
            return str(kept.data, "utf-32-le", "surrogatepass"), measures.items()
        return self.text, measures.items()
