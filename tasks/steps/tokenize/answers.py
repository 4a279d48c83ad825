"""Finds the characters of a rendered chat that are the assistant's.

A template with `generation` tags says so itself. For any other, a copy of the chat is rendered with a
numbered mark at both ends of each text. If that gives the same characters apart from the marks, they show
exactly where each turn's words went, even words that occur twice. `TurnEdges` then says where the turn
starts and ends in the template's own text around them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...records.openai_form import Message
from .omissions import TAG
from .rendering import Rendered
from .templates import ChatTemplate
from .turn_edges import TurnEdges

Range = tuple[int, int]

_MARK_START = "~80518-"  # No change of case and no escaping for JSON or HTML alters a mark.
_MARK = re.compile(rf"{_MARK_START}(\d+)~")
# With one of these keys set to 0 or false, a data set says that a turn is not to be learned.
_SWITCHES = ("weight", "loss", "train", "training")
_RESULT_KEYS = ("tool_responses", "tool_results")  # Some data sets keep results in the turn that called.


def has_loss(message: Message) -> bool:
    return message["role"] == "assistant" and not any(message.get(key) == 0 for key in _SWITCHES)


class _Owner(NamedTuple):
    """The part of the chat that a mark was put into."""

    turn: int
    is_assistant: bool
    is_call: bool = False


@dataclass
class _Words:
    """A stretch of the rendered chat from a turn's first mark to its last, with no other turn inside."""

    owner: _Owner  # The owner of its last mark.
    start: int
    stop: int


class AnswerFinder:
    def __init__(self, template: ChatTemplate, special_tokens: Sequence[str]) -> None:
        self._template = template
        self._edges = TurnEdges(template, special_tokens)

    def ranges(self, rendered: Rendered, tools: list[Any]) -> list[Range] | None:
        """Where the loss applies, in order. None if that cannot be established."""
        messages = rendered.messages
        if not any(map(has_loss, messages)):
            return []
        tagged = self._template.tagged_ranges(messages, tools, rendered.text)
        if tagged and all(has_loss(message) for message in messages if message["role"] == "assistant"):
            return tagged
        if (turns := self._turns(rendered, tools)) is None:
            return None
        return [place for turn, place in turns if has_loss(messages[turn])] or None

    def needs_eos(self, text: str, ranges: list[Range]) -> bool:
        """Whether the last answer has no end-of-turn token, so that the EOS after the chat must be that."""
        return bool(self._edges.is_open_ended and ranges and not text[ranges[-1][1] :].strip())

    def _turns(self, rendered: Rendered, tools: list[Any]) -> list[tuple[int, Range]] | None:
        """The number and the place of each of the assistant's turns."""
        if (stretches := self._words(rendered, tools)) is None:
            return None
        text, last_turn, found, done = rendered.text, len(rendered.messages) - 1, [], 0
        seen = {words.owner.turn for words in stretches}
        roles = enumerate(message["role"] for message in rendered.messages)
        # These are empty, or the template dropped all that they said. The earliest is last in the list.
        empty = [n for n, role in roles if role == "assistant" and n not in seen][::-1]
        final = _Words(_Owner(last_turn + 1, False), len(text), len(text))
        for n, words in enumerate([*stretches, final]):
            while empty and empty[-1] < words.owner.turn:
                if (place := self._empty_turn(text, done, words.start, empty[-1] == last_turn)) is None:
                    return None
                found.append((empty.pop(), place))
                done = place[1]
            if not words.owner.is_assistant:
                done = words.stop
                continue
            following = stretches[n + 1] if n + 1 < len(stretches) else final
            before, after = text[done : words.start], text[words.stop : following.start]
            is_last = following is final and words.owner.turn == last_turn
            start = self._edges.start(before, is_empty=False)
            end = self._edges.end(after, words.owner.is_call, is_last)
            if start is None or end is None:
                return None
            found.append((words.owner.turn, (done + start, words.stop + end)))
            done = words.stop + end
        return found

    def _empty_turn(self, text: str, first: int, last: int, is_last: bool) -> Range | None:
        if (start := self._edges.start(text[first:last], is_empty=True)) is None:
            return None
        start += first
        end = self._edges.end(text[start:last], ends_with_call=False, is_last=is_last)
        return None if end is None else (start, start + end)

    def _words(self, rendered: Rendered, tools: list[Any]) -> list[_Words] | None:
        """Where each turn's words are in the rendered chat. None if the marks changed that text."""
        marks = _Marks()
        copy = [marks.message(n, message) for n, message in enumerate(rendered.messages)]
        pieces = _MARK.split(self._template.render(copy, tools) or "")
        if "".join(pieces[::2]) != rendered.text:
            return None
        found: list[_Words] = []
        place, seen = 0, set()
        for gap, number in zip(pieces[::2], map(int, pieces[1::2]), strict=False):
            place += len(gap)
            owner = marks.owners[number]
            if owner.is_call and number in seen:  # Templates repeat a call's name above its result.
                continue
            seen.add(number)
            if found and self._continues(found[-1], owner, rendered.text[found[-1].stop : place]):
                found[-1].owner, found[-1].stop = owner, place
            else:
                found.append(_Words(owner, place, place))
        return found

    def _continues(self, words: _Words, owner: _Owner, gap: str) -> bool:
        if (words.owner.turn, words.owner.is_assistant) != (owner.turn, owner.is_assistant):
            return False
        # A result without any text has no mark, but can stand between a turn's call and its words.
        return not (words.owner.is_call and not owner.is_call and self._edges.hands_over(gap))


class _Marks:
    """Makes marked copies of messages, and remembers whose each mark is."""

    def __init__(self) -> None:
        self.owners: list[_Owner] = []

    def message(self, turn: int, message: Message) -> Message:
        owner = _Owner(turn, message["role"] == "assistant")
        copy, content = dict(message), message["content"]
        if isinstance(content, str):
            copy["content"] = self._text(content, owner)
        else:
            copy["content"] = [
                part | {"text": self._text(part["text"], owner)} if part["type"] == "text" else part
                for part in content
            ]
        if "reasoning_content" in message:
            copy["reasoning_content"] = self._text(message["reasoning_content"], owner)
        if "tool_calls" in message:
            caller = owner._replace(is_call=True)
            copy["tool_calls"] = [
                call | {"function": self._strings(call["function"], caller)} for call in message["tool_calls"]
            ]
        for key in message.keys() & _RESULT_KEYS:
            copy[key] = self._strings(message[key], _Owner(turn, is_assistant=False))
        return copy

    def _strings(self, value: Any, owner: _Owner) -> Any:
        if isinstance(value, dict):
            return {key: self._strings(item, owner) for key, item in value.items()}
        if isinstance(value, list):
            return [self._strings(item, owner) for item in value]
        return self._text(value, owner) if isinstance(value, str) else value

    def _text(self, text: str, owner: _Owner) -> str:
        """Templates trim texts and cut them at tags, so marks go inside the white space, between tags."""
        pieces = TAG.split(text)
        for n in range(0, len(pieces), 2):
            if words := pieces[n].strip():
                pieces[n] = pieces[n].replace(words, self._new(owner) + words + self._new(owner), 1)
        return "".join(pieces)

    def _new(self, owner: _Owner) -> str:
        self.owners.append(owner)
        return f"{_MARK_START}{len(self.owners) - 1}~"
