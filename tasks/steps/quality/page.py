"""One text as the quality rules see it: its measures, and the assumptions that it breaks."""

from functools import cached_property

from ...kernels.quality import c4, char_flags, counting, repeats, splitting
from ..language import model as languages
from .rules import C4, ENGLISH, SPACES, FineWeb, GopherRepetition, Measures, Rules

# Only this many characters are measured, to bound memory. Gopher's longest page, 100,000 words, has fewer.
_MEASURED = 1 << 21
# A text is unspaced if this share of its letters is from scripts without spaces. The share is low, since
# one such character says as much as several letters, and such texts often quote English.
_UNSPACED_SHARE = 0.15
# English prose has a stop word in about every eight tokens, and no other language has this many.
_ENGLISH_STOP_WORD_SHARE = 0.05
_SURELY_FOREIGN = 0.5


class Page:
    def __init__(self, text: str) -> None:
        self.text = text
        self._head = text[:_MEASURED]
        self._table, self._codes = char_flags.flag_table(), char_flags.code_points(self._head)

    @cached_property
    def _tokens(self) -> tuple[splitting.TokenRows, splitting.Hashes]:
        return splitting.split(self._table, self._codes)

    @cached_property
    def _words(self) -> tuple[int, ...]:
        return counting.count_words(*self._tokens)

    @cached_property
    def _lines(self) -> tuple[int, int, int]:
        return repeats.repeated_parts(self._table, self._codes, 1)

    def broken_assumptions(self) -> tuple[str, ...]:
        """Whether it is unspaced or not English. Unclear text counts as English, so that junk is caught."""
        if not self._head.isascii() and counting.unspaced_share(self._table, self._codes) >= _UNSPACED_SHARE:
            return SPACES, ENGLISH
        *_, stops, distinct = self._words
        if distinct > 2 and stops >= _ENGLISH_STOP_WORD_SHARE * len(self._tokens[1]):
            return ()
        found = languages.identify(self._head)
        english = found.pop("en", 0)
        # Close neighbours, such as Croatian and Bosnian, share their probability.
        foreign = english < 0.1 and sum(list(found.values())[:3]) >= _SURELY_FOREIGN
        return (ENGLISH,) if foreign or max(found.values(), default=0) >= _SURELY_FOREIGN else ()

    def measure(self, rules: Rules, spaced: bool) -> tuple[str, Measures]:
        """The text as this set of rules leaves it, and the measures that they bound."""
        if isinstance(rules, C4):
            return self._c4(rules, spaced)
        if isinstance(rules, FineWeb):
            return self.text, self._fineweb(rules)
        return self.text, self._repetition() if isinstance(rules, GopherRepetition) else self._quality()

    def _repetition(self) -> Measures:
        length = len(self._codes) or 1
        paragraphs = repeats.repeated_parts(self._table, self._codes, 2)
        for name, (parts, copies, characters) in ("paragraph", paragraphs), ("line", self._lines):
            yield f"repeated_{name}s", copies / (parts or 1)
            yield f"repeated_{name}_characters", characters / length
        for n, characters in enumerate(repeats.repeated_grams(*self._tokens).tolist()[2:], 2):
            yield f"top_{n}_gram" if n < 5 else f"repeated_{n}_grams", characters / length

    def _quality(self) -> Measures:
        words, characters, lettered, _, stop_words = self._words
        tokens, text = len(self._tokens[1]) or 1, self._head
        yield "words", words * len(self.text) // (len(text) or 1)
        yield "word_length", characters / (words or 1)
        yield "hashes", text.count("#") / tokens
        yield "ellipses", (text.count("...") + text.count("…")) / tokens
        lines, bullets, ellipses = counting.count_marked_lines(self._table, self._codes)
        yield "bullet_lines", bullets / (lines or 1)
        yield "ellipsis_lines", ellipses / (lines or 1)
        yield "tokens_with_letters", lettered / tokens
        yield "stop_words", stop_words

    def _fineweb(self, rules: FineWeb) -> Measures:
        lines, ended, short = counting.count_filled_lines(self._table, self._codes, rules.short_line_length)
        newlines = self._head.count("\n")
        yield "punctuated_lines", ended / (lines or 1)
        yield "short_lines", short / (lines or 1)
        yield "repeated_line_characters", self._lines[2] / (len(self._codes) - newlines or 1)
        yield "newlines", newlines / (len(self._tokens[1]) or 1)

    def _c4(self, rules: C4, spaced: bool) -> tuple[str, Measures]:
        """The text without the lines that C4 drops, and its measures."""
        switches = {
            c4.LOREM_IPSUM: rules.lorem_ipsum,
            c4.CURLY_BRACKET: rules.curly_bracket,
            c4.JAVASCRIPT: rules.javascript_lines,
            c4.POLICY: rules.policy_lines,
            c4.CITATIONS: rules.citations,
            c4.UNPUNCTUATED: rules.unpunctuated_lines and spaced,
        }
        chosen = sum(flag for flag, is_on in switches.items() if is_on)
        least = (rules.min_line_words or 0) if spaced else 1
        longest = rules.max_word_length if spaced and rules.max_word_length else _MEASURED
        kept, sentences, fatal = c4.keep_lines(
            self._table, self._codes, chosen, least, longest, rules.min_sentences or 0
        )
        measures = {
            "lorem_ipsum": fatal == c4.LOREM_IPSUM,
            "curly_bracket": fatal == c4.CURLY_BRACKET,
            "sentences": sentences,
        }
        whole = len(self.text) <= _MEASURED
        return str(kept.data, "utf-32-le", "surrogatepass") if whole else self.text, measures.items()
