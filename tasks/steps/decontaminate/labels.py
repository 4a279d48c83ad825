"""The labels that benchmarks put around a question, such as "Question:" and "Answer:".

A short item must be found whole, so its label would hide every copy that has another label or none.
Items are searched for as they stand too, so mistaking their first words for a label loses nothing.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...kernels.text.grams import LONGEST, SHORTEST

_LETTER = re.compile(r"\w")
_WORD = r"[\w'’/.#-]{1,24}+"
_FEW_WORDS = rf"{_WORD}(?: {_WORD}){{0,3}}"
_MARKS = r"[\s#*_>•-]{0,16}"  # Markdown's headings, emphasis, quotations and bullets.
_COLON = r"[*_ \xa0]{0,4}+[:：]"
_TAG = rf"[\[<【]\|?{_FEW_WORDS}\|?[\]>】]"
_SENTENCE_END = r"[.?!。？！\n]"

_LEADING_KINDS = (
    rf"{_FEW_WORDS}(?: \([\w ]{{1,24}}\))?{_COLON}(?!//|(?<=\d:)\d)",  # Question 3 (2 points):
    _TAG,  # [INST]
    rf"(?<=\*\*){_FEW_WORDS}\*\*",  # **Problem**
    rf"(?<=# ){_FEW_WORDS}\r?\n",  # A heading.
    r"\(?\w{1,16}(?: ?#?\d{1,6})?(?:\.\d{1,3}){0,3}(?:[.)]\)?\s|[、．）]| [-–—]+ | ?\r?\n)",  # (a), Q1.
    r"(?:question|problem|exercise|task|q) ?#?\d{1,6}\s",
)
_LEADING = re.compile(f"{_MARKS}(?:{'|'.join(_LEADING_KINDS)})", re.IGNORECASE)
_MOST_LABELS = 4

_TRAILING_KINDS = (
    rf"(?<={_SENTENCE_END}){_MARKS}{_FEW_WORDS}{_COLON}",  # Your reply:
    rf"(?<={_SENTENCE_END}){_MARKS}(?:the )?(?:\w{{1,8}} )?(?:answer|response|solution)(?: is)?",
    rf"\banswer{_COLON}",
    rf"{_TAG}(?:assistant|model)?",
)
_TRAILING = re.compile(rf"(?:{'|'.join(_TRAILING_KINDS)})[\s*_]{{0,16}}+\Z", re.IGNORECASE)
_LABEL_ENDINGS = (*":：]>】", "answer", "response", "solution", " is", "assistant", "model")
_LONGEST_TRAILING = 48

# Where one string holds a question and then its choices or its answer, the second part starts with this.
_AFTER_QUESTION = re.compile(
    rf"{_SENTENCE_END}{_MARKS}"
    rf"(?:(?i:answer|(?:answer )?choices|options|solution|response|assistant|答案|A){_COLON}|\(A\)|A\.?\))"
    r"|\n {0,8}A\. "
)
_LONGEST_SHORT_QUESTION = 200  # In characters. A longer one has 13 words, and need not be cut out.

_FEWEST_SHARING = 5
_SHARED_OPENING = re.compile(rf".*(?:{_SENTENCE_END}|[:：])", re.DOTALL)
_SHARED_ENDING = re.compile(rf"(?:{_SENTENCE_END}|\A\s).*", re.DOTALL)


@dataclass(frozen=True)
class Labels:
    """Takes off the usual labels, and the short sentences that all the questions of one file share."""

    opening: str = ""
    ending: str = ""

    @classmethod
    def shared_by(cls, questions: Sequence[str]) -> "Labels":
        distinct = list(set(questions))
        if len(distinct) < _FEWEST_SHARING:
            return cls()
        same_start = os.path.commonprefix(distinct)  # noqa: RUF071
        same_end = os.path.commonprefix([text[::-1] for text in distinct])[::-1]  # noqa: RUF071
        return cls(_if_short(_SHARED_OPENING.match(same_start)), _if_short(_SHARED_ENDING.search(same_end)))

    def unlabelled_forms(self, text: str) -> tuple[str, ...]:
        """Ever shorter forms of the text, of which the last has no labels. A text without labels has none.

        If the last form is surely long enough to be found, it is the only one returned.
        """
        forms = [text]

        def add(form: str) -> bool:
            if is_shorter := len(form) < len(forms[-1]) and bool(_LETTER.search(form)):
                forms.append(form)
            return is_shorter

        if self.ending:
            add(text.removesuffix(self.ending[1:]))
        for _ in range(_MOST_LABELS):
            if not add(_without_trailing(forms[-1])):
                break
        add(forms[-1].removeprefix(self.opening))
        for _ in range(_MOST_LABELS):
            if not ((label := _LEADING.match(forms[-1])) and add(forms[-1][label.end() :])):
                break
        if rest := _AFTER_QUESTION.search(forms[-1], 0, _LONGEST_SHORT_QUESTION):
            add(forms[-1][: rest.start() + 1])
        del forms[0]
        if forms and len(forms[-1].split(None, SHORTEST)) > SHORTEST:
            return (forms[-1],)
        return tuple(forms)


def _without_trailing(text: str) -> str:
    # Few texts end as a label does, and this test is much quicker than the search.
    if not text[-_LONGEST_TRAILING:].rstrip("*_ \t\r\n\xa0").lower().endswith(_LABEL_ENDINGS):
        return text
    label = _TRAILING.search(text, max(0, len(text) - _LONGEST_TRAILING))
    return text[: label.start()] if label else text


def _if_short(shared: re.Match[str] | None) -> str:
    """The shared words if they are few. Longer runs are boilerplate, which the index cuts out by itself."""
    return shared[0] if shared and len(shared[0].split(None, LONGEST)) < LONGEST else ""
