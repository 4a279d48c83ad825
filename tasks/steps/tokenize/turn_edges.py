"""Learns from a few sample chats how a template opens and ends the assistant's turns.

A turn starts where the generation prompt stops, since a model writes all that follows. It ends with the
token at which a model should stop, which is the last thing that the template writes for that turn.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...records.openai_form import Message
from .omissions import TAG
from .rendering import render_chat
from .templates import ChatTemplate

# A marker is a special token, or what looks like one: tokenizers do not call all of theirs special.
_LIKE_A_MARKER = r"</?[^<>\s]{1,60}>|\[/?[A-Z_]{2,40}\]"

_ASKED, _ANSWERED, _ASKED_AGAIN = "Which river is it?", "It is the Elbe.", "And which town?"
_ARGUMENT, _RESULT, _THOUGHT = "the old bridge", "The gauge is dry.", "Let me look."
_CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "look", "arguments": {"at": _ARGUMENT}}}

_QUESTION: Message = {"role": "user", "content": _ASKED}
_ANSWER: Message = {"role": "assistant", "content": _ANSWERED}
_FOLLOW_UP: Message = {"role": "user", "content": _ASKED_AGAIN}
_TOOL_USE: list[Message] = [
    _QUESTION,
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "content": _RESULT, "name": "look", "tool_call_id": _CALL["id"]},
]


class _Header(NamedTuple):
    text: str  # Every answer has this before it.
    rest: str  # The generation prompt goes on with this, such as `<think>`, which only some answers have.
    is_prompt: bool  # Whether the generation prompt writes it, rather than the turn before.


class TurnEdges:
    """Finds where an assistant's turn starts and ends in the text that one template writes around it."""

    def __init__(self, template: ChatTemplate, special_tokens: Sequence[str]) -> None:
        self._template, self._special = template, frozenset(special_tokens)
        tokens = sorted(filter(str.strip, special_tokens), key=len, reverse=True)
        self._marker = re.compile("|".join([*map(re.escape, tokens), _LIKE_A_MARKER]))
        self._atom = re.compile(rf"{self._marker.pattern}|\w+|.", re.DOTALL)
        self._headers = [*self._headers_after([_QUESTION]), *self._headers_after(_TOOL_USE)]
        before_question = self._between([_QUESTION, _ANSWER, _FOLLOW_UP], _ANSWERED, _ASKED_AGAIN)
        after_last = self._between([_QUESTION, _ANSWER], _ANSWERED)
        # Some templates, such as GLM's, write nothing after an answer. The next turn's marker ends it.
        self.is_open_ended = after_last is not None and not after_last.strip()
        self._after_answers = (before_question or after_last or "").strip(), (after_last or "").strip()
        self._answer_ends = self._ends_of_answers(*self._after_answers)
        self._call_ends = self._ends_of_calls()

    def start(self, before: str, is_empty: bool) -> int | None:
        """Where a turn starts in `before`, the text between the previous turn and its own first words."""
        for header in self._headers:
            if (first := before.find(header.text)) < 0:
                continue
            last = first if is_empty else before.rfind(header.text)
            # A turn with several parts can repeat a prompt. Any other header may also end an empty turn.
            place = (first if header.is_prompt else last) + len(header.text)
            if self._marker.sub("", before[place:last]).strip():
                return None  # Either of two headers could be this turn's.
            return place + len(self._common_start(before[place:], header.rest))
        return None if is_empty or before.strip() else len(before)

    def end(self, after: str, ends_with_call: bool, is_last: bool) -> int | None:
        """Where a turn ends in `after`, the text between its own last words and those of the next turn."""
        if not ends_with_call and any(
            h.is_prompt and after.lstrip().startswith(h.text) for h in self._headers
        ):
            return 0  # The assistant's next turn follows at once.
        # Some data sets spell a call in the text, so a result can follow words too.
        calls = ends_with_call or after.lstrip().startswith(tuple(self._call_ends))
        ends = self._answer_ends | self._call_ends if calls else self._answer_ends
        if found := [(after.find(end), end) for end in ends if end in after]:
            place, end = min(found)
            return place + len(end)
        if self.is_open_ended and is_last:
            return len(after.rstrip())
        # No token ends this turn. The last words of an answer do, but a call goes on after its last mark.
        if ends_with_call or TAG.match(after.lstrip()):
            return None
        has_no_end = self.is_open_ended and not self._answer_ends
        return 0 if has_no_end or after.strip() in ("", *self._after_answers) else None

    def hands_over(self, text: str) -> bool:
        """Whether the text has the token that ends a call, after which a tool's result follows."""
        return any(end in text for end in self._call_ends - self._answer_ends)

    def _headers_after(self, chat: list[Message]) -> list[_Header]:
        """What can stand before an answer to this chat, with the surest sign first."""
        last = chat[-1]["content"]
        ways = [[_ANSWER], [_ANSWER, _FOLLOW_UP], [_ANSWER | {"reasoning_content": _THOUGHT}]]
        gaps = [gap for way in ways if (gap := self._between(chat + way, last, _ANSWERED)) is not None]
        if not gaps:
            return []
        always = gaps[0]
        for gap in gaps[1:]:
            always = self._common_start(always, gap)
        prompt = self._between(chat, last, prompt=True) or ""
        closing = self._common_start(prompt, self._between(chat, last) or "")
        shared = self._common_start(prompt, always)
        if (header := shared[len(closing) :].strip()) and not always[len(shared) :][:1].isalnum():
            return [_Header(header, prompt[len(shared.rstrip()) :], is_prompt=True)]
        # The template has no generation prompt that fits its answers, so all that it writes is the header.
        rest = (prompt if prompt.startswith(always.rstrip()) else always)[len(always.rstrip()) :]
        starts = [0, *(marker.start() for marker in self._marker.finditer(always))]
        return [_Header(text, rest, is_prompt=False) for start in starts if (text := always[start:].strip())]

    def _ends_of_answers(self, before_question: str, after_last: str) -> set[str]:
        shared = self._common_start(before_question, after_last)
        trailer = after_last[len(shared) :]
        # Some templates end every chat with a generation prompt, which starts as any turn does.
        always_prompts = trailer and any(header.text.endswith(trailer.strip()) for header in self._headers)
        if not shared or always_prompts:
            return {first[0] for text in (before_question, after_last) if (first := self._marker.match(text))}
        return {self._last_of_closing(shared)}

    def _last_of_closing(self, closing: str) -> str:
        """The last of the markers that close a turn. Words or the next turn's opening may follow it."""
        atoms = [atom for atom in self._atom.findall(closing) if atom.strip()]
        markers = [atom for atom in atoms if atom in self._special] or self._marker.findall(closing)
        if not markers:
            return closing.strip()
        openings = [self._sample([_QUESTION]), *(h.text for h in self._headers if h.is_prompt)]
        openers = {first[0] for text in openings if (first := self._marker.search(text))}
        last, *rest = atoms[atoms.index(markers[0]) :]
        for atom in rest:
            if atom in openers or not self._marker.fullmatch(atom):
                break
            last = atom
        return last

    def _ends_of_calls(self) -> set[str]:
        before_result = self._between(_TOOL_USE, _ARGUMENT, _RESULT)
        after_last = self._between(_TOOL_USE[:-1], _ARGUMENT)
        if before_result is None or after_last is None:
            return set()
        shared = self._common_start(before_result, after_last)
        if any(end in shared for end in self._answer_ends):
            return set()
        if self.is_open_ended:
            return set(self._marker.findall(before_result[len(shared) :])[:1])
        if any(end in before_result[len(shared) :] for end in self._answer_ends):
            return set()
        return set(self._marker.findall(shared)[-1:])

    def _between(self, chat: list[Message], first: str, second: str = "", prompt: bool = False) -> str | None:
        """What the template writes between two texts of a chat, or after the first. None if one is lost."""
        if first not in (text := self._sample(chat, prompt)):
            return None
        after = text.rpartition(first)[2]
        if not second:
            return after
        return after.partition(second)[0] if second in after else None

    def _sample(self, chat: list[Message], prompt: bool = False) -> str:
        """The rendered chat, which is empty if the template fails."""
        rendered = render_chat(self._template, chat, [])
        return (self._template.render(rendered.messages, [], prompt) or "") if rendered else ""

    def _common_start(self, one: str, other: str) -> str:
        """The common prefix of two texts, which never ends inside a word or a marker."""
        length = 0
        for atom, others in zip(self._atom.finditer(one), self._atom.finditer(other), strict=False):
            if atom[0] != others[0]:
                break
            length = atom.end()
        return one[:length]
