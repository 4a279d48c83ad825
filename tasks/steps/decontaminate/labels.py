"""The labels that benchmarks put around a question, such as "Question:" and "Answer:".

A short item must be found whole, so its label would hide every copy that has another label or none.
Items are searched for as they stand too, so mistaking their first words for a label loses nothing.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...kernels.text.grams import LONGEST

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
_LONGEST_TRAILING = 160

# Where one string holds a question and then its choices or its answer, the second part starts with this.
_AFTER_QUESTION = re.compile(
    rf"{_SENTENCE_END}{_MARKS}"
    rf"(?:(?i:answer|(?:answer )?choices|options|solution|response|assistant|答案|A){_COLON}|\(A\)|A\.?\))"
    r"|\n {0,8}A\. "
)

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
        return cls(_short(_SHARED_OPENING.match(same_start)), _short(_SHARED_ENDING.search(same_end)))

    def barer_forms(self, text: str) -> list[str]:
        """The text with one label less at a time. The last form has none, and no form is without words."""
        forms = [text]

        def add(form: str) -> None:
            if len(form) < len(forms[-1]) and re.search(r"\w", form):
                forms.append(form)

        if self.ending[1:].strip():
            add(text.removesuffix(self.ending[1:]))
        for _ in range(_MOST_LABELS):
            if not (label := _TRAILING.search(forms[-1], max(0, len(forms[-1]) - _LONGEST_TRAILING))):
                break
            add(forms[-1][: label.start()])
        add(forms[-1].removeprefix(self.opening))
        for _ in range(_MOST_LABELS):
            if not (label := _LEADING.match(forms[-1])):
                break
            add(forms[-1][label.end() :])
        if rest := _AFTER_QUESTION.search(forms[-1]):
            add(forms[-1][: rest.start() + 1])
        return forms[1:]


def _short(shared: re.Match[str] | None) -> str:
    """Longer runs of shared words are boilerplate, which the index cuts out by itself."""
    return shared[0] if shared and len(shared[0].split(None, LONGEST)) < LONGEST else ""
